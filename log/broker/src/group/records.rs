//! The records of `__consumer_offsets`. See [`millstream_cluster::versioned`] before editing.

use std::collections::BTreeMap;
use std::sync::Arc;

use millstream_cluster::PartitionKey;
use millstream_cluster::versioned::{self, FormatError};
use millstream_protocol::{Generation, LeaderEpoch, ProducerId};
use serde::{Deserialize, Serialize};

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

#[derive(Serialize, Deserialize)]
enum Key {
    Offset(GroupId, PartitionKey),
    PendingOffsets(GroupId, ProducerId),
    ClassicGroup(GroupId),
}

/// One change of durable state. `None` removes what the key names.
#[derive(Debug)]
pub(crate) enum GroupRecord {
    Offset(GroupId, PartitionKey, Option<CommittedOffset>),
    /// Offsets that take effect if the producer's open transaction commits.
    PendingOffsets(GroupId, ProducerId, Option<OffsetMap>),
    ClassicGroup(GroupId, Option<StoredClassicGroup>),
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
        })
    }
}
