//! Making appends durable, with one fsync that runs while more are made.

use std::sync::Arc;

use millstream_protocol::Offset;

use super::PartitionLog;
use crate::checkpoint::Summary;
use crate::directory::CHECKPOINT;
use crate::error::Result;
use crate::frame::Framed;
use crate::segment::Segment;
use crate::segment_file::SegmentHeader;

/// A large checkpoint waits until this many times its size was appended.
const BYTES_PER_CHECKPOINT_BYTE: u64 = 32;
/// The active segment's index is saved after this many checkpoint intervals,
const CHECKPOINTS_PER_INDEX: u64 = 64;
/// or once the segment has grown by this share, whichever is later.
const INDEX_GROWTH_SHARE: u64 = 4;

/// How far the disk has caught up with the log.
#[derive(Debug, Default)]
pub(super) struct Durability {
    pub(super) synced_offset: Offset,
    /// The position in the active segment that matches `synced_offset`.
    pub(super) synced_end: u64,
    pub(super) synced_start_offset: Offset,
    /// Counts appends and trims.
    changes: u64,
    synced_changes: u64,
    /// False at first: the previous process may have died between a rename and its sync.
    entries_synced: bool,
    checkpoint_end: u64,
    checkpoint_bytes: u64,
    index_end: u64,
    /// Trimmed and replaced segments, to be removed once the start offset is durable.
    obsolete: Vec<Arc<Segment>>,
}

impl Durability {
    /// For a log that is known to be synced up to `summary`, and has a checkpoint there.
    pub(super) fn recovered(summary: &Summary, checkpoint_end: u64) -> Self {
        let (synced_offset, synced_end) = (summary.next_offset, summary.end);
        Self { synced_offset, synced_end, checkpoint_end, index_end: synced_end, ..Self::default() }
    }

    pub(super) fn note_change(&mut self) {
        self.changes += 1;
    }

    pub(super) fn remove_with_next_sync(&mut self, segment: Arc<Segment>) {
        segment.retire();
        self.obsolete.push(segment);
        self.note_change();
    }

    pub(super) fn begin_segment(&mut self, summary: &Summary, start_offset: Offset) {
        (self.synced_start_offset, self.synced_offset) = (start_offset, summary.next_offset);
        (self.synced_end, self.checkpoint_end, self.index_end) =
            (summary.end, summary.end, summary.end);
        self.entries_synced = true;
    }
}

/// One sync of a log. Run it on any thread, then give the outcome to
/// [`PartitionLog::finish_sync`].
#[derive(Debug)]
#[must_use = "nothing is durable until the ticket has run"]
pub struct SyncTicket {
    segment: Arc<Segment>,
    covered: Covered,
    sync_entries: bool,
    checkpoint: Option<Vec<u8>>,
    index: Option<Vec<u8>>,
    obsolete: Vec<Arc<Segment>>,
}

#[derive(Debug)]
struct Covered {
    summary: Summary,
    start_offset: Offset,
    changes: u64,
}

/// What a [`SyncTicket`] achieved.
#[derive(Debug)]
#[must_use = "give it to PartitionLog::finish_sync"]
pub struct SyncOutcome(Result<Covered>);

impl SyncTicket {
    /// The end offset of the log when the ticket was taken.
    pub fn end_offset(&self) -> Offset {
        self.covered.summary.next_offset
    }

    /// Waits for the disk, then removes the segments that were trimmed or compacted away.
    pub fn run(self) -> SyncOutcome {
        SyncOutcome(self.sync().map(|()| self.covered))
    }

    fn sync(&self) -> Result<()> {
        let file = &self.segment.file;
        file.directory.critical("sync", &file.path, |disk| {
            // A segment is synced before it is retired, and may be gone by now.
            disk.sync(&file.path).or_else(|error| match error.kind() {
                std::io::ErrorKind::NotFound if self.segment.is_retired() => Ok(()),
                _ => Err(error),
            })
        })?;
        if self.sync_entries {
            file.directory.sync_entries()?;
        }
        // These describe only what is now durable, so any version of them that survives is true.
        if let Some(checkpoint) = &self.checkpoint {
            file.directory.save_hint(CHECKPOINT, checkpoint);
        }
        if let Some(index) = self.index.as_ref().filter(|_| !self.segment.is_retired()) {
            file.directory.save_hint(&file.id.index_name(), index);
        }
        self.obsolete.iter().for_each(|segment| segment.discard());
        Ok(())
    }
}

impl PartitionLog {
    /// Whether an append or a trim is not yet durable.
    pub fn needs_sync(&self) -> bool {
        self.durability.changes > self.durability.synced_changes
    }

    /// Takes a ticket that makes every append and trim so far durable, if any is not. Does no I/O.
    ///
    /// Any call may be made on the log while the ticket runs.
    pub fn begin_sync(&mut self) -> Option<SyncTicket> {
        self.needs_sync().then(|| SyncTicket {
            segment: self.active.clone(),
            covered: Covered {
                summary: self.tip.summary,
                start_offset: self.start_offset,
                changes: self.durability.changes,
            },
            sync_entries: !self.durability.entries_synced,
            checkpoint: self.checkpoint_if_due(),
            index: self.index_if_due(),
            obsolete: std::mem::take(&mut self.durability.obsolete),
        })
    }

    /// Records a ticket's outcome and gives the new [`synced_offset`](Self::synced_offset).
    ///
    /// After an error the log is offline, and every append above the synced offset has failed.
    pub fn finish_sync(&mut self, outcome: SyncOutcome) -> Result<Offset> {
        let Covered { summary, start_offset, changes } = outcome.0?;
        let durability = &mut self.durability;
        durability.entries_synced = true;
        let is_newest = changes > durability.synced_changes;
        durability.synced_changes = durability.synced_changes.max(changes);
        if is_newest && summary.id == self.tip.summary.id {
            durability.synced_start_offset = start_offset;
            (durability.synced_offset, durability.synced_end) = (summary.next_offset, summary.end);
            // The next sync, or the kernel's writeback, makes this durable at no extra cost.
            let path = &self.active.file.path;
            if let Err(error) =
                self.directory.disk.write_hint(path, 0, &self.header(self.start_offset))
            {
                tracing::warn!(%error, path = %path.display(), "cannot record the synced position");
            }
        }
        Ok(self.synced_offset())
    }

    /// Makes every append and trim durable, with the log held. Gives the synced offset.
    pub fn sync(&mut self) -> Result<Offset> {
        self.directory.check_online()?;
        match self.begin_sync() {
            Some(ticket) => self.finish_sync(ticket.run()),
            None => Ok(self.synced_offset()),
        }
    }

    /// The active segment's header as it should be now.
    pub(super) fn header(&self, start_offset: Offset) -> Vec<u8> {
        let header =
            SegmentHeader::new(&self.tip.summary, self.durability.synced_end, start_offset);
        SegmentHeader {
            is_start_synced: start_offset == self.durability.synced_start_offset,
            ..header
        }
        .encode()
    }

    pub(super) fn save_hints_for_closing(&self) {
        if self.tip.summary.end > self.durability.checkpoint_end {
            self.directory.save_hint(CHECKPOINT, &self.tip.encode());
        }
        if self.tip.summary.end > self.durability.index_end {
            self.active.save_index(&self.tip);
        }
    }

    fn checkpoint_if_due(&mut self) -> Option<Vec<u8>> {
        let (durability, end) = (&mut self.durability, self.tip.summary.end);
        let amortized = durability.checkpoint_bytes * BYTES_PER_CHECKPOINT_BYTE;
        if end - durability.checkpoint_end < self.config.checkpoint_interval_bytes.max(amortized) {
            return None;
        }
        let checkpoint = self.tip.encode();
        (durability.checkpoint_end, durability.checkpoint_bytes) = (end, checkpoint.len() as u64);
        Some(checkpoint)
    }

    fn index_if_due(&mut self) -> Option<Vec<u8>> {
        let (saved, end) = (self.durability.index_end, self.tip.summary.end);
        let interval = self.config.checkpoint_interval_bytes.saturating_mul(CHECKPOINTS_PER_INDEX);
        if end - saved < interval.max(saved / INDEX_GROWTH_SHARE) {
            return None;
        }
        self.durability.index_end = end;
        self.active.encode_index(&self.tip)
    }
}
