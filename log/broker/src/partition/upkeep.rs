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

    fn tidy_blocking(&self, keep_going: impl Fn() -> bool) -> Result<bool, Refusal> {
        self.open_blocking()?;
        let _compacting = self.compacting.lock();
        let now_ms = self.host.wall_ms();
        let (plan, same_opening) = self.with_log_at_length(|open| {
            open.log.maintain(open.high_watermark(), now_ms).map_err(refusal)?;
            open.advance_high_watermark();
            let last_stable_offset = open.log.last_stable_offset(open.high_watermark());
            let bounds = CompactionBounds {
                last_stable_offset,
                cleaned_by_all_replicas: last_stable_offset,
            };
            Ok((open.log.plan_compaction(bounds, now_ms), open.high_watermark.subscribe()))
        })?;
        let Some(plan) = plan else { return Ok(true) };
        let outcome = plan.run(&keep_going);
        self.with_log_at_length(|open| {
            if same_opening.has_changed().is_err() {
                return Ok(true);
            }
            let compacted = open.log.finish_compaction(outcome).map_err(refusal)?;
            tracing::debug!(?compacted, "compaction of {} ended", self.name);
            Ok(compacted.is_some() || keep_going())
        })
    }
}
