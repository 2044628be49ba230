//! What connectors and their tasks are doing.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use millstream_log::Timestamp;
use millstream_log::host::millis;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Board, Entry, Target};
use crate::Kind;

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// A task whose status is older than this has lost its worker.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// The state of a connector or a task, with Kafka Connect's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum State {
    /// No worker runs it.
    #[default]
    Unassigned,
    /// It is at work, or done.
    Running,
    /// It has been paused.
    Paused,
    /// It has failed. A worker of a group tries again, after up to a minute.
    Failed,
    /// It has met an outage, and tries again within 10 seconds.
    Restarting,
    /// The connector has been stopped, and has no tasks.
    Stopped,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A connector and its tasks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConnectorStatus {
    /// Its name.
    pub name: String,
    /// Whether it is a source or a sink.
    pub kind: Kind,
    /// Its type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The group of workers that runs it, unless it is run from a file.
    pub group: Option<String>,
    /// Its own state, apart from the failures of its tasks.
    pub state: State,
    /// Its tasks, by number.
    pub tasks: Vec<TaskStatus>,
}

/// What a task last reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its number.
    pub id: u32,
    /// Its state.
    pub state: State,
    /// The worker that runs it, or ran it last.
    pub worker_id: String,
    /// Why it has failed, what it is waiting for, or what it remarks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The records that it has moved since that worker took it.
    pub records: u64,
    /// The dead letters that it has made since then.
    pub dead_letters: u64,
    /// The offsets that it has yet to read, if it knows.
    pub lag: Option<u64>,
    /// What else its connector measures, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<String, u64>,
}

/// The record under `status/<connector>/<task>`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) revision: Uuid,
    pub(crate) time: Timestamp,
    /// Whether its worker has let it go.
    pub(crate) is_last: bool,
    pub(crate) status: TaskStatus,
}

impl Heartbeat {
    pub(crate) fn key(connector: &str, task: u32) -> String {
        format!("status/{connector}/{task}")
    }

    pub(crate) fn read(board: &Board, connector: &str, task: u32) -> Option<Self> {
        board.get(&Self::key(connector, task)).ok().flatten()
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.is_last
            && Timestamp::now().as_millis() - self.time.as_millis() < millis(HEARTBEAT_TIMEOUT)
    }
}

pub(crate) fn status_of(board: &Board, entry: &Entry) -> ConnectorStatus {
    let task = |id| match Heartbeat::read(board, &entry.config.name, id) {
        Some(it)
            if it.revision == entry.revision
                && (it.is_live() || it.status.state == State::Failed) =>
        {
            it.status
        }
        Some(Heartbeat { status, .. }) => {
            TaskStatus { state: State::Unassigned, trace: None, ..status }
        }
        None => TaskStatus { id, ..TaskStatus::default() },
    };
    let tasks = Vec::from_iter((0..entry.running_tasks()).map(task));
    let state = match entry.target {
        Target::Stopped => State::Stopped,
        Target::Paused => State::Paused,
        Target::Running if entry.group.is_none() && !entry.is_live(board) => State::Stopped,
        Target::Running if tasks.iter().all(|it| it.state == State::Unassigned) => {
            State::Unassigned
        }
        Target::Running => State::Running,
    };
    let crate::Config { name, kind, type_name, .. } = entry.config.clone();
    ConnectorStatus { name, kind, type_name, group: entry.group.clone(), state, tasks }
}
