//! Nodes that come, fail, leave and vote.

use std::collections::BTreeSet;

use millstream_protocol::{ErrorCode, NodeId, ProducerId};
use serde::{Deserialize, Serialize};

use super::{Controller, Decision};
use crate::config::{ConfigLayers, ConfigMap};
use crate::{
    ConfigScope, MetadataRecord, Node, NodeProfile, NodeStatus, Refusal, RunId, node_list,
};

/// The most nodes in a cluster, since each keeps connections to all the others.
const MAX_NODES: usize = 256;
/// How many leader epochs a lost quorum may have begun without its survivor knowing.
const UNSEEN_EPOCHS: u32 = 1000;
const UNSEEN_PRODUCER_IDS: u64 = 1_000_000_000;

/// A node's request to be part of the cluster, made once by each of its processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// Its id.
    pub id: NodeId,
    /// What it says of itself.
    pub profile: NodeProfile,
    /// Its latest process to have shut down with everything synced.
    pub last_clean_run: Option<RunId>,
    /// The voters that it was started with.
    pub voters: BTreeSet<NodeId>,
    /// The configs that it was started with.
    pub startup: ConfigMap,
}

impl Controller<'_> {
    /// Registers a node under a higher epoch, fenced until it has the metadata. A repeat of the
    /// same registration changes nothing.
    pub fn register(&self, registration: &Registration) -> Decision {
        let Registration { id, profile, last_clean_run, voters, startup } = registration.clone();
        let earlier = self.metadata.node(id).map(|node| &node.profile);
        if earlier.is_some_and(|earlier| earlier.run == profile.run) {
            return Ok(Vec::new());
        }
        if earlier.is_none() && self.metadata.nodes().len() >= MAX_NODES {
            let message = format!("the cluster has {MAX_NODES} nodes, which is the limit");
            return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        }
        let is_new_disk = earlier.is_none_or(|earlier| earlier.disk != profile.disk);
        let has_crashed = earlier.is_some_and(|it| it.run.is_some() && it.run != last_clean_run);
        let mut records = self.check_voters(id, voters)?;
        let epoch = self.metadata.version() + 1;
        records.push(MetadataRecord::Node(Node { id, epoch, status: NodeStatus::Fenced, profile }));
        Ok(self.revise_all(records, |configs, state| {
            if !state.replicas.contains(&id) {
                return;
            }
            let node = self.metadata.configs(ConfigScope::Node(id));
            let configs = ConfigLayers { node, startup: Some(&startup), ..configs };
            let is_alone = state.copies() == 1 && state.complete_replicas().all(|it| it == id);
            if is_new_disk || has_crashed && !is_alone && !configs.get::<bool>("fsync.enable") {
                state.distrust(id);
            }
        }))
    }

    /// What a node records when it starts alone, in place of registering: usually nothing.
    ///
    /// Where records are not fsynced it begins a new leader epoch, so that readers can tell when
    /// offsets that they have seen were lost and assigned again.
    pub fn resume_alone(&self, id: NodeId, profile: NodeProfile) -> Vec<MetadataRecord> {
        let is_same =
            self.metadata.node(id).is_some_and(|it| it.is_active() && it.profile == profile);
        let epoch = self.metadata.version() + 1;
        let node = MetadataRecord::Node(Node { id, epoch, status: NodeStatus::Active, profile });
        self.revise_all(Vec::from_iter((!is_same).then_some(node)), |configs, state| {
            state.leader_epoch.0 += u32::from(!configs.get::<bool>("fsync.enable"));
        })
    }

    /// A sole voter may bring a longer list, which is how a single node becomes a cluster.
    fn check_voters(&self, id: NodeId, listed: BTreeSet<NodeId>) -> Decision {
        let voters = self.metadata.voters();
        if self.metadata.has_had_voters(&listed) {
            Ok(Vec::new())
        } else if voters == [id].into() && listed.contains(&id) {
            Ok(vec![MetadataRecord::Voters(listed)])
        } else {
            Err(Refusal::other_voters(id, &listed, &voters))
        }
    }

    /// Changes a node's status, moving or restoring the leadership of its partitions.
    pub fn set_status(&self, id: NodeId, status: NodeStatus) -> Vec<MetadataRecord> {
        let Some(node) = self.metadata.node(id).filter(|node| node.status != status) else {
            return Vec::new();
        };
        self.revise_all(vec![MetadataRecord::Node(Node { status, ..node.clone() })], |_, _| {})
    }

    /// Forgets a node that is down, does not vote and holds nothing.
    pub fn remove_node(&self, id: NodeId) -> Decision {
        let node = self.node(id)?;
        let held = self.metadata.partitions().filter(|(_, it)| it.replicas.contains(&id)).count();
        let problem = if held > 0 {
            format!("holds {held} replicas; drain it first")
        } else if self.metadata.voters().contains(&id) {
            "is a voter; remove it from the voters first".into()
        } else if node.is_active() {
            "is running; stop it first".into()
        } else {
            return Ok(vec![MetadataRecord::RemoveNode(id)]);
        };
        Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("node {id} {problem}")))
    }

    /// Has a running node vote.
    pub fn add_voter(&self, id: NodeId) -> Decision {
        let mut voters = self.metadata.voters();
        if !voters.insert(id) {
            let message = format!("node {id} is a voter already");
            return Err(Refusal::new(ErrorCode::DUPLICATE_VOTER, message));
        }
        if !self.node(id)?.is_active() {
            let message = format!("node {id} is not running; start it first");
            return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
        }
        Ok(vec![MetadataRecord::Voters(voters)])
    }

    /// Has a node vote no more, if most of the other voters are running.
    pub fn remove_voter(&self, id: NodeId) -> Decision {
        let mut voters = self.metadata.voters();
        if !voters.remove(&id) {
            let message = format!("node {id} is not a voter; {} are", node_list(&voters));
            return Err(Refusal::new(ErrorCode::VOTER_NOT_FOUND, message));
        }
        let running = voters.iter().filter(|id| self.metadata.is_active(**id)).count();
        if running * 2 <= voters.len() {
            let message = format!(
                "without node {id}, {running} of {} voters would be running, which is no \
                 majority; add or start a voter first",
                voters.len()
            );
            return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
        }
        Ok(vec![MetadataRecord::Voters(voters)])
    }

    /// What must follow when `survivor` begins a quorum anew from its own, perhaps stale, metadata:
    /// no epoch or producer id that the lost quorum gave out may be given out again.
    pub fn outlive_quorum(&self, survivor: NodeId) -> Vec<MetadataRecord> {
        let fenced = |node: &Node| Node { status: NodeStatus::Fenced, ..node.clone() };
        let mut records: Vec<_> =
            self.metadata.nodes().map(fenced).map(MetadataRecord::Node).collect();
        let next_producer_id = self.metadata.next_producer_id().0 + UNSEEN_PRODUCER_IDS;
        records.push(MetadataRecord::NextProducerId(ProducerId(next_producer_id)));
        let mut voters = self.metadata.voters();
        records.extend(voters.insert(survivor).then_some(MetadataRecord::Voters(voters)));
        self.revise_all(records, |_, state| {
            state.leader_epoch.0 += UNSEEN_EPOCHS;
            state.partition_epoch += UNSEEN_EPOCHS;
            // The others go first, so that the survivor is the last to have been in sync.
            if state.in_sync_replicas.contains(&survivor) {
                state.retain_in_sync(|id| id == survivor);
            }
        })
    }

    fn node(&self, id: NodeId) -> Result<&Node, Refusal> {
        self.metadata.node(id).ok_or_else(|| {
            let message = format!("node {id} is not in the cluster");
            Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message)
        })
    }
}
