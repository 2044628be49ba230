//! What is known of an app from the log.

use std::fmt;

use millstream_log::Timestamp;
use serde::Serialize;

/// An app as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AppDescription {
    /// Its name.
    pub name: String,
    /// Whether it runs.
    pub state: AppState,
    /// The offsets that its tasks have yet to commit, repartition topics included.
    pub lag: u64,
    /// The members of its group.
    pub instances: Vec<InstanceDescription>,
    /// Its tasks, by section and partition.
    pub tasks: Vec<TaskDescription>,
    /// Its savepoints, oldest first.
    pub savepoints: Vec<SavepointDescription>,
    /// The records that it has been told to skip, and has yet to reach.
    pub skips: Vec<String>,
    /// What last stopped one of its instances.
    pub last_failure: Option<FailureDescription>,
    /// The arguments of the `millstream` command that is under way or was interrupted.
    pub operation: Option<String>,
    /// Its topology as a Mermaid flowchart.
    pub mermaid: String,
}

/// Whether an app runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AppState {
    /// Its group has instances. One that was killed counts until its session times out.
    Running,
    /// It runs, but a task cannot go on for now.
    Stalled,
    /// It has no instance.
    Stopped,
    /// It has no instance, and no run has ended well since one failed.
    Failed,
    /// A rewind, reset or deletion has yet to finish, so it cannot start.
    Blocked,
}

impl fmt::Display for AppState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Stalled => "stalled",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
        })
    }
}

/// A running instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InstanceDescription {
    /// The id in its state directory.
    pub id: String,
    /// What it advertises.
    pub address: Option<String>,
    /// Where it connects from.
    pub host: String,
    /// Why it is given nothing to do.
    pub waiting: Option<String>,
}

/// One section over one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskDescription {
    /// The section's number.
    pub section: usize,
    /// The partition of each of its inputs.
    pub partition: u32,
    /// The id of the instance that has it.
    pub owner: Option<String>,
    /// Where it stands in each input.
    pub inputs: Vec<InputDescription>,
    /// The names of its state.
    pub stores: Vec<String>,
    /// The other copies of its state.
    pub standbys: Vec<StandbyDescription>,
    /// How far it has come, while it restores its state.
    pub restoring: Option<RestoreDescription>,
    /// Why it cannot go on for now.
    pub stall: Option<String>,
}

/// A task's way through its changelogs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RestoreDescription {
    /// The offsets that it has read.
    pub done: u64,
    /// The offsets that it lacked when it began.
    pub total: u64,
}

/// What a task has committed in one input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InputDescription {
    /// The topic.
    pub topic: String,
    /// The next offset to process.
    pub offset: Option<u64>,
    /// Where the partition ends, unless it is offline or deleted.
    pub end_offset: Option<u64>,
    /// The offsets between the two that have not been deleted.
    pub lag: Option<u64>,
    /// How far event time has come. After a drain it is the highest time there is.
    pub watermark: Option<Timestamp>,
}

/// A copy of a task's state on an instance that does not run the task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StandbyDescription {
    /// The instance's id.
    pub instance: String,
    /// The changelog offsets that it lacks.
    pub lag: u64,
    /// Whether the task moves there once the copy has caught up.
    pub is_warming_up: bool,
}

/// A savepoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SavepointDescription {
    /// Its name.
    pub name: String,
    /// The moment that it holds, or when it was begun if it is unfinished.
    pub time: Timestamp,
    /// How many records were copied into it. `None` if it is unfinished, and so of no use.
    pub records: Option<u64>,
}

/// An error that stopped an instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FailureDescription {
    /// When.
    pub time: Timestamp,
    /// The instance's id.
    pub instance: String,
    /// Its text, which names the record if one caused it.
    pub message: String,
    /// Whether a run has ended well since.
    pub is_over: bool,
}
