//! Offsets, epochs and ids, each its own type so that they cannot be swapped.
//!
//! None of them holds a wire sentinel: `-1` decodes to `None`.

use std::fmt;
use std::ops::{Add, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! integer_ids {
    ($($(#[$doc:meta])* $name:ident($integer:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $integer);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

integer_ids! {
    /// A record's position in its partition.
    Offset(u64);
    /// A partition's number within its topic.
    PartitionId(u32);
    /// A broker's id.
    NodeId(u32);
    /// Counts the changes of a partition's leader.
    LeaderEpoch(u32);
    /// Identifies an idempotent or transactional producer. Never reused.
    ProducerId(u64);
    /// Counts the incarnations of a producer id; a higher one fences the lower.
    ProducerEpoch(u16);
    /// Counts a consumer group's rebalances.
    Generation(u32);
}

impl Add<u64> for Offset {
    type Output = Offset;

    fn add(self, records: u64) -> Offset {
        Offset(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = u64;

    fn sub(self, earlier: Offset) -> u64 {
        self.0 - earlier.0
    }
}

/// Identifies one incarnation of a topic: a recreated topic gets a fresh id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TopicId(pub uuid::Uuid);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One partition of one topic. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's number.
    pub partition: PartitionId,
}

impl TopicPartition {
    /// Names partition `partition` of `topic`.
    pub fn new(topic: impl AsRef<str>, partition: PartitionId) -> Self {
        Self { topic: topic.as_ref().into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.partition)
    }
}

/// Which records of transactions a reader sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IsolationLevel {
    /// Everything below the high watermark, aborted records included.
    #[default]
    ReadUncommitted,
    /// Committed records below the last stable offset.
    ReadCommitted,
}
