//! Reading batches: planned with the log held, done without it.

use std::ops::Range;

use bytes::Bytes;
use millstream_protocol::batch::{BatchHeader, HEADER_BYTES};
use millstream_protocol::{IsolationLevel, Offset};

use super::PartitionLog;
use crate::error::Result;
use crate::index::Index;
use crate::producers::AbortedTransaction;
use crate::segment::{SegmentView, aborted_within};

/// Batches this close to the end of the log are taken to be in the page cache.
const RECENT_BYTES: u64 = 1 << 20;

/// What to read.
#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    /// Reading begins with the batch that holds this offset, or the next one after a gap.
    pub from: Offset,
    /// Only batches wholly below this offset are read: the high watermark, the last stable
    /// offset, or for a follower the end offset.
    pub until: Offset,
    /// The most bytes to return.
    pub max_bytes: usize,
    /// Whether to return the first batch even if it is larger than `max_bytes`.
    pub at_least_one_batch: bool,
    /// `ReadCommitted` also lists the aborted transactions. It does not change `until`.
    pub isolation: IsolationLevel,
}

/// What a read found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    /// Whole batches whose checksums were just verified. The first may begin below `from`.
    pub records: Bytes,
    /// Where to read next. A read ends with its segment, so below `until` there is more.
    pub next_offset: Offset,
    /// The aborted transactions that overlap the batches, by first offset.
    pub aborted: Vec<AbortedTransaction>,
}

/// A read that needs the log no more. Run it on any thread.
#[derive(Debug)]
pub struct ReadPlan {
    request: ReadRequest,
    /// `None` if there is nothing to read.
    source: Option<SegmentView>,
    is_active: bool,
    aborting: Vec<SegmentView>,
}

impl PartitionLog {
    /// Plans a read, without I/O. `from` must be between the start and end offsets, inclusive.
    pub fn plan_read(&self, request: ReadRequest) -> Result<ReadPlan> {
        self.directory.check_online()?;
        let ReadRequest { from, until, .. } = request;
        if from < self.start_offset || from > self.end_offset() {
            return Err(self.out_of_range(from));
        }
        let has_room = request.at_least_one_batch || request.max_bytes >= HEADER_BYTES;
        let source = if from < until && has_room { self.views_from(from).next() } else { None };
        let aborting = match &source {
            Some(view) if request.isolation == IsolationLevel::ReadCommitted => {
                self.views_aborting(from..until.min(view.summary.next_offset))
            }
            _ => Vec::new(),
        };
        let is_active = source.as_ref().is_some_and(|view| view.summary.id == self.tip.summary.id);
        Ok(ReadPlan { request, source, is_active, aborting })
    }

    /// Plans and runs a read with the log held.
    pub fn read(&self, request: ReadRequest) -> Result<Fetched> {
        self.plan_read(request)?.run()
    }

    pub(super) fn views_aborting(&self, offsets: Range<Offset>) -> Vec<SegmentView> {
        self.views_from(offsets.start).filter(|view| view.may_abort_within(&offsets)).collect()
    }
}

impl ReadPlan {
    /// Whether there is nothing to read, so that [`run`](Self::run) does no I/O.
    pub fn is_empty(&self) -> bool {
        self.source.is_none()
    }

    /// Whether it reads at most the last megabyte of the log, which is almost surely in memory.
    /// Such a read costs less than handing it to another thread.
    pub fn is_recent(&self) -> bool {
        let Some(view) = &self.source else { return true };
        let is_near_end =
            |span: Range<u64>| view.summary.end.saturating_sub(span.start) <= RECENT_BYTES;
        self.is_active
            && view.segment.is_indexed_from(self.request.from)
            && self.span(view).is_ok_and(is_near_end)
    }

    /// Reads and verifies the batches. Those before a damaged one are returned; a read that
    /// reaches it first fails with [`Corrupt`](crate::StorageError::Corrupt).
    ///
    /// On [`Superseded`](crate::StorageError::Superseded), plan again.
    pub fn run(self) -> Result<Fetched> {
        let from = self.request.from;
        let (records, next_offset) = match &self.source {
            Some(view) => view.segment.reading(|| self.read_from(view))?,
            None => (Bytes::new(), from),
        };
        let aborted = if records.is_empty() {
            Vec::new()
        } else {
            aborted_within(&self.aborting, from..next_offset)?
        };
        Ok(Fetched { records, next_offset, aborted })
    }

    fn span(&self, view: &SegmentView) -> Result<Range<u64>> {
        let from = self.request.from.max(view.summary.id.base_offset);
        let (offsets, max_bytes) = (from..self.request.until, self.request.max_bytes as u64);
        let span = view
            .segment
            .locate(from, |index: &Index| index.span(&offsets, max_bytes, &view.summary))?;
        Ok(span.unwrap_or(view.summary.start..view.summary.start))
    }

    fn read_from(&self, view: &SegmentView) -> Result<(Bytes, Offset)> {
        let ReadRequest { from, max_bytes, at_least_one_batch, .. } = self.request;
        let is_passed = |header: &BatchHeader| header.next_offset() <= from;
        let is_needed = |header: &BatchHeader| {
            at_least_one_batch || header.size_bytes() <= max_bytes || is_passed(header)
        };
        let (mut span, end) = (self.span(view)?, view.summary.end);
        while span.start < end {
            let wanted_bytes = span.end.saturating_sub(span.start);
            let chunk = view.segment.file.read_batches(span.start..end, wanted_bytes, is_needed)?;
            let passed = headers(&chunk).take_while(is_passed);
            let skipped: usize = passed.map(|header| header.size_bytes()).sum();
            if skipped < chunk.len() || chunk.is_empty() {
                return Ok(self.take_within_limits(chunk.slice(skipped..)));
            }
            span.start += skipped as u64;
        }
        Ok((Bytes::new(), from))
    }

    fn take_within_limits(&self, batches: Bytes) -> (Bytes, Offset) {
        let ReadRequest { from, until, max_bytes, at_least_one_batch, .. } = self.request;
        let (mut size, mut next_offset) = (0, from);
        for header in headers(&batches) {
            let fits = size + header.size_bytes() <= max_bytes || (size == 0 && at_least_one_batch);
            if !fits || header.next_offset() > until {
                break;
            }
            (size, next_offset) = (size + header.size_bytes(), header.next_offset());
        }
        (batches.slice(..size), next_offset)
    }
}

/// The headers of whole, verified batches.
fn headers(mut batches: &[u8]) -> impl Iterator<Item = BatchHeader> {
    std::iter::from_fn(move || {
        let header = BatchHeader::parse(batches).ok()?;
        batches = &batches[header.size_bytes()..];
        Some(header)
    })
}
