//! Electing leaders, and changing which replicas are in sync.

use millstream_protocol::{ErrorCode, NodeId};
use serde::{Deserialize, Serialize};

use super::{Controller, Decision};
use crate::{MetadataRecord, PartitionKey, PartitionState, Refusal};

/// A leader's request to change the in-sync replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSyncChange {
    /// The epoch of the state that it would change. That also fixes the leader and its epoch.
    pub partition_epoch: u32,
    /// The followers to drop.
    pub leaving: Vec<NodeId>,
    /// The followers to add, each with the node epoch under which it caught up.
    pub joining: Vec<(NodeId, u64)>,
}

impl Controller<'_> {
    /// Grants or refuses a leader's request. Either way the partition epoch rises: until it does,
    /// the leader must reckon with the request being granted late.
    pub fn change_in_sync(
        &self,
        leader: NodeId,
        key: PartitionKey,
        change: &InSyncChange,
    ) -> Vec<MetadataRecord> {
        let is_still_running = |&(id, epoch): &(NodeId, u64)| {
            self.metadata.node(id).is_some_and(|node| node.is_active() && node.epoch == epoch)
        };
        let revised = self.revise(key, |state| {
            if state.partition_epoch != change.partition_epoch || state.leader != Some(leader) {
                return Ok(());
            }
            state.partition_epoch += 1;
            if change.joining.iter().all(is_still_running) {
                let mut in_sync = state.in_sync_replicas.clone();
                in_sync.retain(|id| !change.leaving.contains(id));
                in_sync.extend(change.joining.iter().map(|(id, _)| id));
                state.set_in_sync(|id| in_sync.contains(&id));
            }
            Ok(())
        });
        // The topic may have been deleted.
        revised.unwrap_or_default()
    }

    /// Takes a replica whose log has failed out of sync, and has another lead if one can.
    pub fn fail_replica(
        &self,
        replica: NodeId,
        key: PartitionKey,
        may_have_lost_data: bool,
    ) -> Vec<MetadataRecord> {
        let revised = self.revise(key, |state| {
            // Its log may now be shorter than what the leader, or its own followers, know of it.
            state.leader_epoch.0 += 1;
            match may_have_lost_data {
                true => state.distrust(replica),
                false => state.retain_in_sync(|id| id != replica),
            }
            state.elect(|id| id != replica && self.metadata.is_active(id));
            Ok(())
        });
        revised.unwrap_or_default()
    }

    /// Hands a partition to its first replica.
    pub fn elect_preferred(&self, key: PartitionKey) -> Decision {
        self.revise(key, prefer)
    }

    /// Hands every partition that can be to its first replica, unless that is turned off.
    pub fn restore_preferred_leaders(&self) -> Vec<MetadataRecord> {
        if !self.defaults.get::<bool>("auto.leader.rebalance.enable") {
            return Vec::new();
        }
        let displaced = self.metadata.partitions().filter(|(_, state)| {
            state.leader != Some(state.replicas[0]) && state.reassignment.is_none()
        });
        displaced.filter_map(|(key, _)| self.elect_preferred(key).ok()).flatten().collect()
    }

    /// Has a partition without a leader led by the running replica that `rank` puts highest,
    /// although that may lack committed records.
    pub fn elect_uncleanly<R: Ord>(
        &self,
        key: PartitionKey,
        rank: impl Fn(NodeId) -> R,
    ) -> Decision {
        self.revise(key, |state| {
            if let Some(leader) = state.leader {
                let message = format!("node {leader} leads the partition");
                return Err(Refusal::new(ErrorCode::ELECTION_NOT_NEEDED, message));
            }
            let running = state.replicas.iter().rev().filter(|id| self.metadata.is_active(**id));
            let best = *running.max_by_key(|id| rank(**id)).ok_or_else(|| {
                Refusal::new(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, "no replica is running")
            })?;
            state.elect_uncleanly(best);
            Ok(())
        })
    }
}

fn prefer(state: &mut PartitionState) -> Result<(), Refusal> {
    let preferred = state.replicas[0];
    let (code, problem) = if state.leader == Some(preferred) {
        (ErrorCode::ELECTION_NOT_NEEDED, "leads the partition already")
    } else if !state.in_sync_replicas.contains(&preferred) {
        (ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE, "is not in sync")
    } else {
        state.leader = Some(preferred);
        return Ok(());
    };
    Err(Refusal::new(code, format!("node {preferred} {problem}")))
}
