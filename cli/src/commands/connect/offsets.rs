//! `millstream connect offsets`

use millstream_connect::{Connectors, StoredOffset};
use millstream_log::Start;
use serde_json::value::RawValue;

use crate::failure::Outcome;
use crate::output::{Format, Table, joined, note};
use crate::position::parse_start;

/// Show where a connector stands, or move one that is stopped
#[derive(clap::Args, Debug)]
pub(super) struct Offsets {
    /// The connector
    name: String,
    /// Where to go on from, spelled as for `consume --from`. A source takes only `beginning`
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = parse_start)]
    to: Option<Start>,
    /// Move a sink only in these topics
    #[arg(long, value_delimiter = ',', requires = "to")]
    topic: Vec<String>,
    /// Set a source's position to some JSON, or with nothing after the = delete it
    #[arg(long, value_name = "NAME=JSON", conflicts_with = "to", value_parser = crate::commands::parse_pair)]
    set: Vec<(String, String)>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Listed {
    Source { name: String, position: Option<Box<RawValue>> },
    Sink { topic: String, partition: u32, offset: Option<u64> },
}

impl Offsets {
    pub(super) async fn run(self, connectors: &Connectors) -> Outcome {
        let set = |(name, json): (String, String)| {
            StoredOffset::source(name, Some(json).filter(|it| !it.is_empty()))
        };
        let changes = match &self.to {
            Some(start) => connectors.offsets_at(&self.name, start, &self.topic).await?,
            None if self.set.is_empty() => {
                return show(connectors.offsets(&self.name).await?, self.format);
            }
            None => self.set.into_iter().map(set).collect(),
        };
        if self.dry_run {
            note("Dry run: nothing is changed");
        } else {
            connectors.set_offsets(&self.name, &changes).await?;
        }
        show(changes, self.format)
    }
}

fn show(offsets: Vec<StoredOffset>, format: Format) -> Outcome {
    let listed = Vec::from_iter(offsets.into_iter().map(|offset| match offset {
        StoredOffset::Source { name, position, .. } => Listed::Source {
            name,
            position: position.and_then(|it| RawValue::from_string(it).ok()),
        },
        StoredOffset::Sink { topic, partition, offset, .. } => {
            Listed::Sink { topic, partition, offset }
        }
    }));
    format.print(&listed, |listed| {
        let (mut positions, mut offsets) =
            (Table::new(["NAME", "POSITION"]), Table::new(["TOPIC", "PARTITION", "OFFSET"]));
        for it in listed {
            match it {
                Listed::Source { name, position } => positions.row([name, &joined(position)]),
                Listed::Sink { topic, partition, offset } => {
                    offsets.row([topic, partition, &joined(offset)])
                }
            }
        }
        if matches!(listed[..], [Listed::Sink { .. }, ..]) {
            offsets.to_string()
        } else {
            positions.to_string()
        }
    })
}
