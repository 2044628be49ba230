//! The control batches that end transactions.

use bytes::Buf;

use super::header::{CONTROL, TRANSACTIONAL};
use super::{Batch, BatchBuilder, BatchProducer, Compression, HeaderRef};
use crate::{ProducerEpoch, ProducerId};

/// Markers are never compressed in practice, and hold a few bytes.
const MAX_MARKER_BYTES: usize = 1024;
const SERIAL_HEADER: &[u8] = b"serial";

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its records are hidden from `read_committed` readers.
    Abort = 0,
    /// Its records count.
    Commit = 1,
}

/// The end of one producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// How the transaction ended.
    pub outcome: Outcome,
    /// The epoch of the coordinator that decided it. Kafka's admin tools may send -1.
    pub coordinator_epoch: i32,
    /// Rises with each transaction of a producer, which tells a repeated marker from a new one.
    /// Only Millstream's coordinator gives one. It is a header, which clients ignore.
    pub serial: Option<u64>,
}

impl Batch {
    /// Builds the control batch that ends the open transaction of producer `id`.
    pub fn marker(id: ProducerId, epoch: ProducerEpoch, marker: Marker, timestamp: i64) -> Batch {
        // The key and the value each begin with a 16-bit version, which is 0.
        let key = [0, 0, 0, marker.outcome as u8];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&marker.coordinator_epoch.to_be_bytes());
        let mut builder = BatchBuilder::new();
        let serial = marker.serial.map(u64::to_be_bytes);
        let header =
            serial.as_ref().map(|serial| HeaderRef { name: SERIAL_HEADER, value: Some(serial) });
        builder.push(timestamp, Some(&key), Some(&value), header);
        let producer = BatchProducer { id, epoch, base_sequence: -1 };
        builder.finish_with_flags(Compression::None, Some(producer), TRANSACTIONAL | CONTROL)
    }

    /// The marker in this batch. `None` for data, for other kinds of control batch, and for a
    /// marker that compaction has emptied.
    pub fn as_marker(&self) -> Option<Marker> {
        if !self.is_control() {
            return None;
        }
        let mut records = self.records(MAX_MARKER_BYTES).ok()?;
        let record = records.next()?.ok()?;
        let outcome = match record.key?.get(2..4)? {
            [0, 0] => Outcome::Abort,
            [0, 1] => Outcome::Commit,
            _ => return None,
        };
        let serial = { record.headers }.find(|header| header.name == SERIAL_HEADER);
        let serial = serial.and_then(|header| header.value?.try_get_u64().ok());
        Some(Marker { outcome, coordinator_epoch: record.value?.get(2..6)?.get_i32(), serial })
    }
}
