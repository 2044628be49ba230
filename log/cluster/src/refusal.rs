//! Why a command was not carried out.

use std::collections::BTreeSet;

use millstream_protocol::{ErrorCode, NodeId};
use serde::{Deserialize, Serialize};

use crate::node_list;

/// Kafka's error code for a refused command, with a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What a Kafka client acts on.
    pub code: ErrorCode,
    /// What a person reads.
    pub message: String,
}

impl Refusal {
    /// Pairs a code with its explanation.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The refusal for a topic name that the cluster does not know.
    pub fn unknown_topic(name: &str) -> Self {
        Self::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("topic {name} does not exist"))
    }

    /// The refusal of a node that was started with other voters than the cluster's.
    pub fn other_voters(
        node: NodeId,
        listed: &BTreeSet<NodeId>,
        voters: &BTreeSet<NodeId>,
    ) -> Self {
        let message = format!(
            "node {node} was given a different voter list ({}) from the cluster's ({}); start \
             every node with the same peers, and change voters with `millstream cluster voters`",
            node_list(listed),
            node_list(voters)
        );
        Self::new(ErrorCode::INCONSISTENT_VOTER_SET, message)
    }
}
