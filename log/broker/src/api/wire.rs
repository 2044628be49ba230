//! Conversions between the wire's conventions and the broker's types.

use std::collections::HashSet;
use std::hash::Hash;
use std::time::Duration;

use millstream_cluster::Refusal;
use millstream_protocol::{ErrorCode, IsolationLevel, LeaderEpoch, NodeId};

use crate::clock::duration;
use crate::transaction::Producer;

pub(super) fn code_of<T>(result: Result<T, ErrorCode>) -> ErrorCode {
    result.err().unwrap_or(ErrorCode::NONE)
}

pub(super) fn code_and_message<T>(result: Result<T, Refusal>) -> (ErrorCode, Option<String>) {
    result.err().map_or((ErrorCode::NONE, None), |refusal| (refusal.code, Some(refusal.message)))
}

pub(super) fn leader_epoch(epoch: i32) -> Option<LeaderEpoch> {
    epoch.try_into().ok().map(LeaderEpoch)
}

pub(super) fn epoch_or_unknown(epoch: Option<LeaderEpoch>) -> i32 {
    epoch.map_or(-1, |epoch| epoch.0 as i32)
}

/// A shorter one than a second would fail requests that are merely waiting for one fsync.
pub(super) fn timeout(ms: i32) -> Duration {
    duration(ms).max(Duration::from_secs(1))
}

pub(super) fn isolation(level: i8) -> IsolationLevel {
    if level == 0 { IsolationLevel::ReadUncommitted } else { IsolationLevel::ReadCommitted }
}

pub(super) fn node_ids(ids: &[i32]) -> Result<Vec<NodeId>, Refusal> {
    let negative =
        |_| Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, "a broker id is negative");
    ids.iter().map(|&id| id.try_into().map(NodeId).map_err(negative)).collect()
}

pub(super) fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<i32> {
    nodes.into_iter().map(|node| node.0 as i32).collect()
}

pub(super) fn producer(id: i64, epoch: i16) -> Result<Producer, ErrorCode> {
    Producer::from_wire(id, epoch).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
}

/// `PRODUCER_FENCED` for those who know it, and its older name for the rest.
pub(super) fn fencing(code: ErrorCode, knows_fenced: bool) -> ErrorCode {
    match code {
        ErrorCode::PRODUCER_FENCED if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        code => code,
    }
}

/// A write outside the transaction need not be fatal to a producer that knows how to be told so.
pub(super) fn abortable(code: ErrorCode, knows_abortable: bool) -> ErrorCode {
    match code {
        ErrorCode::INVALID_TXN_STATE if knows_abortable => ErrorCode::TRANSACTION_ABORTABLE,
        code => code,
    }
}

pub(super) fn group_id(id: &str) -> Result<&str, ErrorCode> {
    if id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(id) }
}

/// The keys that a request names more than once.
pub(super) struct Repeats<K>(HashSet<K>);

impl<K: Hash + Eq> Repeats<K> {
    pub(super) fn among(keys: impl IntoIterator<Item = K>) -> Self {
        let mut seen = HashSet::new();
        Self(keys.into_iter().filter_map(|key| seen.replace(key)).collect())
    }

    pub(super) fn check(&self, key: &K) -> Result<(), Refusal> {
        if self.0.contains(key) {
            return Err(Refusal::new(
                ErrorCode::INVALID_REQUEST,
                "the request names it more than once",
            ));
        }
        Ok(())
    }
}

/// Drops repeats, each of which would cost a whole answer for a few bytes of request.
pub(super) fn distinct<T, K: Hash + Eq>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}
