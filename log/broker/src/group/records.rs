//! The records of `__consumer_offsets`. See [`millstream_cluster::versioned`] before editing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millstream_cluster::PartitionKey;
use millstream_cluster::versioned::{self, FormatError};
use millstream_protocol::{Generation, LeaderEpoch, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use super::consumer::{Assignor, Subscription};
use crate::SessionId;
use crate::coordinator::StoredRecord;

pub(crate) type GroupId = Arc<str>;
/// Keyed by topic id, so that a recreated topic starts without offsets.
pub(crate) type OffsetMap = BTreeMap<PartitionKey, CommittedOffset>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommittedOffset {
    /// As the client gave it. Kafka accepts negative ones too.
    pub offset: i64,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: String,
    pub committed_ms: i64,
    pub expires: bool,
}

/// A member of a classic group. The broker relays its protocol's bytes without reading them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberProfile {
    pub instance_id: Option<String>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session: Option<SessionId>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// Names with their metadata, the preferred one first.
    pub protocols: Vec<(String, Vec<u8>)>,
    pub assignment: Vec<u8>,
}

/// A classic group as of its last finished rebalance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredClassicGroup {
    pub generation: Generation,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: Vec<(String, MemberProfile)>,
    pub stored_ms: i64,
}

pub(crate) type Assignment = BTreeSet<PartitionKey>;

/// A group under the consumer protocol. Its members and their targets have records of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredConsumerGroup {
    /// Counts the changes that call for a new assignment.
    pub epoch: Generation,
    /// The epoch that the targets were made for.
    pub target_epoch: Generation,
    /// The partition counts that the targets were made for.
    pub topics: BTreeMap<TopicId, u32>,
    pub stored_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConsumerMember {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session: Option<SessionId>,
    pub rebalance_timeout_ms: i32,
    pub subscription: Subscription,
    pub assignor: Option<Assignor>,
    pub epoch: Generation,
    pub previous_epoch: Generation,
    /// A static member that has left, and whose partitions wait for its return.
    pub is_away: bool,
    pub assigned: Assignment,
    /// What it has been told to give up. Nobody else gets these until it has.
    pub revoking: Assignment,
}

/// A producer's last transaction to have ended in this partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub serial: u64,
    pub stored_ms: i64,
}

#[derive(Serialize, Deserialize)]
enum Key {
    Offset(GroupId, PartitionKey),
    PendingOffsets(GroupId, ProducerId),
    ClassicGroup(GroupId),
    ConsumerGroup(GroupId),
    ConsumerMember(GroupId, String),
    ConsumerTarget(GroupId, String),
    Ended(ProducerId),
}

/// One change of durable state. `None` removes what the key names.
#[derive(Debug)]
pub(crate) enum GroupRecord {
    Offset(GroupId, PartitionKey, Option<CommittedOffset>),
    /// Offsets that take effect if the producer's open transaction commits.
    PendingOffsets(GroupId, ProducerId, Option<OffsetMap>),
    ClassicGroup(GroupId, Option<StoredClassicGroup>),
    ConsumerGroup(GroupId, Option<StoredConsumerGroup>),
    ConsumerMember(GroupId, String, Option<ConsumerMember>),
    /// The partitions that a member is meant to end up with.
    ConsumerTarget(GroupId, String, Option<Assignment>),
    /// Keeps out what arrives late from that transaction: its offsets, or its marker again.
    Ended(ProducerId, Option<Ended>),
}

impl StoredRecord for GroupRecord {
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let (key, value) = match self {
            Self::Offset(group, partition, offset) => {
                (Key::Offset(group.clone(), *partition), offset.as_ref().map(versioned::encode))
            }
            Self::PendingOffsets(group, producer, offsets) => (
                Key::PendingOffsets(group.clone(), *producer),
                offsets.as_ref().map(versioned::encode),
            ),
            Self::ClassicGroup(group, stored) => {
                (Key::ClassicGroup(group.clone()), stored.as_ref().map(versioned::encode))
            }
            Self::ConsumerGroup(group, stored) => {
                (Key::ConsumerGroup(group.clone()), stored.as_ref().map(versioned::encode))
            }
            Self::ConsumerMember(group, id, member) => (
                Key::ConsumerMember(group.clone(), id.clone()),
                member.as_ref().map(versioned::encode),
            ),
            Self::ConsumerTarget(group, id, target) => (
                Key::ConsumerTarget(group.clone(), id.clone()),
                target.as_ref().map(versioned::encode),
            ),
            Self::Ended(producer, ended) => {
                (Key::Ended(*producer), ended.as_ref().map(versioned::encode))
            }
        };
        (versioned::encode(&key), value)
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, FormatError> {
        Ok(match versioned::decode(key)? {
            Key::Offset(group, partition) => {
                Self::Offset(group, partition, value.map(versioned::decode).transpose()?)
            }
            Key::PendingOffsets(group, producer) => {
                Self::PendingOffsets(group, producer, value.map(versioned::decode).transpose()?)
            }
            Key::ClassicGroup(group) => {
                Self::ClassicGroup(group, value.map(versioned::decode).transpose()?)
            }
            Key::ConsumerGroup(group) => {
                Self::ConsumerGroup(group, value.map(versioned::decode).transpose()?)
            }
            Key::ConsumerMember(group, id) => {
                Self::ConsumerMember(group, id, value.map(versioned::decode).transpose()?)
            }
            Key::ConsumerTarget(group, id) => {
                Self::ConsumerTarget(group, id, value.map(versioned::decode).transpose()?)
            }
            Key::Ended(producer) => {
                Self::Ended(producer, value.map(versioned::decode).transpose()?)
            }
        })
    }
}
