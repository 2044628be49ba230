//! The transaction coordinator.
//!
//! Enrolments are durable before a partition takes data, the decision before any marker, and the
//! markers before the transaction counts as complete. Where Kafka answers
//! `CONCURRENT_TRANSACTIONS`, a request here waits for the markers, or writes them itself.
//!
//! Each transaction has a serial, and each partition remembers the last one that ended in it. So
//! neither a record nor a marker that arrives late can become part of the next transaction.

mod machine;
mod markers;
mod records;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use futures::future::join_all;
use machine::Blocked;
pub(crate) use machine::{End, Init, Transactions};
use markers::Completions;
pub(crate) use markers::Ending;
use millstream_cluster::PartitionKey;
use millstream_protocol::{ErrorCode, ProducerId};
pub(crate) use records::{Phase, Producer, Transaction};
use serde::{Deserialize, Serialize};

use crate::SessionId;
use crate::catalog::Catalog;
use crate::coordinator::{Coordinator, Effects, MAX_NAME_BYTES};
use crate::group::Groups;
use crate::partition::{Commit, Urgency};
use crate::peer::Request;

/// A request is blocked again only if a rival producer gets in between.
const MAX_ATTEMPTS: usize = 8;

/// A request to make sure that partitions are durably part of a producer's transaction.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub id: String,
    pub producer: Producer,
    pub partitions: Vec<PartitionKey>,
    /// Whether those that are not yet are added, or refused.
    pub may_add: bool,
}

pub(crate) struct TransactionCoordinator {
    pub shards: Coordinator<Transactions>,
    catalog: Arc<Catalog>,
    groups: Arc<Coordinator<Groups>>,
    unused_producer_ids: tokio::sync::Mutex<Range<u64>>,
    completions: Completions,
}

impl TransactionCoordinator {
    pub(crate) fn new(
        shards: Coordinator<Transactions>,
        catalog: Arc<Catalog>,
        groups: Arc<Coordinator<Groups>>,
    ) -> Self {
        let (unused_producer_ids, completions) = Default::default();
        Self { shards, catalog, groups, unused_producer_ids, completions }
    }

    /// An id that no producer has had.
    pub(crate) async fn fresh_producer_id(&self) -> Result<ProducerId, ErrorCode> {
        let mut unused = self.unused_producer_ids.lock().await;
        loop {
            if let Some(id) = unused.next() {
                return Ok(ProducerId(id));
            }
            let block = self.catalog.change(|controller| {
                let (block, record) = controller.allocate_producer_ids();
                Ok((vec![record], block))
            });
            *unused = block.await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        }
    }

    pub(crate) async fn init(&self, id: &str, init: Init) -> Result<Producer, ErrorCode> {
        self.decide(id, |machine, fresh_id, out| machine.init(id, init, fresh_id, out)).await
    }

    /// Carries out an enrolment here, and gives the transaction's serial.
    pub(crate) async fn enrol(&self, enrolment: &Enrolment) -> Result<u64, ErrorCode> {
        let &Enrolment { ref id, producer, ref partitions, may_add } = enrolment;
        check_id(id)?;
        let shard = self.shards.shard_for(id);
        let check = |machine: &mut Transactions, _: &mut _| {
            machine.check_enrolled(id, producer, partitions)
        };
        match shard.start(Urgency::Now, check).await? {
            // Waiting for the whole shard would put other producers' fsyncs before every produce.
            (Ok((serial, through)), commit) => {
                shard.durable(commit.up_to(through)).await.and(Ok(serial))
            }
            (Err(_), _) if may_add => {
                self.decide(id, |machine, _, out| machine.enrol(id, producer, partitions, out))
                    .await
            }
            (Err(code), commit) => {
                shard.durable(commit.clone()).await?;
                self.confirm_leadership(&commit).await.and(Err(code))
            }
        }
    }

    /// As [`enrol`](Self::enrol), on whichever node coordinates the transaction.
    pub(crate) async fn enrol_anywhere(&self, enrolment: Enrolment) -> Result<u64, ErrorCode> {
        let shard = self.shards.shard_for(&enrolment.id);
        if shard.is_led_here() {
            return self.enrol(&enrolment).await;
        }
        let leader = shard.leader().ok_or(ErrorCode::NOT_COORDINATOR)?;
        let answer = self.catalog.call(leader, &Request::Enrol(enrolment)).await;
        answer.unwrap_or(Err(ErrorCode::NOT_COORDINATOR))
    }

    /// Checks that no successor had taken over when the state behind `commit` was read. An answer
    /// that stores something proves that by being committed, and any other must ask.
    async fn confirm_leadership(&self, commit: &Commit) -> Result<(), ErrorCode> {
        self.catalog.sync().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        if commit.is_void() { Err(ErrorCode::NOT_COORDINATOR) } else { Ok(()) }
    }

    pub(crate) async fn end(&self, id: &str, end: End) -> Result<Producer, ErrorCode> {
        let producer =
            self.decide(id, |machine, fresh_id, out| machine.end(id, end, fresh_id, out)).await?;
        // The decision stands whatever happens to the markers: the timer writes missing ones.
        let _ = self.complete(id).await;
        Ok(producer)
    }

    pub(crate) async fn sessions(&self) -> Result<Vec<SessionId>, ErrorCode> {
        self.shards
            .gather(|machine, _| machine.iter().filter_map(|(_, it)| it.session).collect())
            .await
    }

    pub(crate) async fn end_session(&self, session: SessionId) -> Result<(), ErrorCode> {
        let ids = self.shards.gather(|machine, out| machine.end_session(session, out)).await?;
        self.complete_all(&ids).await
    }

    /// Aborts transactions that time out and writes missing markers, until cancelled.
    pub(crate) async fn run_timers(&self) {
        loop {
            self.shards.next_timeout().await;
            let due = self.shards.on_each(Transactions::handle_timeouts).await;
            let ids: Vec<_> = due.into_iter().flatten().flatten().collect();
            if let Err(code) = self.complete_all(&ids).await {
                tracing::warn!(
                    "transaction markers could not be written and will be retried: {code}"
                );
            }
        }
    }

    async fn complete_all(&self, ids: &[Arc<str>]) -> Result<(), ErrorCode> {
        join_all(ids.iter().map(|id| self.complete(id))).await.into_iter().collect()
    }

    /// Runs `handler` until nothing blocks it.
    async fn decide<R>(
        &self,
        id: &str,
        handler: impl Fn(
            &Transactions,
            Option<ProducerId>,
            &mut Effects<Transactions>,
        ) -> Result<R, Blocked>,
    ) -> Result<R, ErrorCode> {
        check_id(id)?;
        let (shard, mut fresh_id) = (self.shards.shard_for(id), None);
        for _ in 0..MAX_ATTEMPTS {
            let attempt = |machine: &mut Transactions, out: &mut Effects<Transactions>| {
                (handler(machine, fresh_id, out), out.records.is_empty())
            };
            let ((outcome, stores_nothing), commit) = shard.start(Urgency::Now, attempt).await?;
            shard.durable(commit.clone()).await?;
            if stores_nothing && matches!(outcome, Ok(_) | Err(Blocked::Refused(_))) {
                self.confirm_leadership(&commit).await?;
            }
            match outcome {
                Ok(result) => return Ok(result),
                Err(Blocked::Refused(code)) => return Err(code),
                Err(Blocked::OnProducerId) => fresh_id = Some(self.fresh_producer_id().await?),
                Err(Blocked::OnMarkers) if self.complete(id).await.is_ok() => {}
                Err(Blocked::OnMarkers) => break,
            }
        }
        Err(ErrorCode::CONCURRENT_TRANSACTIONS)
    }
}

fn check_id(id: &str) -> Result<(), ErrorCode> {
    if (1..=MAX_NAME_BYTES).contains(&id.len()) { Ok(()) } else { Err(ErrorCode::INVALID_REQUEST) }
}
