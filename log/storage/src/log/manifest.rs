//! The list of a log's segments. Replacing it commits a roll, a truncation or a compaction.

use std::collections::VecDeque;

use millstream_protocol::Offset;
use serde::{Deserialize, Serialize};

use super::{PartitionLog, Stored};
use crate::checkpoint::{Checkpoint, History, Summary};
use crate::directory::{MANIFEST, SegmentId};
use crate::disk::stage_file;
use crate::error::{IoContext, Result};
use crate::frame::Framed;
use crate::index::Index;
use crate::segment::{Segment, SegmentView};
use crate::segment_file::{SegmentFile, blank_segment};

/// The default describes a log that has only its first segment, and so has no manifest.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// May begin with segments that lie below the start offset and have been removed.
    pub(super) closed: Vec<Summary>,
    pub(super) active: SegmentId,
    pub(super) compacted_until: Offset,
}

impl Framed for Manifest {
    const KIND: &'static [u8; 8] = b"MILLMANI";
}

/// What a log consists of after [`PartitionLog::begin_segment`].
pub(super) struct Layout {
    pub(super) closed: VecDeque<SegmentView>,
    pub(super) history: History,
    pub(super) start_offset: Offset,
    pub(super) end_offset: Offset,
}

impl PartitionLog {
    /// Closes the active segment, if it has any batch, and begins a new one. Syncs the log.
    pub fn roll(&mut self) -> Result<()> {
        self.directory.check_online()?;
        if self.tip.summary.is_empty() {
            return Ok(());
        }
        self.sync()?;
        self.active.save_index(&self.tip);
        let mut history = self.tip.history.clone();
        history.epochs.trim(self.start_offset);
        let closed = self.closed.iter().cloned().chain([self.active_view()]).collect();
        let (start_offset, end_offset) = (self.start_offset, self.end_offset());
        self.begin_segment(Layout { closed, history, start_offset, end_offset })
    }

    pub(super) fn create_first_segment(&mut self) -> Result<()> {
        if self.stored != Stored::Nothing {
            return Ok(());
        }
        let (disk, dir, path) = (&*self.directory.disk, self.dir(), &self.active.file.path);
        disk.create_dir_all(dir).during("create", dir)?;
        // It gets its name only when whole, so that a damaged header is never a torn one.
        let (content, _) = blank_segment(self.active.file.id, &self.tip.history, self.start_offset);
        let staged = stage_file(disk, path, &content).during("write", path)?;
        disk.rename(&staged, path).during("create", path)?;
        self.stored = Stored::FirstSegment;
        Ok(())
    }

    /// Atomically switches to `layout` and an empty active segment. The log must be synced.
    pub(super) fn begin_segment(&mut self, layout: Layout) -> Result<()> {
        let Layout { closed, history, start_offset, end_offset } = layout;
        // With a manifest in place before any second segment, a lost manifest can be noticed.
        if self.stored != Stored::Manifest {
            self.create_first_segment()?;
            self.save_manifest(&self.closed, self.active.file.id, self.compacted_until)?;
            self.stored = Stored::Manifest;
        }
        let id = SegmentId { base_offset: end_offset, serial: self.take_serials(1) };
        let (content, summary) = blank_segment(id, &history, start_offset);
        let file = SegmentFile::new(&self.directory, id);
        let compacted_until = self.compacted_until.min(end_offset);
        let committed = (file.create(&content))
            .and_then(|()| self.directory.disk.sync(&file.path).during("sync", &file.path))
            .and_then(|()| self.save_manifest(&closed, id, compacted_until));
        if committed.is_err() && !self.is_offline() {
            self.directory.discard(&id.log_name());
        }
        committed?;
        self.active = Segment::new(file, None, Index::new(self.config.index_interval_bytes));
        self.tip = Checkpoint { summary, history };
        (self.closed, self.start_offset, self.compacted_until) =
            (closed, start_offset, compacted_until);
        self.durability.begin_segment(&summary, start_offset);
        self.drop_trimmed_segments();
        Ok(())
    }

    /// After an error, either the old manifest is in force or the log is offline.
    pub(super) fn save_manifest(
        &self,
        closed: &VecDeque<SegmentView>,
        active: SegmentId,
        compacted_until: Offset,
    ) -> Result<()> {
        let closed = closed.iter().map(|view| view.summary).collect();
        let content = Manifest { closed, active, compacted_until }.encode();
        let path = self.directory.path.join(MANIFEST);
        let staged = stage_file(&*self.directory.disk, &path, &content).during("write", &path)?;
        // The segments' names must be durable before a manifest that lists them can be.
        self.directory.sync_entries()?;
        self.directory.critical("replace", &path, |disk| disk.rename(&staged, &path))?;
        self.directory.sync_entries()
    }
}
