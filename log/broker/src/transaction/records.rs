//! The records of `__transaction_state`. See [`millstream_cluster::versioned`] before editing.

use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_cluster::PartitionKey;
use millstream_cluster::versioned::{self, FormatError};
use millstream_protocol::{ProducerEpoch, ProducerId};
use serde::{Deserialize, Serialize};

use crate::SessionId;
use crate::coordinator::StoredRecord;

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Producer {
    /// `None` for the wire's way of naming no producer.
    pub(crate) fn from_wire(id: i64, epoch: i16) -> Option<Self> {
        let (id, epoch) = (id.try_into().ok()?, epoch.try_into().ok()?);
        Some(Self { id: ProducerId(id), epoch: ProducerEpoch(epoch) })
    }

    pub(crate) fn to_wire(self) -> (i64, i16) {
        (self.id.0 as i64, self.epoch.0 as i16)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Empty,
    Ongoing,
    /// The outcome is final, and markers in the name of `marker` may still be missing.
    Decided {
        commit: bool,
        marker: Producer,
    },
    Complete {
        commit: bool,
    },
}

impl Phase {
    pub(crate) const KAFKA_NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareAbort",
        "PrepareCommit",
        "CompleteAbort",
        "CompleteCommit",
        "PrepareEpochFence",
        "Dead",
    ];

    pub(crate) fn kafka_name(self) -> &'static str {
        Self::KAFKA_NAMES[match self {
            Self::Empty => 0,
            Self::Ongoing => 1,
            Self::Decided { commit, .. } => 2 + usize::from(commit),
            Self::Complete { commit } => 4 + usize::from(commit),
        }]
    }
}

/// Everything known about one transactional id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transaction {
    pub producer: Producer,
    /// The incarnation before the last bump, if it may still ask for the result of that bump.
    pub previous: Option<Producer>,
    pub session: Option<SessionId>,
    pub timeout_ms: i32,
    pub phase: Phase,
    /// That of the last transaction to have begun. Each has a higher one.
    pub serial: u64,
    /// A group's offsets are enrolled as its partition of `__consumer_offsets`.
    pub partitions: BTreeSet<PartitionKey>,
    pub started_ms: Option<i64>,
    pub updated_ms: i64,
}

#[derive(Serialize, Deserialize)]
enum Key {
    Transaction(Arc<str>),
}

/// Replaces what is known about a transactional id, or forgets it.
#[derive(Debug)]
pub(crate) struct TransactionRecord {
    pub id: Arc<str>,
    pub transaction: Option<Transaction>,
}

impl StoredRecord for TransactionRecord {
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let key = Key::Transaction(self.id.clone());
        (versioned::encode(&key), self.transaction.as_ref().map(versioned::encode))
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, FormatError> {
        let Key::Transaction(id) = versioned::decode(key)?;
        Ok(Self { id, transaction: value.map(versioned::decode).transpose()? })
    }
}
