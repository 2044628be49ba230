//! Decides what compaction keeps of each batch.

use std::collections::{BTreeMap, BTreeSet};

use millstream_protocol::batch::{Batch, BatchError, BatchHeader};
use millstream_protocol::{Offset, ProducerId};

use super::CompactionPlan;
use super::key_map::KeyMap;
use crate::producers::AbortedTransaction;

/// The first offsets of aborted transactions, by producer and marker offset.
pub(super) struct AbortedRanges(BTreeMap<(ProducerId, Offset), Offset>);

impl AbortedRanges {
    pub(super) fn new(aborted: Vec<AbortedTransaction>) -> Self {
        Self(aborted.iter().map(|t| ((t.producer_id, t.marker_offset), t.first_offset)).collect())
    }

    pub(super) fn contains(&self, batch: &BatchHeader) -> bool {
        let offset = batch.base_offset();
        transactional_producer(batch).is_some_and(|id| {
            let next_abort = self.0.range((id, offset)..=(id, Offset(u64::MAX))).next();
            next_abort.is_some_and(|(_, &first_offset)| first_offset <= offset)
        })
    }
}

/// What is left of a batch.
pub(super) struct Kept {
    pub(super) batch: Batch,
    /// When another pass could remove more of it.
    pub(super) revisit_at: Option<i64>,
}

/// Must see every batch from the start of the log, in order.
pub(super) struct Filter<'a> {
    plan: &'a CompactionPlan,
    keys: KeyMap,
    aborted: AbortedRanges,
    /// The keys of the records below this offset have all been mapped, now or by an earlier pass.
    mapped_until: Offset,
    /// The offset after the last batch of the pass.
    end: Offset,
    /// The producers whose current transaction has kept a batch.
    unfinished: BTreeSet<ProducerId>,
}

impl<'a> Filter<'a> {
    pub(super) fn new(
        plan: &'a CompactionPlan,
        keys: KeyMap,
        aborted: AbortedRanges,
        mapped_until: Offset,
        end: Offset,
    ) -> Self {
        Self { plan, keys, aborted, mapped_until, end, unfinished: BTreeSet::new() }
    }

    pub(super) fn has_unfinished_transaction(&self, id: ProducerId) -> bool {
        self.unfinished.contains(&id)
    }

    pub(super) fn apply(&mut self, batch: &Batch) -> Result<Option<Kept>, BatchError> {
        if batch.is_control() {
            return self.apply_to_marker(batch);
        }
        let kept = self.apply_to_records(batch)?;
        if kept.batch.record_count() == 0 && !self.must_keep_header(batch) {
            return Ok(None);
        }
        self.unfinished.extend(transactional_producer(batch));
        Ok(Some(kept))
    }

    fn apply_to_marker(&mut self, batch: &Batch) -> Result<Option<Kept>, BatchError> {
        let ends_batches =
            transactional_producer(batch).is_some_and(|id| self.unfinished.remove(&id));
        if ends_batches || self.must_keep_header(batch) {
            return Ok(Some(Kept { batch: batch.clone(), revisit_at: None }));
        }
        if self.has_served_its_time(batch) {
            Ok(None)
        } else {
            self.keep_for_a_time(batch.clone()).map(Some)
        }
    }

    fn apply_to_records(&self, batch: &Batch) -> Result<Kept, BatchError> {
        if self.aborted.contains(batch) {
            return Ok(Kept { batch: batch.emptied(), revisit_at: None });
        }
        // Until a tombstone's key has been mapped, older records of that key may remain.
        let is_mapped = batch.next_offset() <= self.mapped_until;
        let drops_tombstones = is_mapped && self.has_served_its_time(batch);
        let mut has_tombstones = false;
        let batch = batch.retain(self.plan.config.max_decompressed_bytes, |record| {
            let is_tombstone = record.key.is_some() && record.value.is_none();
            let is_dropped = record.offset < self.plan.start_offset
                || (is_tombstone && drops_tombstones)
                || record.key.is_some_and(|key| self.keys.supersedes(key, record.offset));
            has_tombstones |= is_tombstone && !is_dropped;
            !is_dropped
        })?;
        if has_tombstones && is_mapped {
            self.keep_for_a_time(batch)
        } else {
            Ok(Kept { batch, revisit_at: None })
        }
    }

    /// A live producer's state derives from its last batches, and an epoch's start from its first.
    /// And the pass's last batch carries readers over the gap before it, to an end of the log that
    /// they could not otherwise reach.
    fn must_keep_header(&self, batch: &BatchHeader) -> bool {
        batch.next_offset() == self.end || self.plan.defining_batches.contains(&batch.base_offset())
    }

    fn has_served_its_time(&self, batch: &BatchHeader) -> bool {
        batch.next_offset() <= self.plan.removable_until
            && batch.delete_horizon().is_some_and(|horizon| horizon <= self.plan.now_ms)
    }

    /// Starts the time that readers get to see a tombstone or marker, unless it is running.
    fn keep_for_a_time(&self, mut batch: Batch) -> Result<Kept, BatchError> {
        if batch.delete_horizon().is_none() {
            let config = &self.plan.config;
            let horizon = self.plan.now_ms.saturating_add_unsigned(config.delete_retention_ms);
            batch = batch.with_delete_horizon(horizon, config.max_decompressed_bytes)?;
        }
        Ok(Kept { revisit_at: batch.delete_horizon(), batch })
    }
}

fn transactional_producer(batch: &BatchHeader) -> Option<ProducerId> {
    batch.producer().filter(|_| batch.is_transactional()).map(|producer| producer.id)
}
