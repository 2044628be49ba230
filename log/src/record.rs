//! Records as they are read and as they are written.

use std::sync::Arc;

use bytes::Bytes;

use crate::{Cursor, Timestamp};

/// A name and a value attached to a record. Names can repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub(crate) name: String,
    pub(crate) value: Option<Bytes>,
}

impl Header {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its value, which Kafka lets be null.
    pub fn value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }
}

/// What the records read from one batch have in common.
#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: u32,
    /// How far every partition had been read when this batch began.
    pub(crate) cursor: Cursor,
    pub(crate) cursor_names_topics: bool,
}

/// A record read from a topic.
#[derive(Clone, Debug)]
pub struct Record<K, V> {
    pub(crate) key: Option<K>,
    pub(crate) value: Option<V>,
    pub(crate) headers: Vec<Header>,
    pub(crate) timestamp: Timestamp,
    pub(crate) offset: u64,
    pub(crate) place: Arc<Place>,
}

impl<K, V> Record<K, V> {
    /// Its key, if it has one.
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// Its value. A record without one is a tombstone: it deletes its key from a compacted topic.
    pub fn value(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// Takes its value.
    pub fn into_value(self) -> Option<V> {
        self.value
    }

    /// Takes its key and its value.
    pub fn into_parts(self) -> (Option<K>, Option<V>) {
        (self.key, self.value)
    }

    /// Its headers, in the order they were written.
    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&Bytes> {
        self.headers.iter().rfind(|header| header.name == name)?.value()
    }

    /// The timestamp stored with it.
    pub fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    /// Its topic.
    pub fn topic(&self) -> &str {
        &self.place.topic
    }

    /// Its partition.
    pub fn partition(&self) -> u32 {
        self.place.partition
    }

    /// Its offset in its partition.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The cursor that resumes after it: past this record, and past every one that its source
    /// emitted earlier from any partition.
    pub fn cursor(&self) -> Cursor {
        let Place { topic, partition, cursor, cursor_names_topics } = &*self.place;
        let mut cursor = cursor.clone();
        cursor.set_in(cursor_names_topics.then(|| topic.clone()), *partition, self.offset + 1);
        cursor
    }
}

/// A record to write.
///
/// A topic's sink also takes a `(key, value)` pair, a [`Keyed`], or a [`Record`] to copy.
#[derive(Clone, Debug)]
pub struct NewRecord<K, V> {
    pub(crate) key: Option<K>,
    pub(crate) value: Option<V>,
    pub(crate) headers: Vec<Header>,
    pub(crate) timestamp: Option<Timestamp>,
    pub(crate) partition: Option<u32>,
}

impl<K, V> NewRecord<K, V> {
    /// A record with a key and a value.
    pub fn new(key: K, value: V) -> Self {
        Self::from_parts(Some(key), Some(value))
    }

    /// A record with no key.
    pub fn value(value: V) -> Self {
        Self::from_parts(None, Some(value))
    }

    /// A record with no value, which deletes `key` from a compacted topic.
    pub fn tombstone(key: K) -> Self {
        Self::from_parts(Some(key), None)
    }

    fn from_parts(key: Option<K>, value: Option<V>) -> Self {
        Self { key, value, headers: Vec::new(), timestamp: None, partition: None }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push(Header { name: name.into(), value: Some(value.into()) });
        self
    }

    /// Sets its timestamp. The default is the element's event time, or failing that the clock's.
    #[must_use]
    pub fn timestamp(mut self, timestamp: impl Into<Timestamp>) -> Self {
        self.timestamp = Some(timestamp.into());
        self
    }

    /// Sends it to this partition, whatever the topic's partitioner would choose.
    #[must_use]
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }
}

/// What a topic with keys of type `K` and values of type `V` can take: anything that converts into
/// a [`NewRecord`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a record with the key `{K}` and the value `{V}`",
    note = "a topic takes a `(key, value)` pair, a `Keyed`, an `Update`, a `Record` or a `NewRecord`",
    note = "for values without keys, use `value_sink` or `pipe_values`",
    note = "a topic's key is `()` until it is given `.keys(..)`; for the keys of windows, that is `.keys(Json)`"
)]
pub trait IntoRecord<K, V>: Into<NewRecord<K, V>> {}

#[diagnostic::do_not_recommend]
impl<K, V, T: Into<NewRecord<K, V>>> IntoRecord<K, V> for T {}

impl<V> From<(&str, V)> for NewRecord<String, V> {
    fn from((key, value): (&str, V)) -> Self {
        Self::new(key.to_owned(), value)
    }
}

impl<K, V> From<(K, V)> for NewRecord<K, V> {
    fn from((key, value): (K, V)) -> Self {
        Self::new(key, value)
    }
}

impl<K, V> From<Keyed<K, V>> for NewRecord<K, V> {
    fn from(keyed: Keyed<K, V>) -> Self {
        Self::new(keyed.key, keyed.value)
    }
}

/// Keeps the key, value, headers and timestamp, but not the partition.
impl<K, V> From<Record<K, V>> for NewRecord<K, V> {
    fn from(Record { key, value, headers, timestamp, .. }: Record<K, V>) -> Self {
        Self { key, value, headers, timestamp: Some(timestamp), partition: None }
    }
}

/// A value with the key that its stream is partitioned by.
///
/// Only `key_by` and [`Topic::keyed`](crate::Topic::keyed) make one, and its key cannot be
/// changed, so all the values of one key are certain to meet in one task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyed<K, V> {
    key: K,
    value: V,
}

/// Pairs a value with the key that its stream really is partitioned by.
pub fn keyed<K, V>(key: K, value: V) -> Keyed<K, V> {
    Keyed { key, value }
}

impl<K, V> Keyed<K, V> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The value.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// Takes the key and the value.
    pub fn into_parts(self) -> (K, V) {
        (self.key, self.value)
    }

    /// Replaces the value, keeping the key.
    pub fn map_value<U>(self, f: impl FnOnce(V) -> U) -> Keyed<K, U> {
        Keyed { key: self.key, value: f(self.value) }
    }
}
