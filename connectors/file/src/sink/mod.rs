//! Writes topics to files.

mod encode;
mod partition;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use millstream_connect::kit::{blocking, io_failure};
use millstream_connect::{
    Claim, Connector, Guarantee, Period, Settings, SinkBatch, SinkConnector, SinkContext, SinkTask,
    Size, bad_setting,
};
use millstream_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::partition::Partition;

/// The sink `file`: JSON Lines, CSV or text, with rotation, exactly once.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FileSink {
    /// The directory. Each topic gets one of its own in it.
    path: PathBuf,
    /// With `text`, each value is a line as it is.
    #[serde(default)]
    format: Format,
    /// A file of this size is followed by a new one.
    #[serde(default = "default_size")]
    rotate_size: Size,
    /// So is a file of this age, when the next record comes.
    rotate_after: Option<Period>,
    /// In CSV, the fields to write. The default is all, with a new file when a new one appears.
    #[serde(default)]
    columns: Vec<String>,
    /// In CSV, one character.
    #[serde(default = "default_delimiter")]
    delimiter: char,
    /// In CSV, whether to put `'` before text that a spreadsheet would run as a formula.
    #[serde(default = "yes")]
    neutralize_formulas: bool,
}

fn default_size() -> Size {
    Size(128 << 20)
}

fn default_delimiter() -> char {
    ','
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Jsonl,
    Csv,
    Text,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Csv => "csv",
            Self::Text => "txt",
        }
    }
}

impl Connector for FileSink {
    const TYPE: &str = "file";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        match self.delimiter.is_ascii() && !"\"\r\n".contains(self.delimiter) {
            true => Ok(()),
            false => Err(bad_setting("delimiter", "it takes one ASCII character")),
        }
    }

    async fn check(&self) -> Result<(), Error> {
        let path = std::path::absolute(&self.path).map_err(|cause| bad_setting("path", cause))?;
        let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(&path);
        if !nearest.is_dir() {
            return Err(bad_setting(
                "path",
                format_args!("{} is not a directory", nearest.display()),
            ));
        }
        rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).map_err(|cause| {
            io_failure(format_args!("cannot write in {}", nearest.display()), &cause.into())
        })
    }
}

impl SinkConnector for FileSink {
    async fn open(self: Arc<Self>, context: SinkContext) -> Result<impl SinkTask, Error> {
        Ok(Task { settings: self, name: context.name().into(), partitions: HashMap::new() })
    }
}

struct Task {
    settings: Arc<FileSink>,
    name: String,
    partitions: HashMap<(Arc<str>, u32), Partition>,
}

impl SinkTask for Task {
    async fn claim(&mut self, claims: &mut [Claim]) -> Result<(), Error> {
        for claim in claims {
            let (settings, name, mut copy) =
                (self.settings.clone(), self.name.clone(), claim.clone());
            let partition;
            (partition, *claim) =
                blocking(move || (Partition::claim(settings, &name, &mut copy), copy)).await?;
            self.partitions.insert((claim.topic().into(), claim.partition()), partition?);
        }
        Ok(())
    }

    async fn write(&mut self, batch: &SinkBatch<'_>) -> Result<(), Error> {
        // All is encoded first, so that a rejection leaves nothing written.
        let mut encoded = Vec::new();
        for part in batch.parts() {
            let key = (part.topic.clone(), part.partition);
            encoded.push((
                encode::pieces(&self.settings, &self.partitions[&key], part.messages)?,
                key,
                part.mark,
            ));
        }
        for (pieces, key, mark) in encoded {
            let mut partition = self.partitions.remove(&key).expect("it has been claimed");
            let partition =
                blocking(move || partition.append(pieces, mark).map(|()| partition)).await??;
            self.partitions.insert(key, partition);
        }
        Ok(())
    }
}
