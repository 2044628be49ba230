//! Retention, compaction and expiry.
//!
//! An embedded log's owners may each live for milliseconds. So the schedule is kept on disk: each
//! owner carries on where the last one stopped, and gives it a little time before shutting down.

use std::convert::Infallible;
use std::sync::Arc;

use millstream_cluster::{OFFSETS_TOPIC, PartitionKey, TRANSACTIONS_TOPIC, versioned};
use millstream_storage::{Disk, read_file};
use serde::{Deserialize, Serialize};

use crate::clock::{duration, millis};
use crate::node::Node;
use crate::partition::{Partition, Role};
use crate::transaction::Transactions;

const SCHEDULE_FILE: &str = "maintenance";
/// How often a round notes how far it has come.
const PROGRESS_INTERVAL_MS: i64 = 50;
/// A compaction that is cut short has to start over, so each shutdown that cuts one short doubles
/// the next one's budget. After this many the partition is left to a longer-lived owner.
const MAX_BUDGET_DOUBLINGS: u8 = 7;

/// Only a hint: without a readable one, a round is due.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Schedule {
    last_round_ended_ms: i64,
    /// The last partition that the unfinished round has done.
    done_through: Option<PartitionKey>,
    /// How many shutdowns have cut short the compaction of the partition after that one.
    attempts: u8,
}

/// Keeps the log tidy, until cancelled.
pub(crate) async fn run(node: &Node) {
    let rounds = async {
        let mut schedule = Schedule::load(node).await;
        loop {
            tokio::time::sleep(duration(schedule.ms_until_due(node))).await;
            tokio::select! {
                biased;
                () = schedule.run_round(node, i64::MAX) => {}
                never = apply_retention_regularly(node) => match never {},
            }
        }
    };
    // A coordinator's start-up time depends on these, so they do not wait for a round.
    let internal_topics = async {
        loop {
            node.internal_segment_closed.notified().await;
            tidy_internal_topics(node).await;
        }
    };
    tokio::join!(rounds, internal_topics);
}

/// Runs beside a round, so that one long compaction cannot let other partitions fill the disk.
async fn apply_retention_regularly(node: &Node) -> Infallible {
    loop {
        tokio::time::sleep(node.config.maintenance_interval).await;
        for partition in node.catalog.view().replicas() {
            if let Err(refusal) = partition.apply_retention().await {
                tracing::warn!("retention of {} failed: {refusal}", partition.name);
            }
        }
    }
}

pub(crate) async fn before_shutdown(node: &Node) {
    let budget_ms = millis(node.config.shutdown_maintenance_budget);
    if budget_ms == 0 {
        return;
    }
    tidy_internal_topics(node).await;
    let mut schedule = Schedule::load(node).await;
    if schedule.ms_until_due(node) == 0 {
        let budget_ms = budget_ms.saturating_mul(1 << schedule.attempts.min(MAX_BUDGET_DOUBLINGS));
        let deadline = node.config.clock.now().steady_ms.saturating_add(budget_ms);
        schedule.run_round(node, deadline).await;
    }
}

async fn tidy_internal_topics(node: &Node) {
    let view = node.catalog.view();
    for topic in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        for partition in
            view.partitions_of(topic).iter().filter(|it| it.settings().role != Role::None)
        {
            tidy(partition, i64::MAX).await;
        }
    }
}

/// Returns whether the partition needs nothing more in this round.
async fn tidy(partition: &Arc<Partition>, deadline: i64) -> bool {
    partition.tidy(deadline).await.unwrap_or_else(|refusal| {
        tracing::warn!("maintenance of {} failed: {refusal}", partition.name);
        true
    })
}

impl Schedule {
    async fn load(node: &Node) -> Self {
        let host = node.host.clone();
        let read =
            node.blocking(move || read_file(&*host.disk, &host.dir.join(SCHEDULE_FILE))).await;
        read.ok().flatten().and_then(|bytes| versioned::decode(&bytes).ok()).unwrap_or_default()
    }

    async fn save(self, node: &Node) {
        let host = node.host.clone();
        let saved = node.blocking(move || {
            let path = host.dir.join(SCHEDULE_FILE);
            host.disk.create(&path)?;
            host.disk.write_hint(&path, 0, &versioned::encode(&self))
        });
        if let Err(error) = saved.await {
            tracing::debug!("cannot save the maintenance schedule: {error}");
        }
    }

    fn ms_until_due(&self, node: &Node) -> i64 {
        let interval_ms = millis(node.config.maintenance_interval).max(1);
        let elapsed_ms = node.wall_ms().saturating_sub(self.last_round_ended_ms);
        let is_due = self.done_through.is_some() || !(0..interval_ms).contains(&elapsed_ms);
        if is_due { 0 } else { interval_ms - elapsed_ms }
    }

    /// Carries the round on until it ends or steady time reaches `deadline`, making some progress
    /// in either case.
    async fn run_round(&mut self, node: &Node, deadline: i64) {
        let view = node.catalog.view();
        let steady_ms = || node.config.clock.now().steady_ms;
        let (resume_after, mut saved_at) = (self.done_through, steady_ms());
        for partition in view.replicas().filter(|partition| Some(partition.key) > resume_after) {
            if tidy(partition, deadline).await || self.attempts >= MAX_BUDGET_DOUBLINGS {
                (self.done_through, self.attempts) = (Some(partition.key), 0);
            } else {
                self.attempts += 1;
            }
            let now = steady_ms();
            if now >= deadline {
                return self.save(node).await;
            }
            if now >= saved_at + PROGRESS_INTERVAL_MS {
                saved_at = now;
                self.save(node).await;
            }
        }
        node.catalog.sweep().await;
        // After the broker has left its cluster, it leads nothing.
        if node.is_alone() || !node.tasks.is_stopped() && node.catalog.sync().await.is_ok() {
            // The view is taken with the shard held, so it has every topic that an offset names.
            node.groups
                .expire(|groups, out| groups.expire_offsets(&node.catalog.view().metadata, out))
                .await;
            node.transactions.shards.expire(Transactions::expire_ids).await;
        }
        *self = Self { last_round_ended_ms: node.wall_ms(), ..Self::default() };
        self.save(node).await;
    }
}
