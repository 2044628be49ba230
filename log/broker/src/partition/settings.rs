//! What the metadata says about one partition.

use std::cmp::Ordering;
use std::sync::Arc;

use millstream_cluster::config::TopicConfig;
use millstream_cluster::{PartitionState, Refusal};
use millstream_protocol::{ErrorCode, LeaderEpoch, NodeId};
use millstream_storage::{CleanupPolicy, LogConfig};

use crate::BrokerConfig;
use crate::clock::millis;

/// What this node is to a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Leader,
    /// Also of a partition that has no leader.
    Follower,
    None,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub config: Arc<TopicConfig>,
    pub state: PartitionState,
    pub role: Role,
}

impl Settings {
    pub(crate) fn new(config: Arc<TopicConfig>, state: PartitionState, node: NodeId) -> Self {
        let role = match state.replicas.contains(&node) {
            true if state.leader == Some(node) => Role::Leader,
            true => Role::Follower,
            false => Role::None,
        };
        Self { config, state, role }
    }

    /// Refuses a client that has come to the wrong node, or whose metadata is older or newer than
    /// the broker's.
    pub(crate) fn check_leader(&self, claimed: Option<LeaderEpoch>) -> Result<(), Refusal> {
        let epoch = self.state.leader_epoch;
        let code = match claimed.map(|claimed| claimed.cmp(&epoch)) {
            None | Some(Ordering::Equal) if self.role == Role::Leader => return Ok(()),
            None | Some(Ordering::Equal) => return Err(self.not_leader()),
            Some(Ordering::Less) => ErrorCode::FENCED_LEADER_EPOCH,
            Some(Ordering::Greater) => ErrorCode::UNKNOWN_LEADER_EPOCH,
        };
        Err(Refusal::new(code, format!("the leader epoch is {epoch}")))
    }

    pub(super) fn not_leader(&self) -> Refusal {
        let message = match self.state.leader {
            Some(leader) => format!("node {leader} leads the partition"),
            None => "the partition has no leader; see `millstream cluster status`".into(),
        };
        Refusal::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, message)
    }

    pub(super) fn log_config(&self, broker: &BrokerConfig, is_internal: bool) -> LogConfig {
        let topic = &self.config;
        LogConfig {
            segment_bytes: topic.segment_bytes,
            segment_ms: topic.segment_ms,
            cleanup_policy: match (topic.compact, topic.delete) {
                (true, true) => CleanupPolicy::CompactAndDelete,
                (true, false) => CleanupPolicy::Compact,
                (false, _) => CleanupPolicy::Delete,
            },
            // An empty policy keeps everything.
            retention_ms: topic.retention_ms.filter(|_| topic.delete),
            retention_bytes: topic.retention_bytes.filter(|_| topic.delete),
            delete_retention_ms: topic.delete_retention_ms,
            min_compaction_lag_ms: topic.min_compaction_lag_ms,
            max_compaction_lag_ms: topic.max_compaction_lag_ms,
            min_cleanable_dirty_ratio: topic.min_cleanable_dirty_ratio,
            producer_expiry_ms: millis(broker.producer_id_expiration) as u64,
            max_producers: broker.max_producers_per_partition,
            max_key_map_bytes: broker.max_key_map_bytes,
            may_use_reserved_space: is_internal,
            ..LogConfig::default()
        }
    }
}
