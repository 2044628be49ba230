//! Everything that follows from the batches up to some point in a segment.
//!
//! Appending, recovery, truncation, compaction and rebuilding an index all advance a
//! [`Checkpoint`] with the same function, so they cannot disagree.

use millstream_protocol::Offset;
use millstream_protocol::batch::{BatchHeader, Marker};
use serde::{Deserialize, Serialize};

use crate::directory::SegmentId;
use crate::epochs::Epochs;
use crate::frame::Framed;
use crate::index::{Index, IndexEntry};
use crate::producers::Producers;

/// What the log remembers of its batches, also after they are deleted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) producers: Producers,
    pub(crate) epochs: Epochs,
}

impl History {
    /// The base offsets of the batches from which a new replica would learn all this.
    pub(crate) fn defining_batches(&self) -> impl Iterator<Item = Offset> {
        self.producers.defining_batches().chain(self.epochs.boundaries())
    }
}

impl Framed for History {
    const KIND: &'static [u8; 8] = b"MILLHIST";
}

/// Describes a segment, or its batches up to some point, well enough to leave it unopened.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) id: SegmentId,
    /// The position of the first batch.
    pub(crate) start: u64,
    /// The position after the last batch.
    pub(crate) end: u64,
    /// The offset after the last batch.
    pub(crate) next_offset: Offset,
    /// The latest timestamp of a record other than a marker.
    pub(crate) max_timestamp: Option<i64>,
    pub(crate) first_append_ms: i64,
    pub(crate) last_append_ms: i64,
    /// The lowest first offset of the transactions that are aborted in this segment.
    pub(crate) aborted_from: Option<Offset>,
    /// The earliest time at which compaction can remove a tombstone or marker from it.
    pub(crate) delete_horizon: Option<i64>,
}

impl Summary {
    pub(crate) fn empty(id: SegmentId, start: u64) -> Self {
        Self {
            id,
            start,
            end: start,
            next_offset: id.base_offset,
            max_timestamp: None,
            first_append_ms: 0,
            last_append_ms: 0,
            aborted_from: None,
            delete_horizon: None,
        }
    }

    /// The total size of the batches.
    pub(crate) fn size_bytes(&self) -> u64 {
        self.end - self.start
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.end == self.start
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) summary: Summary,
    pub(crate) history: History,
}

impl Framed for Checkpoint {
    const KIND: &'static [u8; 8] = b"MILLCKPT";
}

impl Checkpoint {
    /// Takes in the segment's next batch, which was appended at `now_ms`, and adds it to `index`.
    pub(crate) fn advance(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now_ms: i64,
        index: &mut Index,
    ) {
        let summary = &mut self.summary;
        index.add(IndexEntry::after(summary));
        if summary.is_empty() {
            summary.first_append_ms = now_ms;
        }
        summary.last_append_ms = summary.last_append_ms.max(now_ms);
        summary.end += header.size_bytes() as u64;
        summary.next_offset = header.next_offset();
        summary.max_timestamp = summary.max_timestamp.max(searchable_timestamp(header));
        if let Some(epoch) = header.leader_epoch() {
            self.history.epochs.observe(epoch, header.base_offset());
        }
        if let Some(aborted) = self.history.producers.apply(header, marker, now_ms) {
            let first = aborted.first_offset;
            summary.aborted_from = Some(summary.aborted_from.map_or(first, |from| from.min(first)));
            index.add_aborted(aborted);
        }
    }
}

/// The batch's latest timestamp, if a search by time can end in it.
///
/// Markers are left out: they carry the broker's time, and would otherwise be the answer to every
/// search in a log of older events.
pub(crate) fn searchable_timestamp(header: &BatchHeader) -> Option<i64> {
    (!header.is_control() && header.record_count() > 0).then_some(header.max_timestamp())
}
