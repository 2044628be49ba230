//! Why a command was not carried out.

use millstream_protocol::ErrorCode;

/// Kafka's error code for a refused command, with a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
}
