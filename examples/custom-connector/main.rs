//! The `millstream` command with two more connectors:
//!
//! ```sh
//! custom-connector connect run examples/custom-connector/primes.toml --until end
//! ```
//!
//! Run it again with a higher `below`, and it goes on from the last prime.

use std::process::ExitCode;

use millstream::connect::*;
use millstream::{Error, Flow, Sink, Source};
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
    fn source(&self, context: SourceContext) -> Source<SourceBatch> {
        let (topic, last) = match context.position::<u32>("last") {
            Ok(last) => (self.topic.clone(), last.unwrap_or(1)),
            Err(error) => return Source::failed(error),
        };
        Source::from_iter(last + 1..self.below)
            .filter(|&n| (2..=n.isqrt()).all(|divisor| n % divisor != 0))
            .grouped(100)
            .map(move |primes| {
                let messages = primes.iter().map(|prime| Message::new(&*topic, prime.to_string()));
                SourceBatch::new(messages).position("last", primes.last())
            })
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
    async fn open(&self, _: SinkContext) -> Result<impl SinkTask, Error> {
        let prefix = self.prefix.clone();
        let values = Flow::new().filter_map(|message: Message| message.value);
        Ok(values.to(Sink::for_each(move |value: bytes::Bytes| {
            println!("{prefix}{}", value.escape_ascii())
        })))
    }
}

fn main() -> ExitCode {
    millstream::connect::main(built_in().source::<Primes>().sink::<Print>())
}
