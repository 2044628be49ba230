//! How a record becomes bytes, and which partition it goes to.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_client::partition_for_key;
use millstream_core::host::{NO_TIME, Stamp};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::batch::HeaderRef;

use super::batcher::Batcher;
use super::writer::Encode;
use crate::codec::CodecError;
use crate::topic::Format;
use crate::{NewRecord, Timestamp};

type ChoosePartition<K, V> = dyn Fn(Option<&K>, Option<&V>, u32) -> u32 + Send + Sync;

/// Chooses the partition of records that do not name one.
pub(crate) enum Partitioner<K, V> {
    /// By the hash of the key's bytes, as Java's producer does; a batch at a time without a key.
    KeyHash,
    RoundRobin,
    Custom(Arc<ChoosePartition<K, V>>),
}

impl<V: 'static> Partitioner<(), V> {
    /// The same choices, for a topic that has been given keys.
    pub(crate) fn for_keys<K>(self) -> Partitioner<K, V> {
        match self {
            Self::KeyHash => Partitioner::KeyHash,
            Self::RoundRobin => Partitioner::RoundRobin,
            Self::Custom(choose) => {
                Partitioner::Custom(Arc::new(move |_, value, count| choose(None, value, count)))
            }
        }
    }
}

impl<K, V> Clone for Partitioner<K, V> {
    fn clone(&self) -> Self {
        match self {
            Self::KeyHash => Self::KeyHash,
            Self::RoundRobin => Self::RoundRobin,
            Self::Custom(choose) => Self::Custom(choose.clone()),
        }
    }
}

/// A record's bytes, and where they go.
pub(super) struct Encoded<'a> {
    pub(super) partition: u32,
    pub(super) timestamp: i64,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

pub(crate) struct RecordEncoder<T, K, V, P> {
    format: Format<K, V>,
    to_record: P,
    key: Vec<u8>,
    value: Vec<u8>,
    /// Starts at random, so that short runs do not all favour one partition.
    turn: u32,
    element: PhantomData<fn(T)>,
}

impl<T, K: 'static, V: 'static, P> RecordEncoder<T, K, V, P> {
    pub(crate) fn new(format: Format<K, V>, to_record: P) -> Self {
        let turn = fastrand::u32(..u32::MAX / 2);
        Self { format, to_record, key: Vec::new(), value: Vec::new(), turn, element: PhantomData }
    }

    /// `batch` changes whenever keyless records should move on to another partition.
    #[inline]
    pub(super) fn encode_record(
        &mut self,
        record: &NewRecord<K, V>,
        stamp: &Stamp,
        (partitions, batch): (u32, u32),
    ) -> Result<Encoded<'_>, CodecError> {
        self.key.clear();
        self.value.clear();
        let format = &self.format;
        let key = record.key.as_ref().filter(|_| format.has_keys);
        if let Some(key) = key {
            format
                .key
                .encode(key, &mut self.key)
                .map_err(|e| CodecError::about("the key does not encode", e))?;
        }
        if let Some(value) = &record.value {
            let encoded = format.value.encode(value, &mut self.value);
            encoded.map_err(|error| CodecError::about("the value does not encode", error))?;
        }
        let partition = match (record.partition, &format.partitioner) {
            (Some(partition), _) => partition,
            (None, Partitioner::Custom(choose)) => choose(key, record.value.as_ref(), partitions),
            (None, _) if partitions == 1 => 0,
            (None, Partitioner::KeyHash) if key.is_some() => {
                partition_for_key(&self.key, partitions).0
            }
            (None, Partitioner::KeyHash) => self.turn.wrapping_add(batch) % partitions,
            (None, Partitioner::RoundRobin) => {
                self.turn = (self.turn + 1) % partitions;
                self.turn
            }
        };
        if partition >= partitions {
            let problem = format!("there is no partition {partition}: the topic has {partitions}");
            return Err(Error::new(ErrorKind::NotFound, problem).into());
        }
        let timestamp = match record.timestamp {
            Some(timestamp) => timestamp.as_millis(),
            None if stamp.time != NO_TIME => stamp.time,
            None => Timestamp::now().as_millis(),
        };
        let (key, value) = (key.map(|_| &*self.key), record.value.as_ref().map(|_| &*self.value));
        Ok(Encoded { partition, timestamp, key, value })
    }
}

pub(super) fn headers_of<K, V>(
    record: &NewRecord<K, V>,
) -> impl Iterator<Item = HeaderRef<'_>> + Clone {
    record.headers.iter().map(|h| HeaderRef { name: h.name.as_bytes(), value: h.value.as_deref() })
}

impl<T: 'static, K: Send + 'static, V: Send + 'static, P> Encode for RecordEncoder<T, K, V, P>
where
    P: Fn(T) -> NewRecord<K, V> + Send + 'static,
{
    type In = T;
    type Prepared = NewRecord<K, V>;

    #[inline]
    fn prepare(&mut self, element: T) -> NewRecord<K, V> {
        (self.to_record)(element)
    }

    #[inline]
    fn encode(
        &mut self,
        record: &NewRecord<K, V>,
        stamp: &Stamp,
        batcher: &mut Batcher,
    ) -> Result<(), CodecError> {
        let Encoded { partition, timestamp, key, value } =
            self.encode_record(record, stamp, (batcher.partitions(), batcher.rounds()))?;
        Ok(batcher.push(partition, timestamp, (key, value), headers_of(record))?)
    }
}
