//! Writes one compacted segment, in place of one or more neighbours.

use millstream_protocol::Offset;

use super::CompactionPlan;
use super::filter::{Filter, Kept};
use crate::checkpoint::{Checkpoint, Summary};
use crate::config::{LogConfig, has_elapsed};
use crate::directory::SegmentId;
use crate::error::{IoContext, Result, StorageError};
use crate::index::Index;
use crate::segment::{Segment, SegmentView};
use crate::segment_file::{SegmentFile, blank_segment, stored_form};

const WRITE_CHUNK_BYTES: usize = 1 << 20;

pub(super) struct Output<'a> {
    config: &'a LogConfig,
    file: SegmentFile,
    tip: Checkpoint,
    index: Index,
    /// The bytes just before `tip`.
    unwritten: Vec<u8>,
    /// The last append to the oldest input that left a batch here.
    oldest_append_ms: i64,
}

impl<'a> Output<'a> {
    /// Begins the segment that replaces `first`, and adds it to `outputs`.
    pub(super) fn begin(
        plan: &'a CompactionPlan,
        first: &SegmentView,
        filter: &Filter<'_>,
        outputs: &mut Vec<Summary>,
    ) -> Result<Self> {
        let input = &first.segment;
        let mut history = input.reading(|| input.file.read_opening(first.summary.start))?.history;
        // A transaction that has lost all its batches may lose its marker, and must not stay open.
        history.producers.retain_transactions(|id| filter.has_unfinished_transaction(id));
        let id = SegmentId { serial: plan.first_serial + outputs.len() as u64, ..first.summary.id };
        let (content, summary) = blank_segment(id, &history, plan.start_offset);
        outputs.push(summary);
        let file = SegmentFile::new(&input.file.directory, id);
        file.create(&content)?;
        Ok(Self {
            config: &plan.config,
            file,
            tip: Checkpoint { summary, history },
            index: Index::new(plan.config.index_interval_bytes),
            unwritten: Vec::new(),
            oldest_append_ms: 0,
        })
    }

    pub(super) fn can_absorb(&self, input: &Summary) -> bool {
        let (config, summary) = (self.config, &self.tip.summary);
        // Retention goes by a segment's last append, so merging must not keep making old records young.
        let retention_ms = config.retention_ms.filter(|_| config.cleanup_policy.deletes());
        let is_much_younger = retention_ms.is_some_and(|retention_ms| {
            let span_ms = retention_ms.min(config.segment_ms) / 2;
            has_elapsed(span_ms, self.oldest_append_ms, input.last_append_ms)
        });
        let fits = summary.size_bytes() + input.size_bytes() <= config.segment_bytes;
        summary.is_empty() || (fits && !is_much_younger)
    }

    pub(super) fn push(&mut self, Kept { batch, revisit_at }: &Kept, input: &Summary) {
        let is_first = self.tip.summary.is_empty();
        let (front, rest) = stored_form(batch, batch);
        self.unwritten.extend_from_slice(&front);
        self.unwritten.extend_from_slice(rest);
        self.tip.advance(batch, batch.as_marker(), input.last_append_ms, &mut self.index);
        let summary = &mut self.tip.summary;
        summary.delete_horizon = summary.delete_horizon.into_iter().chain(*revisit_at).min();
        if is_first {
            (summary.first_append_ms, self.oldest_append_ms) =
                (input.first_append_ms, input.last_append_ms);
        }
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        if self.unwritten.len() < WRITE_CHUNK_BYTES {
            return Ok(());
        }
        // Large copies stay out of the reserve. Small ones may use it, since they free space.
        let directory = &self.file.directory;
        if !self.config.may_use_reserved_space
            && !directory.disk.has_room(&directory.path, self.unwritten.len() as u64)
        {
            return Err(StorageError::DiskFull { path: self.file.path.clone() });
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        self.file.write(self.tip.summary.end - self.unwritten.len() as u64, &[&self.unwritten])?;
        self.unwritten.clear();
        Ok(())
    }

    /// Makes the segment durable, and updates its entry, the last of `outputs`.
    pub(super) fn finish(mut self, outputs: &mut Vec<Summary>) -> Result<()> {
        self.flush()?;
        self.file.directory.disk.sync(&self.file.path).during("sync", &self.file.path)?;
        self.tip.history.producers.settle(Offset(u64::MAX));
        Segment::new(self.file, None, self.index).save_index(&self.tip);
        outputs.pop();
        outputs.push(self.tip.summary);
        Ok(())
    }
}
