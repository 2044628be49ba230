//! Keeping only the latest record of each key.
//!
//! A pass maps the keys that are new since the last one, copies the closed segments without the
//! records that those supersede, and swaps all the copies in with one new manifest.

mod filter;
mod key_map;
mod output;

use std::collections::{BTreeSet, VecDeque};

use millstream_protocol::Offset;
use millstream_protocol::batch::{Batch, BatchError};

use self::filter::{AbortedRanges, Filter};
use self::key_map::KeyMap;
use self::output::Output;
use super::PartitionLog;
use crate::checkpoint::Summary;
use crate::config::{LogConfig, has_elapsed};
use crate::error::{Result, StorageError};
use crate::segment::{SegmentView, aborted_within};

/// How far compaction may go.
#[derive(Clone, Copy, Debug)]
pub struct CompactionBounds {
    /// Only closed segments wholly below this offset are compacted.
    pub last_stable_offset: Offset,
    /// Tombstones and markers are removed only below this offset: the lowest
    /// [`compacted_until`](PartitionLog::compacted_until) of the other replicas, offline ones
    /// included. Without other replicas, the last stable offset.
    pub cleaned_by_all_replicas: Offset,
}

/// One pass of compaction that needs the log no more. Run it on any thread, then give the outcome
/// to [`PartitionLog::finish_compaction`].
#[derive(Debug)]
#[must_use = "nothing is compacted until the plan has run"]
pub struct CompactionPlan {
    config: LogConfig,
    now_ms: i64,
    inputs: Vec<SegmentView>,
    aborting: Vec<SegmentView>,
    start_offset: Offset,
    dirty_from: Offset,
    removable_until: Offset,
    /// The base offsets of the batches whose headers must stay.
    defining_batches: BTreeSet<Offset>,
    /// The first of as many unused serial numbers as there are inputs.
    first_serial: u64,
    rewrites: u64,
}

/// The segments that a [`CompactionPlan`] wrote.
#[derive(Debug)]
#[must_use = "give it to PartitionLog::finish_compaction"]
pub struct CompactionOutcome {
    outputs: Vec<Summary>,
    replaced: Result<Replaced>,
    rewrites: u64,
}

#[derive(Debug)]
struct Replaced {
    /// The outputs replace the segments below this offset.
    until: Offset,
    size_bytes: u64,
    mapped_until: Offset,
}

/// What a pass of compaction achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compacted {
    /// The size of the segments that it replaced.
    pub bytes_before: u64,
    /// The size of those that it wrote.
    pub bytes_after: u64,
}

impl PartitionLog {
    /// Below this offset, compaction has left one record per key.
    pub fn compacted_until(&self) -> Offset {
        self.compacted_until
    }

    /// Plans a pass of compaction if one is due, without I/O.
    ///
    /// One is due when the dirty ratio or the maximum lag is reached, or when tombstones or
    /// markers have served their time.
    pub fn plan_compaction(
        &mut self,
        bounds: CompactionBounds,
        now_ms: i64,
    ) -> Option<CompactionPlan> {
        if !self.config.cleanup_policy.compacts() || self.is_offline() {
            return None;
        }
        let lag_ms = self.config.min_compaction_lag_ms;
        let cleanable = self.closed.iter().take_while(|SegmentView { summary, .. }| {
            summary.next_offset <= bounds.last_stable_offset
                && (lag_ms == 0 || has_elapsed(lag_ms, summary.last_append_ms, now_ms))
        });
        let inputs: Vec<_> = cleanable.cloned().collect();
        let end = inputs.last()?.summary.next_offset;
        let removable_until = bounds.cleaned_by_all_replicas;
        self.is_compaction_due(&inputs, removable_until, now_ms).then(|| CompactionPlan {
            config: self.config.clone(),
            now_ms,
            aborting: self.views_aborting(inputs[0].summary.id.base_offset..end),
            start_offset: self.start_offset,
            dirty_from: self.compacted_until.max(self.start_offset),
            removable_until,
            defining_batches: self.tip.history.defining_batches().collect(),
            first_serial: self.take_serials(inputs.len()),
            rewrites: self.rewrites,
            inputs,
        })
    }

    fn is_compaction_due(
        &self,
        inputs: &[SegmentView],
        removable_until: Offset,
        now_ms: i64,
    ) -> bool {
        let all = inputs.iter().map(|view| &view.summary);
        let mut dirty = all.clone().filter(|summary| summary.next_offset > self.compacted_until);
        let dirty_ratio = dirty.clone().map(Summary::size_bytes).sum::<u64>() as f64
            / all.clone().map(Summary::size_bytes).sum::<u64>() as f64;
        let is_dirty_enough = dirty.next().is_some_and(|oldest| {
            dirty_ratio >= self.config.min_cleanable_dirty_ratio
                || has_elapsed(self.config.max_compaction_lag_ms, oldest.first_append_ms, now_ms)
        });
        let removable = all.filter(|summary| summary.next_offset <= removable_until);
        is_dirty_enough
            || removable.filter_map(|s| s.delete_horizon).any(|horizon| horizon <= now_ms)
    }

    /// Durably swaps in the segments that a plan wrote. The next sync removes the old ones.
    ///
    /// Gives `None`, and changes nothing, if the pass was stopped, or was overtaken by a
    /// truncation, a trim or another pass.
    pub fn finish_compaction(&mut self, outcome: CompactionOutcome) -> Result<Option<Compacted>> {
        let CompactionOutcome { outputs, replaced, rewrites } = outcome;
        let outputs: Vec<_> = outputs.into_iter().map(|summary| self.unopened(summary)).collect();
        let is_current = rewrites == self.rewrites;
        let replaced = replaced
            .and_then(|replaced| is_current.then_some(replaced).ok_or(StorageError::Superseded));
        match replaced.and_then(|replaced| self.swap_in(&outputs, replaced)) {
            Ok(compacted) => Ok(Some(compacted)),
            // The new manifest may be the one that survives.
            Err(error) if self.is_offline() => Err(error),
            Err(error) => {
                outputs.iter().for_each(|view| view.segment.discard());
                if matches!(error, StorageError::Superseded) { Ok(None) } else { Err(error) }
            }
        }
    }

    fn swap_in(&mut self, outputs: &[SegmentView], replaced: Replaced) -> Result<Compacted> {
        // The pass relied on markers and a start offset that may not be durable yet.
        self.sync()?;
        let count = self.closed.partition_point(|view| view.summary.next_offset <= replaced.until);
        let closed: VecDeque<_> =
            outputs.iter().chain(self.closed.range(count..)).cloned().collect();
        let compacted_until = self.compacted_until.max(replaced.mapped_until);
        self.save_manifest(&closed, self.active.file.id, compacted_until)?;
        for view in std::mem::replace(&mut self.closed, closed).drain(..count) {
            self.durability.remove_with_next_sync(view.segment);
        }
        self.compacted_until = compacted_until;
        self.rewrites += 1;
        self.drop_trimmed_segments();
        let bytes_after = outputs.iter().map(|view| view.summary.size_bytes()).sum();
        Ok(Compacted { bytes_before: replaced.size_bytes, bytes_after })
    }
}

impl CompactionPlan {
    /// Reads the segments and writes their compacted copies, for which the disk needs room.
    ///
    /// `keep_going` is called before every batch. It can stop the pass, or slow it down.
    pub fn run(self, mut keep_going: impl FnMut() -> bool) -> CompactionOutcome {
        let mut outputs = Vec::new();
        let replaced = self.compact(&mut outputs, &mut keep_going);
        CompactionOutcome { outputs, replaced, rewrites: self.rewrites }
    }

    /// Lists every file that it begins in `outputs`, so that a failed pass can be cleaned up.
    fn compact(
        &self,
        outputs: &mut Vec<Summary>,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Replaced> {
        let end = self.inputs[self.inputs.len() - 1].summary.next_offset;
        let aborted = AbortedRanges::new(aborted_within(&self.aborting, Offset(0)..end)?);
        let (keys, mapped_until) = self.map_keys(&aborted, keep_going)?;
        let mapped_until = mapped_until.unwrap_or(end);
        let inputs = &self.inputs
            [..self.inputs.partition_point(|view| view.summary.id.base_offset < mapped_until)];
        let until = inputs[inputs.len() - 1].summary.next_offset;
        let mut filter = Filter::new(self, keys, aborted, mapped_until, until);

        let mut rest = inputs;
        while let [first, ..] = rest {
            let mut output = Output::begin(self, first, &filter, outputs)?;
            while let [input, later @ ..] = rest
                && output.can_absorb(&input.summary)
            {
                for_each_batch(input, keep_going, |batch| {
                    let kept = filter.apply(batch)?;
                    kept.iter().for_each(|kept| output.push(kept, &input.summary));
                    Ok(output.flush_if_full().map(|()| true))
                })?;
                rest = later;
            }
            output.finish(outputs)?;
        }
        let size_bytes = inputs.iter().map(|view| view.summary.size_bytes()).sum();
        Ok(Replaced { until, size_bytes, mapped_until })
    }

    /// Maps the dirty records' keys. If the map fills up, also gives the first offset left out.
    fn map_keys(
        &self,
        aborted: &AbortedRanges,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<(KeyMap, Option<Offset>)> {
        let (mut keys, mut left_out) = (KeyMap::new(self.config.max_key_map_bytes), None);
        for input in self.inputs.iter().filter(|view| view.summary.next_offset > self.dirty_from) {
            for_each_batch(input, keep_going, |batch| {
                if batch.next_offset() > self.dirty_from
                    && !batch.is_control()
                    && !aborted.contains(batch)
                {
                    let mut records = batch.records(self.config.max_decompressed_bytes)?;
                    records.skip_to(self.dirty_from);
                    left_out = keys.insert_all(records)?;
                }
                Ok(Ok(left_out.is_none()))
            })?;
            if left_out.is_some() {
                break;
            }
        }
        Ok((keys, left_out))
    }
}

/// Visits a segment's batches for as long as `visit` gives true. Its outer error says that the
/// batch's records are unreadable.
fn for_each_batch(
    view: &SegmentView,
    keep_going: &mut dyn FnMut() -> bool,
    mut visit: impl FnMut(&Batch) -> Result<Result<bool>, BatchError>,
) -> Result<()> {
    let (file, mut position) = (&view.segment.file, view.summary.start);
    for batch in file.scan(position..view.summary.end) {
        let batch = view.segment.reading(|| batch)?;
        if !keep_going() {
            return Err(StorageError::Superseded);
        }
        if !visit(&batch).map_err(|cause| StorageError::corrupt(&file.path, position, cause))?? {
            break;
        }
        position += batch.size_bytes() as u64;
    }
    Ok(())
}
