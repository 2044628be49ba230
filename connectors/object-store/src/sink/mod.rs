//! Writes topics as objects.

mod journal;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use millstream_connect::kit::json::{self, Row};
use millstream_connect::kit::{blocking, io_failure};
use millstream_connect::{
    Batching, Claim, Connector, Guarantee, Message, Period, Settings, SinkBatch, SinkConnector,
    SinkContext, SinkPart, SinkTask, Size, bad_setting,
};
use millstream_core::Error;
use millstream_log::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::journal::Journal;
use crate::parquet_writer::{self, ColumnType, time_of};
use crate::store::{self, S3, Store, failure};

const MAX_FLUSH_SIZE: Size = Size(1 << 30);
/// A file system's limit for one name, less a little.
const MAX_FOLDER_BYTES: usize = 240;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// What Hive, Spark and DuckDB take for null.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The sink `object-store`: JSON Lines or Parquet in S3 or a folder, exactly once.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct ObjectStoreSink {
    /// As `s3://BUCKET/PREFIX`, or a folder. Each topic gets a folder under it.
    url: String,
    /// The objects' format.
    #[serde(default)]
    format: Format,
    /// Fields whose values name folders, as `field=value`.
    #[serde(default)]
    partition_by: Vec<String>,
    /// Adds folders for the time in UTC, as `date=2024-03-01/hour=09`.
    partition_time: Option<TimeGrain>,
    /// The field with that time, in RFC 3339 or milliseconds. The default is the record's timestamp.
    time_field: Option<String>,
    /// A task uploads once it holds this much, up to 1GiB.
    #[serde(default = "default_flush_size")]
    flush_size: Size,
    /// Or once a record has waited this long.
    #[serde(default = "default_flush_after")]
    flush_after: Period,
    /// In Parquet, a column's type. The default is the one that its records declare, or else follows the values in each object.
    #[serde(default)]
    types: BTreeMap<String, ColumnType>,
    #[serde(default)]
    s3: S3,
}

fn default_flush_size() -> Size {
    Size(64 << 20)
}

fn default_flush_after() -> Period {
    Period::seconds(60)
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Jsonl,
    Parquet,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TimeGrain {
    Month,
    Day,
    Hour,
}

impl Connector for ObjectStoreSink {
    const TYPE: &str = "object-store";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        if !(Size(1)..=MAX_FLUSH_SIZE).contains(&self.flush_size) {
            return Err(bad_setting("flush_size", format_args!("it takes up to {MAX_FLUSH_SIZE}")));
        } else if self.time_field.is_some() && self.partition_time.is_none() {
            return Err(bad_setting("time_field", "it needs `partition_time`"));
        }
        store::check_url(&self.url)
    }

    async fn check(&self) -> Result<(), Error> {
        if store::folder_of(&self.url).is_some_and(|folder| !folder.exists()) {
            return Ok(());
        }
        store::open(&self.url, &self.s3)?.list(None).try_next().await.map(drop).map_err(failure)
    }
}

impl SinkConnector for ObjectStoreSink {
    async fn open(self: Arc<Self>, context: SinkContext) -> Result<impl SinkTask, Error> {
        if let Some(folder) = store::folder_of(&self.url) {
            tokio::fs::create_dir_all(folder)
                .await
                .map_err(|cause| io_failure(format_args!("cannot create {}", self.url), &cause))?;
        }
        Ok(Task {
            store: store::open(&self.url, &self.s3)?,
            settings: self,
            name: context.name().into(),
            journals: HashMap::new(),
        })
    }

    fn batching(&self) -> Batching {
        Batching::default()
            .max_records(usize::MAX)
            .max_bytes(self.flush_size.0)
            .linger(self.flush_after.0)
    }
}

impl ObjectStoreSink {
    fn folder_of(&self, message: &Message, value: &[u8]) -> Result<String, String> {
        let needs_fields = !self.partition_by.is_empty() || self.time_field.is_some();
        let (row, mut folder) = (
            if needs_fields { Row::parse(value)? } else { Row::default() },
            message.topic.to_string(),
        );
        for name in &self.partition_by {
            let text = row.find(name).map(|cell| cell.text()).transpose()?.flatten();
            let part = format!(
                "{}={}",
                utf8_percent_encode(name, ESCAPED),
                utf8_percent_encode(text.as_deref().unwrap_or(NO_VALUE), ESCAPED)
            );
            if part.len() > MAX_FOLDER_BYTES {
                return Err(format!("its {name} is too long to name a folder"));
            }
            folder.extend(["/", &part]);
        }
        let Some(grain) = self.partition_time else { return Ok(folder) };
        let time = match &self.time_field {
            Some(name) => row
                .find(name)
                .and_then(time_of)
                .ok_or_else(|| format!("it has no time in {name}"))?,
            None => {
                jiff::Timestamp::from_millisecond(message.timestamp.map_or(0, Timestamp::as_millis))
                    .map_err(|it| it.to_string())?
            }
        };
        let text = time.to_string();
        let (date, clock) = text.split_once('T').expect("RFC 3339 has one");
        Ok(match grain {
            TimeGrain::Month => format!("{folder}/month={}", &date[..date.len() - 3]),
            TimeGrain::Day => format!("{folder}/date={date}"),
            TimeGrain::Hour => format!("{folder}/date={date}/hour={}", &clock[..2]),
        })
    }

    /// The objects for one partition's messages, by path. Tombstones are left out.
    fn objects(&self, name: &str, messages: &[Message]) -> Result<Vec<(String, Bytes)>, Error> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for (message, value) in messages.iter().filter_map(|it| Some((it, it.value.as_ref()?))) {
            by_folder
                .entry(self.folder_of(message, value).map_err(|it| message.reject(it))?)
                .or_default()
                .push(message);
        }
        let object = |(folder, messages): (String, Vec<&Message>)| {
            if self.format == Format::Parquet {
                return Ok((
                    format!("{folder}/{name}.parquet"),
                    parquet_writer::encode(&messages, &self.types)?.into(),
                ));
            }
            let mut lines = Vec::new();
            for message in messages {
                json::write_line(message.value.as_deref().unwrap_or_default(), &mut lines)
                    .map_err(|it| message.reject(it))?;
            }
            Ok((format!("{folder}/{name}.jsonl"), lines.into()))
        };
        by_folder.into_iter().map(object).collect()
    }
}

struct Task {
    name: String,
    store: Store,
    settings: Arc<ObjectStoreSink>,
    journals: HashMap<(Arc<str>, u32), Journal>,
}

impl SinkTask for Task {
    async fn claim(&mut self, claims: &mut [Claim]) -> Result<(), Error> {
        for claim in claims {
            let journal = Journal::open(self.store.clone(), self.name.clone(), claim).await?;
            self.journals.insert((claim.topic().into(), claim.partition()), journal);
        }
        Ok(())
    }

    async fn write(&mut self, batch: &SinkBatch<'_>) -> Result<(), Error> {
        // All is encoded first, so that a rejection leaves nothing written.
        let mut encoded = Vec::new();
        for SinkPart { topic, partition, first_offset, messages, .. } in batch.parts() {
            let (settings, messages) = (self.settings.clone(), messages.to_vec());
            let name = format!("{topic:.200}+{partition}+{first_offset:012}");
            encoded.push(blocking(move || settings.objects(&name, &messages)).await??);
        }
        for (part, objects) in batch.parts().iter().zip(encoded) {
            let journal = self
                .journals
                .get_mut(&(part.topic.clone(), part.partition))
                .expect("it has been claimed");
            journal.commit(part, objects).await?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for ObjectStoreSink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ObjectStoreSink").field("url", &self.url).finish_non_exhaustive()
    }
}
