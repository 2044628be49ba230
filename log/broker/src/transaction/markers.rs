//! Carries a decided transaction to its partitions.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures::future::join_all;
use millstream_cluster::{OFFSETS_TOPIC, PartitionKey};
use millstream_protocol::ErrorCode;
use millstream_protocol::batch::{Marker, Outcome};
use parking_lot::Mutex;

use super::{Phase, Producer, TransactionCoordinator, Transactions};
use crate::partition::Urgency;

type Turn = tokio::sync::Mutex<()>;

/// Lets one task at a time complete each transactional id. A second one's late marker could end
/// the producer's next transaction.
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

        let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
        let marker = Marker { outcome, coordinator_epoch: shard.leader_epoch().0 as i32 };
        let writes =
            transaction.partitions.iter().map(|key| self.write_marker(*key, producer, marker));
        for written in join_all(writes).await {
            match written {
                // A deleted topic needs no marker. A later epoch can only have reached a partition
                // after this marker did.
                Ok(())
                | Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::INVALID_PRODUCER_EPOCH) => {
                }
                Err(code) => return Err(code),
            }
        }
        // Losing this record only repeats the markers, so it rides on the next fsync.
        shard.start(Urgency::Later, |machine, out| machine.complete(id, out)).await.map(drop)
    }

    /// Durably ends the producer's transaction in one partition.
    pub(crate) async fn write_marker(
        &self,
        key: PartitionKey,
        producer: Producer,
        marker: Marker,
    ) -> Result<(), ErrorCode> {
        let partition = self.catalog.view().partition_by_key(key).cloned();
        let partition = partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        match self.groups.shard(key.partition) {
            Some(shard) if &*partition.name.topic == OFFSETS_TOPIC => {
                let commit = marker.outcome == Outcome::Commit;
                shard.run(|groups, out| groups.end_transaction(producer.id, commit, out)).await
            }
            _ => partition
                .write_marker(producer.id, producer.epoch, marker)
                .await
                .map_err(|it| it.code),
        }
    }
}
