//! Working on connectors through the log, wherever they run.

mod board;
mod offsets;
pub(crate) mod positions;
pub(crate) mod sink_offsets;
mod status;

use std::fmt;

pub(crate) use board::{Board, TOPIC as BOARD_TOPIC};
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
pub use offsets::StoredOffset;
pub(crate) use positions::SUFFIX as POSITIONS_SUFFIX;
use serde::{Deserialize, Serialize};
pub use status::{ConnectorStatus, State, TaskStatus};
pub(crate) use status::{HEARTBEAT_INTERVAL, Heartbeat};
use uuid::Uuid;

use crate::config::secrets;
use crate::prepared::{Prepared, Role};
use crate::{Config, invalid, task};

const MAX_CONNECTORS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Target {
    #[default]
    Running,
    Paused,
    Stopped,
}

/// The record under `connector/<name>`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Masked, if it is run from a file.
    pub(crate) config: Config,
    pub(crate) group: Option<String>,
    pub(crate) target: Target,
    /// New with each change, which restarts the tasks.
    pub(crate) revision: Uuid,
    pub(crate) tasks: u32,
    /// Every number of tasks that it has had.
    pub(crate) task_counts: Vec<u32>,
    /// The patterns that a sink reads.
    pub(crate) topics: Vec<String>,
    /// The log that has its positions, if not this one.
    pub(crate) destination: Option<crate::OtherLog>,
}

impl Entry {
    pub(crate) fn running_tasks(&self) -> u32 {
        if self.target == Target::Stopped { 0 } else { self.tasks }
    }

    /// A status that this version cannot read may be that of a task which is running.
    fn is_live(&self, board: &Board) -> bool {
        let beat = |task| board.get::<Heartbeat>(&Heartbeat::key(&self.config.name, task));
        (0..self.tasks).any(|task| beat(task).map_or(true, |it| it.is_some_and(|it| it.is_live())))
    }
}

/// Inspects and controls the connectors of a log. It needs neither their code nor their workers.
#[derive(Clone)]
pub struct Connectors {
    pub(crate) log: Log,
    pub(crate) board: Board,
}

impl Connectors {
    /// Those of `log`. It fails with [`ErrorKind::NotFound`] if no worker has ever run there.
    pub async fn open(log: &Log) -> Result<Self, Error> {
        match millstream_log::topics::find(log.client(), BOARD_TOPIC).await? {
            Some(_) => Self::create(log).await,
            None => Err(Error::new(ErrorKind::NotFound, "no connector has run on this log")),
        }
    }

    pub(crate) async fn create(log: &Log) -> Result<Self, Error> {
        Ok(Self { log: log.clone(), board: Board::open(log.client()).await? })
    }

    /// Every connector, by name.
    pub async fn list(&self) -> Result<Vec<ConnectorStatus>, Error> {
        self.board.catch_up().await?;
        self.board.check_readable()?;
        Ok(self.board.connectors().iter().map(|entry| self.status_of(entry)).collect())
    }

    /// One connector.
    pub async fn status(&self, name: &str) -> Result<ConnectorStatus, Error> {
        Ok(self.status_of(&self.entry(name).await?))
    }

    pub(crate) fn status_of(&self, entry: &Entry) -> ConnectorStatus {
        status::status_of(&self.board, entry)
    }

    pub(crate) async fn entry(&self, name: &str) -> Result<Entry, Error> {
        self.board.catch_up().await?;
        let missing =
            || Error::new(ErrorKind::NotFound, format!("there is no connector {name:.120}"));
        self.board.connector(name)?.ok_or_else(missing)
    }

    /// Restarts one task, or all of them, at once.
    pub async fn restart(&self, name: &str, task: Option<u32>) -> Result<(), Error> {
        let entry = self.entry(name).await?;
        if let Some(task) = task.filter(|&task| task >= entry.running_tasks()) {
            return Err(Error::new(ErrorKind::NotFound, format!("{name} has no task {task}")));
        } else if entry.group.is_none() && !entry.is_live(&self.board) {
            return Err(invalid(format!(
                "{name} is not running; start it with `millstream connect run`"
            )));
        }
        for task in task.map_or(0..entry.running_tasks(), |task| task..task + 1) {
            self.board.post(&format!("restart/{name}/{task}"), &Uuid::new_v4()).await?;
        }
        Ok(())
    }

    /// Has its tasks commit and wait.
    pub async fn pause(&self, name: &str) -> Result<(), Error> {
        self.aim(name, Target::Paused).await
    }

    /// Takes its tasks away, and keeps its config. Its offsets can then be changed.
    pub async fn stop(&self, name: &str) -> Result<(), Error> {
        self.aim(name, Target::Stopped).await
    }

    /// Undoes a pause or a stop.
    pub async fn resume(&self, name: &str) -> Result<(), Error> {
        self.aim(name, Target::Running).await
    }

    async fn aim(&self, name: &str, target: Target) -> Result<(), Error> {
        let entry = self.entry(name).await?;
        if entry.group.is_none() {
            return Err(invalid(format!("{name} is run from a file; stop or start its process")));
        } else if entry.target != target {
            self.store(&Entry { target, revision: Uuid::new_v4(), ..entry }).await?;
        }
        Ok(())
    }

    async fn store(&self, entry: &Entry) -> Result<(), Error> {
        self.board.post(&format!("connector/{}", entry.config.name), entry).await
    }

    /// Forgets its config and status. Its offsets stay, for the next connector of that name.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let entry = self.entry(name).await?;
        self.board.remove(&format!("connector/{name}")).await?;
        task::fence(self.log_of(&entry).await?.client(), name, entry.task_counts).await?;
        for kind in ["status", "restart", "topic"] {
            self.remove_all(&format!("{kind}/{name}/")).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_all(&self, prefix: &str) -> Result<(), Error> {
        for rest in self.board.names(prefix) {
            self.board.remove(&format!("{prefix}{rest}")).await?;
        }
        Ok(())
    }

    async fn log_of(&self, entry: &Entry) -> Result<Log, Error> {
        match &entry.destination {
            Some(other) => other.open(false).await,
            None => Ok(self.log.clone()),
        }
    }

    /// Makes `connector` the one of its name, for `group` or else for this process.
    pub(crate) async fn put(
        &self,
        connector: &Prepared,
        group: Option<&str>,
        target: Option<Target>,
    ) -> Result<Entry, Error> {
        self.board.catch_up().await?;
        let (mut config, earlier) =
            (connector.config.clone(), self.board.connector(&connector.config.name)?);
        let taken = |by: String| {
            Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("the name {} is taken by {by}", connector.config.name),
            ))
        };
        match &earlier {
            Some(Entry { group: Some(other), .. }) if group != Some(other) => {
                return taken(format!("a connector of the workers in group {other}"));
            }
            Some(it) if it.group.is_none() && group.is_some() && it.is_live(&self.board) => {
                return taken("a connector that is running from a file".into());
            }
            None if self.board.names("connector/").len() >= MAX_CONNECTORS => {
                return Err(Error::new(
                    ErrorKind::LimitExceeded,
                    "a log has up to 10,000 connectors",
                ));
            }
            _ => {}
        }
        if group.is_none() {
            config.values = secrets::masked(&config.values);
        }
        let target = target.or(earlier.as_ref().map(|it| it.target)).unwrap_or_default();
        let mut task_counts = earlier.map(|it| it.task_counts).unwrap_or_default();
        task_counts.extend(Some(connector.tasks).filter(|count| !task_counts.contains(count)));
        let destination = match &connector.role {
            Role::Source(source) => source.destination(),
            Role::Sink(_) => None,
        };
        let (group, topics) = (group.map(Into::into), connector.common.topics.clone());
        let (revision, tasks) = (Uuid::new_v4(), connector.tasks);
        let entry =
            Entry { config, group, target, revision, tasks, task_counts, topics, destination };
        self.store(&entry).await.map(|()| entry)
    }
}

impl fmt::Debug for Connectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connectors").finish_non_exhaustive()
    }
}
