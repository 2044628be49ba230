//! One partition being read.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use millstream_client::{self as client, Fetched, Fetcher, PartitionReader};
use millstream_core::host::{Cx, InputId, NO_TIME};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::batch::{Batch, BatchError, RecordRef, Records};
use millstream_protocol::{Offset, TopicPartition};

use super::time::Times;

/// The most that one batch may decompress to.
const MAX_DECOMPRESSED_BATCH_BYTES: usize = 256 << 20;

const NO_END: Offset = Offset(u64::MAX);

/// How far a lane has been read.
pub struct Progress {
    /// The next offset to read.
    pub position: Offset,
    /// Where event time stands.
    pub times: Times,
    pub(super) input: Option<InputId>,
}

/// A start that may lie ahead of a partition's end.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Offset(Offset),
    Timestamp(i64),
}

impl Awaited {
    fn is_after(self, record: &RecordRef<'_>) -> bool {
        match self {
            Self::Offset(offset) => record.offset < offset,
            Self::Timestamp(timestamp) => record.timestamp < timestamp,
        }
    }
}

/// A partition, the records fetched from it, and the bounds on reading them.
pub struct Lane {
    fetcher: Fetcher,
    reader: PartitionReader,
    progress: Progress,
    /// The batch being read, and the same from its beginning.
    records: Records,
    unread_records: Records,
    queued: VecDeque<Batch>,
    /// Where the partition ended for committed reads, when last heard.
    stable_end: Option<Offset>,
    end: Offset,
    /// Records are passed over until one is at or after this.
    pub(super) awaited: Option<Awaited>,
    /// The lane ends at the first record with a later timestamp.
    pub(super) last_timestamp: i64,
    /// What has been fetched is held back while it reaches beyond this.
    pub(super) released_to: Offset,
    pub(super) skips_deleted: bool,
    /// Whether its topic being deleted ends it, instead of being an error.
    pub(super) may_vanish: bool,
    has_vanished: bool,
    skipped: Vec<Offset>,
}

impl Lane {
    /// Starts fetching `partition` at `position`.
    pub fn new(fetcher: &Fetcher, partition: TopicPartition, position: Offset) -> Self {
        Self {
            fetcher: fetcher.clone(),
            reader: fetcher.read(partition, position),
            progress: Progress { position, times: Times::new(vec![NO_TIME], None), input: None },
            records: Records::default(),
            unread_records: Records::default(),
            queued: VecDeque::new(),
            stable_end: None,
            end: NO_END,
            awaited: None,
            last_timestamp: i64::MAX,
            released_to: NO_END,
            skips_deleted: false,
            may_vanish: false,
            has_vanished: false,
            skipped: Vec::new(),
        }
    }

    /// Where its event time stands, for a host to restore or move.
    pub fn times_mut(&mut self) -> &mut Times {
        &mut self.progress.times
    }

    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        self.reader.partition()
    }

    /// Passes over the records at these offsets, without decoding them.
    #[must_use]
    pub fn skipping(mut self, offsets: Vec<Offset>) -> Self {
        self.skipped = offsets;
        self
    }

    /// How far it has been read.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Stops before `end`, or never.
    pub fn set_end(&mut self, end: Option<Offset>) {
        self.end = end.unwrap_or(NO_END);
    }

    /// Whether there is nothing to read for now.
    pub fn is_caught_up(&self) -> bool {
        self.is_at_end() || self.stable_end.is_some_and(|end| self.progress.position >= end)
    }

    /// Whether it is known to have records left to read.
    pub fn has_unread(&self) -> bool {
        !self.is_at_end() && self.stable_end.is_some_and(|end| self.progress.position < end)
    }

    /// Moves past the record at `offset`, which has been emitted.
    pub(super) fn pass(&mut self, offset: u64) {
        self.progress.position = Offset(offset + 1);
    }

    pub(super) fn position(&self) -> Offset {
        self.progress.position
    }

    /// Whether it has found its first record. Until then its position must not be committed,
    /// since whoever resumed there would not know to go on looking.
    pub(super) fn has_begun(&self) -> bool {
        self.awaited.is_none()
    }

    /// What to commit for it.
    pub(super) fn place(&self) -> Option<(TopicPartition, Offset)> {
        self.has_begun().then(|| (self.partition().clone(), self.position()))
    }

    pub(super) fn has_vanished(&self) -> bool {
        self.has_vanished
    }

    pub(super) fn lower_end(&mut self, end: Offset) {
        self.end = self.end.min(end);
    }

    /// Whether it has reached the end that was set.
    pub fn is_at_end(&self) -> bool {
        self.progress.position >= self.end
    }

    /// Where it will stand after reading what has been fetched.
    pub(super) fn fetched_to(&self) -> Offset {
        self.reader.position().min(self.end).max(self.progress.position)
    }

    /// The next record of the current batch. The caller moves the position once it is decoded.
    /// After `None`, call [`settle`](Self::settle).
    #[inline(always)]
    pub(super) fn next_record(&mut self) -> Result<Option<(RecordRef<'_>, &mut Progress)>, Error> {
        match self.records.next() {
            Some(Ok(record))
                if record.offset >= self.end || record.timestamp > self.last_timestamp =>
            {
                self.end = self.end.min(record.offset);
                self.progress.position = self.progress.position.max(self.end);
                Ok(None)
            }
            Some(Ok(record)) if self.skipped.contains(&record.offset) => {
                self.progress.position = record.offset + 1;
                Ok(None)
            }
            Some(Ok(record)) => Ok(Some((record, &mut self.progress))),
            Some(Err(cause)) => {
                Err(damaged(self.reader.partition(), self.progress.position, cause))
            }
            None => Ok(None),
        }
    }

    /// Puts back a record found past the end, since the end can move.
    pub(super) fn settle(&mut self) {
        if self.is_at_end() {
            self.rewind();
        }
    }

    /// Goes back to the position, within the current batch.
    pub(super) fn rewind(&mut self) {
        self.records = self.unread_records.clone();
        self.records.skip_to(self.progress.position);
    }

    /// Waits until the current batch has records. At its end it is never woken.
    pub(super) fn poll_readable(&mut self, cx: &Cx) -> Poll<Result<(), Error>> {
        if self.progress.input.is_none() {
            let TopicPartition { topic, partition } = self.reader.partition();
            self.progress.input = Some(cx.run().input(topic, partition.0));
        }
        while !self.is_at_end() && (!self.has_begun() || self.fetched_to() <= self.released_to) {
            if self.records.remaining() > 0 {
                let Some(awaited) = self.awaited else { return Poll::Ready(Ok(())) };
                self.pass_over_if_before(awaited)?;
                continue;
            }
            let batch = self.queued.pop_front();
            let records = batch.as_ref().map(|batch| batch.records(MAX_DECOMPRESSED_BATCH_BYTES));
            let damaged = |cause| damaged(self.reader.partition(), self.progress.position, cause);
            self.unread_records = records.transpose().map_err(damaged)?.unwrap_or_default();
            self.rewind();
            if batch.is_none() {
                // Markers, aborted records and gaps may follow the last record.
                self.progress.position = self.fetched_to();
                if !self.is_at_end() {
                    ready!(self.poll_fetch(cx))?;
                }
            }
        }
        Poll::Pending
    }

    /// Passes over the next record, or else begins at it.
    fn pass_over_if_before(&mut self, awaited: Awaited) -> Result<(), Error> {
        match self.next_record()? {
            Some((record, progress)) if awaited.is_after(&record) => {
                progress.position = record.offset + 1;
            }
            Some(_) => {
                self.awaited = None;
                self.rewind();
            }
            None => self.settle(),
        }
        Ok(())
    }

    fn poll_fetch(&mut self, cx: &Cx) -> Poll<Result<(), Error>> {
        match ready!(self.reader.poll_next(&mut cx.task())) {
            Ok(Fetched { batches, last_stable_offset, .. }) => {
                (self.queued, self.stable_end) = (batches.into(), Some(last_stable_offset));
            }
            Err(error) if self.may_vanish && error.root_kind() == client::ErrorKind::NotFound => {
                (self.has_vanished, self.end) = (true, self.position());
            }
            Err(error) => {
                let earliest = error.available_offsets().map(|available| available.start);
                let skip_to =
                    earliest.filter(|&at| self.skips_deleted && at > self.progress.position);
                let earliest = skip_to.ok_or_else(|| Error::from(error))?;
                let partition = self.partition().clone();
                tracing::warn!("{partition}: skipping deleted records, up to offset {earliest}");
                self.reader = self.fetcher.read(partition, earliest);
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cold]
fn damaged(partition: &TopicPartition, position: Offset, cause: BatchError) -> Error {
    Error::new(ErrorKind::Io, format!("{partition}: cannot read from offset {position}: {cause}"))
}
