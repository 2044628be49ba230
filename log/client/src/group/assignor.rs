//! Sharing partitions out, which the group's leader does for everyone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use millstream_protocol::TopicPartition;

use crate::Result;

/// How many partitions each subscribed topic has. Topics that do not exist are left out.
pub type PartitionCounts = BTreeMap<Arc<str>, u32>;

/// Decides which member gets which partitions.
///
/// It names the goal. A partition that must move is first revoked from its owner, and reaches its
/// new one in a second rebalance, for which the assignor runs again.
pub trait Assignor: Send + 'static {
    /// The name under which all members of the group know it.
    fn name(&self) -> &str;

    /// What this member tells the leader's assignor. Called before each join.
    fn user_data(&mut self) -> Option<Bytes> {
        None
    }

    /// Gives one share for each of `members`, in their order. An error stops this member.
    fn assign(&mut self, members: &[Subscription], topics: &PartitionCounts) -> Result<Vec<Share>>;
}

/// What an assignor knows of a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscription {
    /// The id that the coordinator gave it.
    pub member_id: String,
    /// Its own id, if it is static.
    pub instance_id: Option<String>,
    /// The topics it wants.
    pub topics: BTreeSet<Arc<str>>,
    /// The partitions it owns now. No two members own the same one.
    pub owned: BTreeSet<TopicPartition>,
    /// What its own assignor sent.
    pub user_data: Option<Bytes>,
}

/// What an assignor gives a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// Its partitions.
    pub partitions: BTreeSet<TopicPartition>,
    /// Arrives as [`Assignment::user_data`](crate::Assignment::user_data).
    pub user_data: Option<Bytes>,
}

impl Share {
    /// A share of `partitions`.
    pub fn new(partitions: impl IntoIterator<Item = TopicPartition>) -> Self {
        Self { partitions: partitions.into_iter().collect(), user_data: None }
    }

    /// Sends `user_data` along.
    pub fn with_user_data(self, user_data: Bytes) -> Self {
        Self { user_data: Some(user_data), ..self }
    }
}
