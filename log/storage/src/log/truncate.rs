//! Deleting from the end of the log, as a follower does when it has diverged from its leader.
//!
//! A segment that is cut is closed, never appended to again. So no position is ever reused, and
//! readers, indexes and checkpoints that know the old layout cannot be misled.

use std::collections::VecDeque;

use millstream_protocol::Offset;

use super::PartitionLog;
use super::manifest::Layout;
use crate::checkpoint::{Checkpoint, History, Summary};
use crate::error::Result;
use crate::index::Index;
use crate::segment::SegmentView;

impl PartitionLog {
    /// Durably removes every batch with a record at or above `offset`, and gives the new end
    /// offset. Producers and epochs are as if those batches had never been appended.
    ///
    /// Below the start offset it is the same as [`reset`](Self::reset). It reads the segment that
    /// it cuts.
    pub fn truncate(&mut self, offset: Offset) -> Result<Offset> {
        self.directory.check_online()?;
        if offset >= self.end_offset() {
            return Ok(self.end_offset());
        }
        if offset < self.start_offset {
            return self.reset(offset).map(|()| offset);
        }
        let target = self.views_from(offset).next().unwrap_or_else(|| self.active_view());
        let Checkpoint { summary, history } = self.replay_below(&target, offset)?;
        let end_offset = summary.next_offset.min(offset);
        let start_offset = self.start_offset.min(end_offset);
        let earlier = self.closed.iter().take_while(|view| view.summary.next_offset <= end_offset);
        let mut closed: VecDeque<_> = earlier.cloned().collect();
        if !summary.is_empty() {
            closed.push_back(self.unopened(summary));
        }
        self.replace_segments(Layout { closed, history, start_offset, end_offset })?;
        let path = &target.segment.file.path;
        if !summary.is_empty()
            && let Err(error) = self.directory.disk.truncate(path, summary.end)
        {
            tracing::warn!(%error, path = %path.display(), "cannot free the space of cut batches");
        }
        Ok(end_offset)
    }

    /// Durably empties the log, forgets its producers and epochs, and has it continue at `offset`.
    pub fn reset(&mut self, offset: Offset) -> Result<()> {
        let (closed, history) = (VecDeque::new(), History::default());
        self.replace_segments(Layout { closed, history, start_offset: offset, end_offset: offset })
    }

    fn replay_below(&self, view: &SegmentView, offset: Offset) -> Result<Checkpoint> {
        let Summary { start, end, first_append_ms, last_append_ms, delete_horizon, .. } =
            view.summary;
        let mut checkpoint = view.segment.file.read_opening(start)?;
        let mut unused_index = Index::new(u64::MAX);
        for batch in view.segment.file.scan(start..end) {
            let batch = batch?;
            if batch.next_offset() > offset {
                break;
            }
            checkpoint.advance(&batch, batch.as_marker(), last_append_ms, &mut unused_index);
        }
        checkpoint.summary = Summary { first_append_ms, delete_horizon, ..checkpoint.summary };
        Ok(checkpoint)
    }

    /// Switches to `layout`, whose closed segments are the first few of the present ones.
    fn replace_segments(&mut self, layout: Layout) -> Result<()> {
        self.sync()?;
        let before: Vec<_> = self.closed.iter().cloned().chain([self.active_view()]).collect();
        let after: Vec<_> = layout.closed.iter().map(|view| view.summary).collect();
        self.begin_segment(layout)?;
        self.rewrites += 1;
        for (position, SegmentView { segment, summary }) in before.into_iter().enumerate() {
            match after.get(position) {
                Some(kept) if kept.end == summary.end => {}
                Some(_cut) => segment.retire(),
                None => {
                    segment.retire();
                    segment.discard();
                }
            }
        }
        Ok(())
    }
}
