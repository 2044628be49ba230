//! The handle through which programs and the command line work on an app.

use futures::{StreamExt, TryStreamExt, stream};
use millstream_client::Client;
use millstream_core::{Error, ErrorKind, Origin};
use millstream_log::Log;
use millstream_log::host::{self};

use crate::board::{self, Board};
use crate::format::Manifest;
use crate::operations::{delete, describe, reset, rewind, save, skip};
use crate::{AppDescription, Replay, Reset, Rewind, SavepointDescription, check_name, topics};

const MAX_DESCRIBED_AT_ONCE: usize = 8;

/// Inspects, saves and replays an app by its name. It works through the log alone, so it needs
/// neither the app's code nor its machines.
///
/// Dropping any of its futures is as safe as a crash. A rewind, reset or deletion that was
/// interrupted keeps the app from starting until it has been run again.
#[derive(Clone, Debug)]
pub struct AppControl {
    pub(crate) log: Log,
    pub(crate) name: String,
}

impl AppControl {
    /// The app called `name` in `log`. Calls fail with [`ErrorKind::NotFound`] if it never ran.
    pub fn new(log: &Log, name: &str) -> Self {
        Self { log: log.clone(), name: name.into() }
    }

    /// Every app that has run on `log`, by name.
    pub async fn list(log: &Log) -> Result<Vec<AppDescription>, Error> {
        let topics = host::client(log).list_topics().await?;
        let names = topics.iter().filter_map(|it| it.name.strip_suffix(board::TOPIC_SUFFIX));
        let names = names.filter(|name| check_name("an app", name).is_ok());
        let apps: Vec<_> = names.map(|name| Self::new(log, name)).collect();
        let described = stream::iter(apps).map(|app| async move {
            match app.describe().await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                described => described.map(Some),
            }
        });
        let described: Vec<_> = described.buffered(MAX_DESCRIBED_AT_ONCE).try_collect().await?;
        Ok(described.into_iter().flatten().collect())
    }

    /// Its instances, tasks, positions and savepoints.
    pub async fn describe(&self) -> Result<AppDescription, Error> {
        describe::run(self).await
    }

    /// Copies its state, watermarks, offsets and compacted outputs, as of one moment, into the
    /// topic `<app>-savepoint-<name>`. A running app pauses its commits for the last of the copy.
    pub async fn save(&self, name: &str) -> Result<SavepointDescription, Error> {
        save::run(self, name).await
    }

    /// Returns a stopped app to a savepoint.
    pub async fn rewind(&self, rewind: Rewind) -> Result<Replay, Error> {
        rewind::run(self, &rewind).await
    }

    /// Empties a stopped app's state, and moves its inputs. Aggregates then restart from zero.
    pub async fn reset(&self, reset: Reset) -> Result<Replay, Error> {
        reset::run(self, &reset).await
    }

    /// Has the app pass over one input record, now or when it next runs, and says which. `None`
    /// means the record that it is stuck on, or that stopped it.
    pub async fn skip(&self, record: Option<Origin>) -> Result<Origin, Error> {
        skip::run(self, record).await
    }

    /// Deletes a savepoint with its topic.
    pub async fn delete_savepoint(&self, name: &str) -> Result<(), Error> {
        delete::savepoint(self, name).await
    }

    /// Deletes a stopped app's offsets, state and savepoints, and gives the topics that went. Its
    /// inputs and outputs stay.
    pub async fn delete(&self) -> Result<Vec<String>, Error> {
        delete::app(self).await
    }

    pub(crate) fn client(&self) -> &Client {
        host::client(&self.log)
    }

    /// The control topic as it is now, and the manifest in it.
    pub(crate) async fn read(&self) -> Result<(Board, Manifest), Error> {
        check_name("an app", &self.name)?;
        if topics::find(self.client(), &board::partition_of(&self.name).topic).await?.is_none() {
            let problem = format!(
                "no app called {} has run on this log; see `millstream app list`",
                self.name
            );
            return Err(Error::new(ErrorKind::NotFound, problem));
        }
        let board = Board::read(self.client(), &self.name).await?;
        let manifest = board.get()?.unwrap_or_default();
        Ok((board, manifest))
    }
}
