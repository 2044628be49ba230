//! Reads files into a topic.

mod csv;
mod position;
mod reader;
mod scanner;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use encoding_rs::Encoding;
use millstream_connect::kit::{blocking, check_topic_name};
use millstream_connect::{
    Connector, Guarantee, Period, Settings, Size, SourceBatch, SourceConnector, SourceContext,
    bad_setting,
};
use millstream_core::{Error, ErrorKind, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use self::scanner::{Scanner, Step};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// So that reading goes on during a commit. A batch may be as large as `max_line`.
const READ_AHEAD_BATCHES: usize = 16;
const READ_AHEAD_BYTES: usize = 16 << 20;
const MAX_LINE_LIMIT: Size = Size(64 << 20);

/// The source `file`: CSV, JSON Lines and text, gzipped or not, exactly once.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FileSource {
    /// A file, or a pattern such as `incoming/*.csv` or `logs/**/*.log`.
    path: String,
    /// The topic to write to.
    topic: String,
    /// The default follows the extension, under any `.gz`.
    format: Option<Format>,
    /// Whether to wait for more. The default is to, except under `--until end`.
    tail: Option<bool>,
    /// When tailing, how long a last line that lacks its line break must stay the same to be read.
    /// In JSON Lines it is read as soon as it is a whole object, and never before.
    #[serde(default = "default_patience")]
    last_line_after: Period,
    /// The longest line or row, up to 64MiB.
    #[serde(default = "default_max_line")]
    max_line: Size,
    /// Such as `windows-1252`. The default is UTF-8, or UTF-16 with a byte-order mark.
    encoding: Option<String>,
    /// In CSV, one character, or `\t`. The default is to find it among `,` `;` `|` and tab.
    delimiter: Option<String>,
    /// In CSV, the line of the column names, or 0 for none. The default is the first that is not
    /// blank or a title.
    header_line: Option<u64>,
    /// In CSV, names for the columns, in place of the header's.
    #[serde(default)]
    columns: Vec<String>,
    /// In CSV, a column's type. Others are strings. An empty cell of any other type is null.
    #[serde(default)]
    types: BTreeMap<String, ColumnType>,
    /// In CSV, whether numbers are written like `12,5`.
    #[serde(default)]
    decimal_comma: bool,
}

fn default_patience() -> Period {
    Period::seconds(60)
}

fn default_max_line() -> Size {
    Size(1 << 20)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Csv,
    Jsonl,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ColumnType {
    String,
    Integer,
    Number,
    Boolean,
    Json,
}

impl FileSource {
    /// Rotation adds endings such as `.1` and `.gz`, so the last that means something counts.
    fn format_of(&self, path: &Path) -> Result<Format, Error> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let known = name.rsplit('.').find_map(|ending| match ending {
            "csv" | "tsv" => Some(Format::Csv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            "txt" | "log" => Some(Format::Text),
            _ => None,
        });
        let problem =
            || format!("the name {} does not tell; choose csv, jsonl or text", path.display());
        self.format.or(known).ok_or_else(|| bad_setting("format", problem()))
    }

    fn delimiter(&self) -> Result<Option<u8>, Error> {
        match self.delimiter.as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(br"\t" | b"tab") => Ok(Some(b'\t')),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
            Some(_) => Err(bad_setting("delimiter", r"it takes one ASCII character, or \t")),
        }
    }

    fn encoding(&self) -> Result<Option<&'static Encoding>, Error> {
        let unknown =
            || bad_setting("encoding", "it takes a name such as windows-1252 or utf-16le");
        let find =
            |label: &str| Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown);
        self.encoding.as_deref().map(find).transpose()
    }
}

impl Connector for FileSource {
    const TYPE: &str = "file";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        check_topic_name(&self.topic).map_err(|problem| bad_setting("topic", problem))?;
        if self.max_line > MAX_LINE_LIMIT {
            return Err(bad_setting("max_line", format_args!("it takes up to {MAX_LINE_LIMIT}")));
        } else if self.header_line == Some(0) && self.columns.is_empty() {
            return Err(bad_setting("header_line", "without a header, name the `columns`"));
        }
        self.delimiter().and(self.encoding()).map(drop)
    }

    /// Reads the first batch of each file.
    async fn check(&self) -> Result<(), Error> {
        let settings = self.clone();
        blocking(move || scanner::check(&settings)).await?
    }
}

impl SourceConnector for FileSource {
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        let settings = Self::clone(&self);
        let batches = try_stream! {
            let depth = (READ_AHEAD_BYTES / settings.max_line.0.max(1)).clamp(1, READ_AHEAD_BATCHES);
            let mut scanner = Scanner::new(settings, &context)?;
            loop {
                let (sender, mut batches) = mpsc::channel(depth);
                let reading = tokio::spawn(blocking(move || (read_on(&mut scanner, &sender), scanner)));
                while let Some(batch) = batches.recv().await {
                    yield batch;
                }
                let is_done;
                (is_done, scanner) = reading.await.map_err(|it| Error::new(ErrorKind::Panicked, it))??;
                if is_done? {
                    break;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        Ok(Source::try_from_stream::<Error>(batches))
    }
}

/// Reads all that there is for now, and gives whether that is the end.
fn read_on(scanner: &mut Scanner, batches: &mpsc::Sender<SourceBatch>) -> Result<bool, Error> {
    loop {
        match scanner.step()? {
            Step::Batch(batch) => {
                if batches.blocking_send(batch).is_err() {
                    return Ok(true);
                }
            }
            Step::Idle => return Ok(false),
            Step::Done => return Ok(true),
        }
    }
}
