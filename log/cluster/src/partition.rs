//! Where a partition lives, and the rules by which its leader and in-sync replicas change.
//!
//! Every in-sync or eligible replica holds all that is committed, and only those are elected
//! unless an operator says otherwise.

use millstream_protocol::{LeaderEpoch, NodeId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

/// One partition of one incarnation of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionKey {
    /// The topic's id.
    pub topic: TopicId,
    /// The partition's number.
    pub partition: PartitionId,
}

/// Where a partition lives and who leads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The nodes that hold a copy, the preferred leader first.
    pub replicas: Vec<NodeId>,
    /// The replicas that a record must reach to be committed.
    pub in_sync_replicas: Vec<NodeId>,
    /// Replicas that left while too few were in sync for anything more to be committed.
    pub eligible_replicas: Vec<NodeId>,
    /// How many must be in sync for anything to be committed. It is here, and not left to each
    /// node's configs, because the eligible replicas are complete only if all agree on it.
    pub min_in_sync: u32,
    /// The replica that takes writes, if any.
    pub leader: Option<NodeId>,
    /// Counts the changes of leader, and other changes that void what a leader knows.
    pub leader_epoch: LeaderEpoch,
    /// Counts every change of this state.
    pub partition_epoch: u32,
    /// The move under way. Until it ends, the replicas are those of both its sides.
    pub reassignment: Option<Box<Reassignment>>,
}

/// A move of a partition from one set of nodes to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    /// The replicas before it.
    pub original: Vec<NodeId>,
    /// The replicas after it.
    pub target: Vec<NodeId>,
}

impl Reassignment {
    /// The replicas that it adds.
    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.target.iter().copied().filter(|id| !self.original.contains(id))
    }

    /// The replicas that it removes.
    pub fn removing(&self) -> impl Iterator<Item = NodeId> {
        self.original.iter().copied().filter(|id| !self.target.contains(id))
    }
}

/// What a topic's configs and the nodes' statuses allow.
pub(crate) struct Rules<'a> {
    /// `None` for the default.
    pub min_in_sync: Option<usize>,
    pub allows_unclean_election: bool,
    pub is_active: &'a dyn Fn(NodeId) -> bool,
}

/// A third copy lets every commit have two and still survives the loss of one.
pub(crate) fn default_min_in_sync(copies: usize) -> usize {
    if copies >= 3 { 2 } else { 1 }
}

impl Rules<'_> {
    fn min_in_sync(&self, copies: usize) -> u32 {
        self.min_in_sync.unwrap_or(default_min_in_sync(copies)).min(copies) as u32
    }
}

impl PartitionState {
    /// An empty partition, of which every replica is therefore complete.
    pub(crate) fn new(replicas: Vec<NodeId>, rules: &Rules<'_>) -> Self {
        let mut state = Self {
            in_sync_replicas: replicas.clone(),
            eligible_replicas: Vec::new(),
            min_in_sync: rules.min_in_sync(replicas.len()),
            leader: None,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            reassignment: None,
            replicas,
        };
        state.settle(rules);
        state
    }

    /// The replication factor. During a move it is the lower of those before and after.
    pub fn copies(&self) -> usize {
        let moving = self.reassignment.as_ref();
        moving.map_or(self.replicas.len(), |it| it.original.len().min(it.target.len()))
    }

    /// The replicas that it has once any move has ended.
    pub fn target_replicas(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    /// Whether too few replicas are in sync for anything to be committed.
    pub fn is_below_minimum(&self) -> bool {
        self.in_sync_replicas.len() < self.min_in_sync as usize
    }

    /// The replicas that are known to hold everything committed.
    pub fn complete_replicas(&self) -> impl Iterator<Item = NodeId> {
        self.in_sync_replicas.iter().chain(&self.eligible_replicas).copied()
    }

    pub(crate) fn set_in_sync(&mut self, is_in_sync: impl Fn(NodeId) -> bool) {
        let complete: Vec<_> = self.complete_replicas().collect();
        let (in_sync, others) = self.replicas.iter().partition(|id| is_in_sync(**id));
        (self.in_sync_replicas, self.eligible_replicas) = (in_sync, others);
        let is_frozen = self.is_below_minimum();
        self.eligible_replicas.retain(|id| is_frozen && complete.contains(id));
        self.leader.take_if(|leader| !self.in_sync_replicas.contains(leader));
    }

    pub(crate) fn retain_in_sync(&mut self, keep: impl Fn(NodeId) -> bool) {
        let before = self.in_sync_replicas.clone();
        self.set_in_sync(|id| before.contains(&id) && keep(id));
    }

    /// Takes out a replica that may have lost data, even if it was the last.
    pub(crate) fn distrust(&mut self, replica: NodeId) {
        self.retain_in_sync(|id| id != replica);
        self.eligible_replicas.retain(|id| *id != replica);
    }

    /// Makes a replica the leader that may lack committed records.
    pub(crate) fn elect_uncleanly(&mut self, replica: NodeId) {
        (self.in_sync_replicas, self.eligible_replicas) = (vec![replica], Vec::new());
        self.leader = Some(replica);
    }

    /// Elects the first complete replica that `may_lead`, if there is no leader.
    pub(crate) fn elect(&mut self, may_lead: impl Fn(NodeId) -> bool) {
        if self.leader.is_some() {
            return;
        }
        let elected = self.complete_replicas().find(|id| may_lead(*id));
        if let Some(elected) = elected {
            let before = self.in_sync_replicas.clone();
            self.set_in_sync(|id| id == elected || before.contains(&id));
            self.leader = Some(elected);
        }
    }

    /// Begins a move, or redirects the one under way. Moving to where it began calls it off.
    pub(crate) fn reassign(&mut self, target: Vec<NodeId>) {
        let original = self.reassignment.take().map_or(self.replicas.clone(), |it| it.original);
        let moving = Reassignment { original, target };
        self.replicas = moving.target.iter().copied().chain(moving.removing()).collect();
        self.reassignment = (moving.original != moving.target).then(|| Box::new(moving));
        self.retain_in_sync(|_| true);
    }

    /// Draws the consequences of any change: drops fenced replicas, elects, and ends a move.
    pub(crate) fn settle(&mut self, rules: &Rules<'_>) {
        self.min_in_sync = rules.min_in_sync(self.copies());
        self.retain_in_sync(rules.is_active);
        self.elect(rules.is_active);
        if self.leader.is_none()
            && rules.allows_unclean_election
            && let Some(&replica) = self.replicas.iter().find(|id| (rules.is_active)(**id))
        {
            self.elect_uncleanly(replica);
        }
        let is_in_sync = |id: &NodeId| self.in_sync_replicas.contains(id);
        let arrived = self.reassignment.take_if(|moving| {
            let in_sync = moving.target.iter().filter(|id| is_in_sync(id)).count();
            moving.adding().all(|id| is_in_sync(&id))
                && in_sync >= rules.min_in_sync(moving.target.len()) as usize
        });
        if let Some(arrived) = arrived {
            self.replicas = arrived.target;
            self.settle(rules);
        }
    }

    /// `next` under the epochs that follow this state's, if it differs.
    pub(crate) fn followed_by(&self, mut next: Self) -> Option<Self> {
        if next == *self {
            return None;
        }
        // A removed replica deletes its log, so what the leader knows of it must not outlive it.
        let has_lost_replica = self.replicas.iter().any(|id| !next.replicas.contains(id));
        if next.leader != self.leader || has_lost_replica {
            next.leader_epoch = next.leader_epoch.max(LeaderEpoch(self.leader_epoch.0 + 1));
        }
        next.partition_epoch = next.partition_epoch.max(self.partition_epoch + 1);
        Some(next)
    }
}
