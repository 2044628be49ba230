//! `millstream bench`

mod consume;
mod produce;
mod report;

use std::time::{SystemTime, UNIX_EPOCH};

use millstream_log::Log;

use crate::connection::{Connection, IfMissing};
use crate::failure::Outcome;
use crate::output::Format;
use crate::signals::Interrupt;

/// A record starts with when it was due, in microseconds since 1970, as this many digits.
const STAMP_BYTES: usize = 16;

/// Measure throughput and latency, of a directory or of any Kafka-protocol cluster
#[derive(clap::Args, Debug)]
pub(crate) struct Bench {
    #[command(subcommand)]
    action: Action,
    /// The topic to write or read
    #[arg(long, global = true, default_value = "bench")]
    topic: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Append generated records. Latency runs from when each was due to its acknowledgement
    Produce {
        #[command(flatten)]
        load: produce::Load,
        #[command(flatten)]
        format: Format,
    },
    /// Read records. Latency is end to end, for those that `bench produce` writes meanwhile
    Consume {
        #[command(flatten)]
        range: consume::Range,
        #[command(flatten)]
        format: Format,
    },
}

impl Bench {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let writes = matches!(self.action, Action::Produce { .. });
        let if_missing = if writes { IfMissing::Create } else { IfMissing::Fail };
        let work = async |log: &Log| {
            let (report, format) = match self.action {
                Action::Produce { load, format } => {
                    (load.run(log, &self.topic, &interrupt).await?, format)
                }
                Action::Consume { range, format } => {
                    (range.run(log, &self.topic, &interrupt).await?, format)
                }
            };
            format.print(&report, ToString::to_string)
        };
        self.connection.with_log(if_missing, &interrupt, work).await
    }
}

fn now_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}
