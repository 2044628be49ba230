//! Runs a coordinator's state machines on the partitions of a compacted internal topic.

mod machine;
mod shard;

use std::sync::Arc;

use futures::future::OptionFuture;
pub(crate) use machine::{Effects, MAX_NAME_BYTES, Machine, StoredRecord, Ticket};
use millstream_protocol::{ErrorCode, PartitionId};
pub(crate) use shard::Shard;
use tokio::sync::Notify;

use crate::Clock;
use crate::catalog::Catalog;
use crate::partition::Partition;

/// How soon a partition that failed to load is tried again when no request asks for it.
const RELOAD_DELAY_MS: i64 = 5000;
/// How soon one is tried again whose records were not yet all committed.
const COMMIT_CHECK_DELAY_MS: i64 = 100;

/// One [`Shard`] for each partition of an internal topic.
pub(crate) struct Coordinator<M: Machine> {
    catalog: Arc<Catalog>,
    shards: Vec<Shard<M>>,
    deadline_moved: Arc<Notify>,
    clock: Clock,
}

impl<M: Machine> Coordinator<M> {
    pub(crate) fn new(
        catalog: &Arc<Catalog>,
        topic: &str,
        config: M::Config,
        clock: Clock,
    ) -> Self {
        let deadline_moved = Arc::new(Notify::new());
        let shard =
            |log: &Arc<Partition>| Shard::new(log.clone(), config, clock, deadline_moved.clone());
        let shards = catalog.view().partitions_of(topic).iter().map(shard).collect();
        Self { catalog: catalog.clone(), shards, deadline_moved, clock }
    }

    /// The shard of a group or transactional id, chosen as Kafka does. This is part of the format.
    pub(crate) fn shard_for(&self, id: &str) -> &Shard<M> {
        let hash = id
            .encode_utf16()
            .fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        &self.shards[(hash as i32).checked_abs().unwrap_or(0) as usize % self.shards.len()]
    }

    pub(crate) fn shard(&self, partition: PartitionId) -> Option<&Shard<M>> {
        self.shards.get(partition.0 as usize)
    }

    /// Runs `handler` on every shard that this node leads, and waits until the results are durable.
    /// One shard's failure does not keep it from the others.
    pub(crate) async fn on_each<R>(
        &self,
        handler: impl Fn(&mut M, &mut Effects<M>) -> R,
    ) -> Vec<Result<R, ErrorCode>> {
        let mut running = Vec::new();
        for shard in self.shards.iter().filter(|shard| shard.is_led_here()) {
            running.push(shard.run(&handler));
        }
        futures::future::join_all(running).await
    }

    /// Gathers what `handler` finds in every shard.
    pub(crate) async fn gather<T>(
        &self,
        handler: impl Fn(&mut M, &mut Effects<M>) -> Vec<T>,
    ) -> Result<Vec<T>, ErrorCode> {
        let found: Result<Vec<_>, _> = self.on_each(handler).await.into_iter().collect();
        Ok(found?.into_iter().flatten().collect())
    }

    /// Stores the tombstones that `expire` asks for, a bounded batch at a time.
    pub(crate) async fn expire(&self, expire: impl Fn(&M, &mut Effects<M>)) {
        const MAX_RECORDS_PER_BATCH: usize = 10_000;
        let round = |machine: &mut M, out: &mut Effects<M>| {
            expire(machine, out);
            out.records.truncate(MAX_RECORDS_PER_BATCH);
            out.records.len() == MAX_RECORDS_PER_BATCH
        };
        while self.on_each(round).await.contains(&Ok(true)) {}
    }

    /// Loads the shards as this node comes to lead them, and waits until something in one of them
    /// may have timed out.
    pub(crate) async fn next_timeout(&self) {
        let mut views = self.catalog.subscribe();
        loop {
            let deadlines =
                futures::future::join_all(self.shards.iter().map(Shard::next_deadline)).await;
            let now_ms = self.clock.steady_ms();
            let timeout = deadlines.iter().filter_map(|deadline| deadline.ok().flatten()).min();
            let retry = deadlines.iter().filter_map(|deadline| match deadline.err()? {
                ErrorCode::NOT_COORDINATOR => None,
                ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => Some(now_ms + COMMIT_CHECK_DELAY_MS),
                _ => Some(now_ms + RELOAD_DELAY_MS),
            });
            if timeout.is_some_and(|at| at <= now_ms) {
                return;
            }
            let wake_at = retry.chain(timeout).min().map(|at| self.clock.instant_at(at));
            tokio::select! {
                biased;
                () = self.deadline_moved.notified() => {}
                _ = views.changed() => {}
                Some(()) = OptionFuture::from(wake_at.map(tokio::time::sleep_until)) => {}
            }
        }
    }
}
