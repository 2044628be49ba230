//! Carries a decided transaction to its partitions.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use millstream_cluster::{OFFSETS_TOPIC, PartitionKey};
use millstream_protocol::batch::{Marker, Outcome};
use millstream_protocol::{ErrorCode, NodeId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Phase, Producer, TransactionCoordinator, Transactions};
use crate::partition::Urgency;
use crate::peer::Request;

/// How long one attempt follows partitions from leader to leader. The timer makes the next.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(20);
const MOVED: ErrorCode = ErrorCode::NOT_LEADER_OR_FOLLOWER;

/// The end of one transaction, as its partitions are told.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub producer: Producer,
    pub commit: bool,
    pub coordinator_epoch: i32,
    /// `None` from an administrator, who ends whatever is open.
    pub serial: Option<u64>,
}

type Turn = tokio::sync::Mutex<()>;

/// Lets one task at a time complete each transactional id.
#[derive(Default)]
pub(super) struct Completions(Mutex<HashMap<Box<str>, Weak<Turn>>>);

impl Completions {
    fn turn(&self, id: &str) -> Arc<Turn> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(id.into(), Arc::downgrade(&turn));
            turn
        })
    }
}

impl TransactionCoordinator {
    /// Writes the markers of `id` if its transaction is decided, and notes that it is complete.
    pub(super) async fn complete(&self, id: &str) -> Result<(), ErrorCode> {
        let _turn = self.completions.turn(id).lock_owned().await;
        let shard = self.shards.shard_for(id);
        let read = |machine: &mut Transactions, _: &mut _| machine.decision(id);
        let (Some((transaction, through)), stored) = shard.start(Urgency::Now, read).await? else {
            return Ok(());
        };
        let Phase::Decided { commit, marker: producer } = transaction.phase else { return Ok(()) };
        shard.durable(stored.up_to(through)).await?;

        let coordinator_epoch = shard.leader_epoch().0 as i32;
        let ending =
            Ending { producer, commit, coordinator_epoch, serial: Some(transaction.serial) };
        let (mut missing, deadline) =
            (Vec::from_iter(transaction.partitions), Instant::now() + PATIENCE);
        loop {
            missing = self.write_markers(ending, missing).await?;
            if missing.is_empty() {
                break;
            }
            if Instant::now() >= deadline {
                return Err(MOVED);
            }
            sleep(RETRY_DELAY).await;
        }
        // Losing this record only repeats the markers, so it rides on the next fsync.
        let note =
            |machine: &mut Transactions, out: &mut _| machine.complete(id, transaction.serial, out);
        shard.start(Urgency::Later, note).await.map(drop)
    }

    /// Has each partition's leader write the marker. Gives those whose leader was not found.
    async fn write_markers(
        &self,
        ending: Ending,
        keys: Vec<PartitionKey>,
    ) -> Result<Vec<PartitionKey>, ErrorCode> {
        let mut view = self.catalog.view();
        // A deleted topic needs no marker, but one that this node has yet to hear of does.
        if keys.iter().any(|key| view.metadata.partition(*key).is_none()) {
            view = self.catalog.sync().await.map_err(|refusal| refusal.code)?;
        }
        let mut by_leader = BTreeMap::<Option<NodeId>, Vec<_>>::new();
        for key in keys {
            if let Some(state) = view.metadata.partition(key) {
                by_leader.entry(state.leader).or_default().push(key);
            }
        }
        let own = self.catalog.control.host.config.node_id;
        let writes = by_leader.into_iter().map(async |(leader, keys)| {
            let codes = match leader {
                Some(leader) if leader == own => Some(self.write_markers_here(ending, &keys).await),
                Some(leader) => {
                    self.catalog.call(leader, &Request::WriteMarkers(ending, keys.clone())).await
                }
                None => None,
            };
            let codes: Vec<ErrorCode> = codes.unwrap_or_default();
            keys.into_iter().zip(codes.into_iter().chain(std::iter::repeat(MOVED)))
        });
        let mut missing = Vec::new();
        for (key, code) in join_all(writes).await.into_iter().flatten() {
            match code {
                // A later epoch can only have reached a partition after this marker did.
                ErrorCode::NONE | ErrorCode::INVALID_PRODUCER_EPOCH => {}
                MOVED
                | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::NOT_COORDINATOR
                | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => missing.push(key),
                code => return Err(code),
            }
        }
        Ok(missing)
    }

    pub(crate) async fn write_markers_here(
        &self,
        ending: Ending,
        keys: &[PartitionKey],
    ) -> Vec<ErrorCode> {
        let written = join_all(keys.iter().map(|key| self.write_marker(*key, ending))).await;
        written.into_iter().map(|written| written.err().unwrap_or(ErrorCode::NONE)).collect()
    }

    /// Durably ends a transaction in one partition that this node leads.
    pub(crate) async fn write_marker(
        &self,
        key: PartitionKey,
        ending: Ending,
    ) -> Result<(), ErrorCode> {
        let Ending { producer, commit, coordinator_epoch, serial } = ending;
        let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
        let marker = Marker { outcome, coordinator_epoch, serial };
        let partition = self.catalog.view().partition_by_key(key).cloned();
        let partition = partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        match self.groups.shard(key.partition) {
            Some(shard) if &*partition.name.topic == OFFSETS_TOPIC => {
                shard.run(|groups, out| groups.end_transaction(producer.id, marker, out)).await
            }
            _ => partition
                .write_marker(producer.id, producer.epoch, marker)
                .await
                .map_err(|it| it.code),
        }
    }
}
