//! Retention, producer expiry and compaction of one partition.

use std::sync::Arc;

use millstream_cluster::Refusal;
use millstream_storage::CompactionBounds;
use tokio_util::sync::CancellationToken;

use super::{Partition, refusal};

impl Partition {
    /// Does the upkeep that is due. Returns false if compaction had to be given up because steady
    /// time reached `deadline`. Dropping the future gives it up too.
    pub(crate) async fn tidy(self: &Arc<Self>, deadline: i64) -> Result<bool, Refusal> {
        let (partition, abandoned) = (self.clone(), CancellationToken::new());
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let clock = self.host.config.clock;
        let keep_going = move || !abandoned.is_cancelled() && clock.now().steady_ms < deadline;
        let tidied = self.host.blocking(move || partition.tidy_blocking(keep_going)).await;
        // This is what frees the space, so it runs even if the disk was too full for the rest.
        let flushed = self.flush().await;
        tidied.and_then(|finished| flushed.map(|()| finished))
    }

    /// Applies retention alone, unless a compaction is under way here.
    pub(crate) async fn apply_retention(self: &Arc<Self>) -> Result<(), Refusal> {
        let partition = self.clone();
        let applied = self.host.blocking(move || {
            partition.open_blocking()?;
            let Some(_no_compaction) = partition.compacting.try_lock() else { return Ok(()) };
            partition.maintain().map(drop)
        });
        let applied = applied.await;
        applied.and(self.flush().await)
    }

    /// Applies retention and producer expiry, and gives how far compaction may go.
    fn maintain(&self) -> Result<CompactionBounds, Refusal> {
        self.with_log_at_length(|open| {
            open.log.maintain(open.high_watermark(), self.host.wall_ms()).map_err(refusal)?;
            let last_stable_offset = open.log.last_stable_offset(open.high_watermark());
            let cleaned_by_all_replicas = open.compacted_by_all().unwrap_or(last_stable_offset);
            Ok(CompactionBounds { last_stable_offset, cleaned_by_all_replicas })
        })
    }

    fn tidy_blocking(
        &self,
        keep_going: impl Fn() -> bool + Clone + Send + 'static,
    ) -> Result<bool, Refusal> {
        self.open_blocking()?;
        let _compacting = self.compacting.lock();
        let bounds = self.maintain()?;
        // A pass takes only as many keys as its map holds. The bounds stay, so the passes end.
        loop {
            let (plan, compacted_before, same_opening) = self.with_log_at_length(|open| {
                let plan = open.log.plan_compaction(bounds, self.host.wall_ms());
                Ok((plan, open.log.compacted_until(), open.syncing.subscribe()))
            })?;
            let Some(plan) = plan else { return Ok(true) };
            let goes_on = keep_going.clone();
            let outcome = self.host.compacting(&self.name.topic, || plan.run(goes_on));
            let ending = self.with_log_at_length(|open| {
                if same_opening.has_changed().is_err() {
                    return Ok(Some(true));
                }
                let compacted = open.log.finish_compaction(outcome).map_err(refusal)?;
                tracing::debug!(?compacted, "compaction of {} ended", self.name);
                let has_advanced = open.log.compacted_until() > compacted_before;
                Ok((!has_advanced).then(|| compacted.is_some() || keep_going()))
            })?;
            if let Some(is_finished) = ending {
                return Ok(is_finished);
            }
        }
    }
}
