//! The small records of a control topic: what instances report, and what tools ask of them.

use std::fmt;

use millstream_core::Origin;
use millstream_log::Timestamp;
use millstream_protocol::{PartitionId, TopicPartition};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Notice;

/// One section over one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Task {
    /// The section's place in the manifest.
    pub section: usize,
    /// The partition of each of its inputs.
    pub partition: u32,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.section, self.partition)
    }
}

/// Where a record is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordAt {
    /// Its topic.
    pub topic: String,
    /// Its partition.
    pub partition: u32,
    /// Its offset.
    pub offset: u64,
}

impl RecordAt {
    #[doc(hidden)]
    pub fn topic_partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, PartitionId(self.partition))
    }
}

impl From<&Origin> for RecordAt {
    fn from(origin: &Origin) -> Self {
        Self {
            topic: origin.topic().into(),
            partition: origin.partition(),
            offset: origin.offset(),
        }
    }
}

impl fmt::Display for RecordAt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {} offset {}", self.topic, self.partition, self.offset)
    }
}

/// What an instance is doing, beyond what its group knows. Named by the instance's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// What it advertises.
    pub address: Option<String>,
    /// Why it is given nothing to do.
    pub waiting: Option<String>,
    /// Its tasks that have yet to start.
    pub restoring: Vec<Restoring>,
    /// The tasks of others whose state it follows.
    pub standbys: Vec<Standby>,
    /// Its tasks that cannot go on for now.
    pub stalls: Vec<Stall>,
}

impl Notice for Status {
    const KIND: &str = "instance";
}

/// A task that is reading its changelogs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restoring {
    /// Which.
    pub task: Task,
    /// The offsets it has read.
    pub done: u64,
    /// The offsets it had to read when it began.
    pub total: u64,
}

/// A copy of a task's state that is kept up to date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standby {
    /// Whose.
    pub task: Task,
    /// The changelog offsets that it lacks.
    pub lag: u64,
    /// Whether the task will move here once the copy has caught up.
    pub is_warming_up: bool,
}

/// A task that is waiting for something outside the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    /// Which.
    pub task: Task,
    /// Why, in words.
    pub cause: String,
    /// The record that it cannot get past, if that is known.
    pub record: Option<RecordAt>,
}

/// The error that last stopped an instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// When.
    pub time: Timestamp,
    /// Which instance.
    pub instance: Uuid,
    /// The error's text.
    pub message: String,
    /// The record that caused it.
    pub record: Option<RecordAt>,
    /// Whether a run has ended well since.
    pub is_over: bool,
}

impl Notice for Failure {
    const KIND: &str = "failure";
}

/// An input record to pass over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    /// Which.
    pub record: RecordAt,
}

impl Skip {
    /// What follows the kind in its key.
    pub fn name(&self) -> String {
        let RecordAt { topic, partition, offset } = &self.record;
        format!("{topic}/{partition}/{offset}")
    }
}

impl Notice for Skip {
    const KIND: &str = "skip";
}

/// Asks running instances to begin no commit for a while. Named by the savepoint being taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    /// Counted from when an instance sees it, so that it needs no common clock.
    pub lease_ms: u64,
}

impl Notice for Pause {
    const KIND: &str = "pause";
}

/// A change to the app's topics and offsets that has begun. No task starts while there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// The arguments of `millstream` that carry it out.
    pub command: String,
}

impl Notice for Operation {
    const KIND: &str = "operation";
}

/// Changes with each operation, which voids whatever an instance knew before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Random.
    pub id: Uuid,
}

impl Notice for Epoch {
    const KIND: &str = "epoch";
}
