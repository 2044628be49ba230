//! Kafka's rules for topic names.

use millstream_protocol::{ErrorCode, topic_names};

use crate::Refusal;

/// What Kafka's tools call the metadata log. It is no topic.
pub const METADATA_TOPIC: &str = "__cluster_metadata";
/// Where the group coordinator keeps groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Where the transaction coordinator keeps transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether only the broker may write to, resize, reconfigure or delete this topic.
pub fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC || name == TRANSACTIONS_TOPIC
}

/// Refuses a name that Kafka would refuse. A legal name is also a safe file name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    topic_names::check_topic_name(name)
        .map_err(|it| Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, it))
}

/// Whether two names differ only in `.` against `_`, which metric names cannot tell apart.
pub(crate) fn names_collide(a: &str, b: &str) -> bool {
    let unify = |byte| if byte == b'.' { b'_' } else { byte };
    a.len() == b.len() && a.bytes().map(unify).eq(b.bytes().map(unify))
}
