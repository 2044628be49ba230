//! A record on its way into or out of the log.

use std::sync::Arc;

use bytes::Bytes;
use millstream_client::FetchedRecord;
use millstream_core::{BoxError, Error, ErrorKind, Origin, Rejected};
use millstream_log::{Record, Timestamp};
use millstream_protocol::TopicPartition;

/// A record on its way into or out of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// From a source, the topic that it goes to. In a sink, the topic that it came from, unless a
    /// transform has routed it.
    pub topic: Arc<str>,
    /// From a source, its partition whatever the key.
    pub partition: Option<u32>,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value. `None` makes it a tombstone.
    pub value: Option<Bytes>,
    /// The name and value of each header.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// From a source, the default is now.
    pub timestamp: Option<Timestamp>,
    /// In a sink, the record that it was read from.
    pub origin: Option<Origin>,
}

impl Message {
    /// A value for `topic`, with no key.
    pub fn new(topic: impl AsRef<str>, value: impl Into<Bytes>) -> Self {
        Self::for_shared(topic.as_ref().into(), value)
    }

    /// Spares a copy of the name.
    #[doc(hidden)]
    pub fn for_shared(topic: Arc<str>, value: impl Into<Bytes>) -> Self {
        let (partition, key, headers, timestamp, origin) = Default::default();
        let value = Some(value.into());
        Self { topic, partition, key, value, headers, timestamp, origin }
    }

    /// Gives it a key.
    #[must_use]
    pub fn with_key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The error with which a sink refuses this message for good.
    pub fn reject(&self, cause: impl Into<BoxError>) -> Error {
        let error = Error::new(ErrorKind::Failed, Rejected::new(cause));
        self.origin.iter().cloned().fold(error, Error::with_origin)
    }

    #[doc(hidden)]
    pub fn from_fetched(at: &TopicPartition, record: FetchedRecord) -> Self {
        Self {
            topic: at.topic.clone(),
            partition: Some(at.partition.0),
            key: record.key,
            value: record.value,
            headers: record.headers,
            timestamp: record.timestamp,
            origin: Some(Origin::sharing(at.topic.clone(), at.partition.0, record.offset.0)),
        }
    }

    /// Its offset, or 0 if it has no origin.
    pub(crate) fn offset(&self) -> u64 {
        self.origin.as_ref().map_or(0, Origin::offset)
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + size(value));
        size_of::<Self>() + size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

impl From<Record<Bytes, Bytes>> for Message {
    fn from(record: Record<Bytes, Bytes>) -> Self {
        let (topic, partition) = (Arc::<str>::from(record.topic()), record.partition());
        let headers = record.headers().iter();
        let headers =
            headers.map(|it| (it.name().to_owned().into(), it.value().cloned())).collect();
        let origin = Some(Origin::sharing(topic.clone(), partition, record.offset()));
        let (timestamp, (key, value)) = (Some(record.timestamp()), record.into_parts());
        Self { topic, partition: Some(partition), key, value, headers, timestamp, origin }
    }
}
