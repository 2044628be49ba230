//! The `millstream` command with two more connectors:
//!
//! ```sh
//! custom-connector connect run examples/custom-connector/primes.toml --until end
//! ```
//!
//! Run it again with a higher `below`, and it goes on from the last prime.

use std::process::ExitCode;
use std::sync::Arc;

use millstream::connect::*;
use millstream::{Bytes, Error, Flow, Sink, Source};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Primes {
    /// The topic to write to.
    topic: String,
    /// Where to stop.
    below: u32,
}

impl Connector for Primes {
    const TYPE: &str = "primes";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }
}

impl SourceConnector for Primes {
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        let last: u32 = context.position("last")?.unwrap_or(1);
        let primes = Source::from_iter(last + 1..self.below)
            .filter(|&n| (2..=n.isqrt()).all(|divisor| n % divisor != 0));
        Ok(primes.grouped(100).map(move |primes| {
            let messages = primes.iter().map(|prime| Message::new(&self.topic, prime.to_string()));
            SourceBatch::new(messages).position("last", primes.last())
        }))
    }
}

#[derive(Deserialize)]
struct Print {
    #[serde(default)]
    prefix: String,
}

impl Connector for Print {
    const TYPE: &str = "print";
    const GUARANTEE: Guarantee = Guarantee::AtLeastOnce;
}

impl SinkConnector for Print {
    async fn open(self: Arc<Self>, _: SinkContext) -> Result<impl SinkTask, Error> {
        let values = Flow::new().filter_map(|message: Message| message.value);
        Ok(values.to(Sink::for_each(move |value: Bytes| {
            println!("{}{}", self.prefix, value.escape_ascii())
        })))
    }
}

fn main() -> ExitCode {
    millstream::connect::main(built_in().source::<Primes>().sink::<Print>())
}
