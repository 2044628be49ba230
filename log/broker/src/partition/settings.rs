//! What the metadata says about one partition.

use std::cmp::Ordering;

use millstream_cluster::Refusal;
use millstream_cluster::config::TopicConfig;
use millstream_protocol::{ErrorCode, LeaderEpoch};
use millstream_storage::{CleanupPolicy, LogConfig};

use crate::BrokerConfig;
use crate::clock::millis;

/// Partitions of a topic share one while their epochs agree.
#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub config: TopicConfig,
    pub leader_epoch: LeaderEpoch,
}

impl Settings {
    /// Refuses a client whose metadata is older or newer than the broker's.
    pub(crate) fn check_leader_epoch(&self, claimed: Option<LeaderEpoch>) -> Result<(), Refusal> {
        let code = match claimed.map(|claimed| claimed.cmp(&self.leader_epoch)) {
            None | Some(Ordering::Equal) => return Ok(()),
            Some(Ordering::Less) => ErrorCode::FENCED_LEADER_EPOCH,
            Some(Ordering::Greater) => ErrorCode::UNKNOWN_LEADER_EPOCH,
        };
        Err(Refusal::new(code, format!("the leader epoch is {}", self.leader_epoch)))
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
