//! A segment's sparse index by offset and time, and its aborted transactions.

use std::collections::VecDeque;
use std::ops::Range;

use millstream_protocol::Offset;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, Summary};
use crate::frame::Framed;
use crate::producers::AbortedTransaction;

/// The latest batches are all indexed, so that a reader at the tail reads only what it wants.
const RECENT_BATCHES: usize = 16;

/// A boundary between two batches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct IndexEntry {
    /// Batches before the boundary are below this offset, and those after it are not.
    pub(crate) offset: Offset,
    pub(crate) position: u64,
    /// The latest timestamp in the segment before the boundary.
    pub(crate) max_timestamp: Option<i64>,
}

impl IndexEntry {
    pub(crate) fn after(summary: &Summary) -> Self {
        let Summary { next_offset: offset, end: position, max_timestamp, .. } = *summary;
        Self { offset, position, max_timestamp }
    }
}

/// Covers a run of batches, and has an entry for the first of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    interval_bytes: u64,
    entries: Vec<IndexEntry>,
    /// In the order of their markers.
    aborted: Vec<AbortedTransaction>,
    #[serde(skip)]
    recent: VecDeque<IndexEntry>,
}

/// The index of a segment up to a checkpoint, from which the rest can be indexed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct IndexFile {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) index: Index,
}

impl Framed for IndexFile {
    const KIND: &'static [u8; 8] = b"MILLINDX";
}

impl Index {
    pub(crate) fn new(interval_bytes: u64) -> Self {
        Self { interval_bytes, entries: Vec::new(), aborted: Vec::new(), recent: VecDeque::new() }
    }

    /// An empty index with the same spacing.
    pub(crate) fn blank(&self) -> Self {
        Self::new(self.interval_bytes)
    }

    /// Whether the bytes in `positions` have room for `count` entries.
    pub(crate) fn spans_entries(&self, positions: Range<u64>, count: u64) -> bool {
        positions.end.saturating_sub(positions.start) > self.interval_bytes.saturating_mul(count)
    }

    /// Notes the boundary before the next batch.
    pub(crate) fn add(&mut self, entry: IndexEntry) {
        let last = self.entries.last();
        if last.is_none_or(|last| entry.position - last.position >= self.interval_bytes) {
            self.entries.push(entry);
        }
        if self.recent.len() == RECENT_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
    }

    pub(crate) fn add_aborted(&mut self, transaction: AbortedTransaction) {
        self.aborted.push(transaction);
    }

    /// Drops what lies beyond `summary`.
    pub(crate) fn cut(&mut self, summary: &Summary) {
        self.entries.retain(|entry| entry.position < summary.end);
        self.recent.retain(|entry| entry.position < summary.end);
        self.aborted.retain(|transaction| transaction.marker_offset < summary.next_offset);
    }

    /// Adds the index of the batches just before these.
    pub(crate) fn prepend(&mut self, earlier: Index) {
        self.entries.splice(..0, earlier.entries);
        self.aborted.splice(..0, earlier.aborted);
    }

    /// The last boundary of which `is_early` holds. It must hold for a prefix of them.
    pub(crate) fn last_where(&self, is_early: impl Fn(&IndexEntry) -> bool) -> Option<IndexEntry> {
        match self.recent.partition_point(&is_early).checked_sub(1) {
            Some(found) => Some(self.recent[found]),
            None => self.entries[..self.entries.partition_point(is_early)].last().copied(),
        }
    }

    /// Where to read for `max_bytes` of batches within `offsets`, in one call and with little
    /// to spare. A first batch that is larger than `max_bytes` may reach beyond it.
    pub(crate) fn span(
        &self,
        offsets: &Range<Offset>,
        max_bytes: u64,
        segment: &Summary,
    ) -> Option<Range<u64>> {
        let first = self.last_where(|entry| entry.offset <= offsets.start)?;
        let skipped = if first.offset == offsets.start { 0 } else { self.interval_bytes };
        let limit = first.position.saturating_add(skipped).saturating_add(max_bytes);
        let is_within = |entry: &IndexEntry| entry.position <= limit && entry.offset <= offsets.end;
        // A boundary further than one interval beyond the last entry would have an entry, unless
        // it is the segment's end.
        let end = Some(IndexEntry::after(segment)).filter(is_within);
        let last = end.or_else(|| self.last_where(is_within))?;
        let spare = if last.offset == offsets.end { 0 } else { self.interval_bytes };
        Some(first.position..limit.min(last.position.saturating_add(spare)))
    }

    pub(crate) fn aborted_within(
        &self,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = AbortedTransaction> {
        let ended_before =
            self.aborted.partition_point(|ended| ended.marker_offset < offsets.start);
        self.aborted[ended_before..].iter().copied().filter(move |t| t.first_offset < offsets.end)
    }
}
