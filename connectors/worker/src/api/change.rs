//! A captured change, for Rust.

use millstream_core::Source;
use millstream_log::host::update;
use millstream_log::{Start, Timestamp, Topic, Update};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

/// What `postgres-cdc` or `mysql-cdc` says of one row, which is a `T`.
///
/// Read it with the [`Json`](millstream_log::Json) codec, or with no log by [`changes`](super::changes).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Deserialize<'de>"))]
#[non_exhaustive]
pub struct Change<T> {
    /// What happened.
    #[serde(rename = "op")]
    pub operation: Operation,
    /// The old row, if the event has enough of it to make a `T`. PostgreSQL gives only its key,
    /// unless the table has `REPLICA IDENTITY FULL`.
    #[serde(default, deserialize_with = "if_whole")]
    pub before: Option<T>,
    /// The new row, unless it was deleted.
    pub after: Option<T>,
    /// Where and when.
    pub source: ChangeOrigin,
}

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Operation {
    /// It was found by a copy of its table.
    #[serde(rename = "r")]
    Copy,
    /// It was inserted, or got this key.
    #[serde(rename = "c")]
    Insert,
    /// It was updated.
    #[serde(rename = "u")]
    Update,
    /// It was deleted, or got another key.
    #[serde(rename = "d")]
    Delete,
    /// Every row of the table was deleted.
    #[serde(rename = "t")]
    Truncate,
}

/// Where and when a change was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangeOrigin {
    /// The database.
    #[serde(rename = "db")]
    pub database: String,
    /// In PostgreSQL, the schema.
    pub schema: Option<String>,
    /// The table.
    pub table: String,
    ts_ms: i64,
}

impl ChangeOrigin {
    /// When it was committed or copied, by the database's clock.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_millis(self.ts_ms)
    }
}

fn if_whole<'de, D: Deserializer<'de>, T: Deserialize<'de>>(row: D) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Row<T> {
        Whole(Option<T>),
        Partial(IgnoredAny),
    }
    Row::deserialize(row).map(|row| if let Row::Whole(row) = row { row } else { None })
}

impl<T: Send + 'static> Change<T> {
    /// A captured table as a table: each row under its key, which is a struct of the key's columns.
    ///
    /// A table cannot be emptied at once, so a truncate fails to decode.
    pub fn table<K: Send + 'static>(topic: &Topic<K, Self>, start: Start) -> Source<Update<K, T>> {
        topic.table(start).map(|row| {
            let (key, change) = row.into_parts();
            update(key, change.and_then(|change| change.after))
        })
    }
}
