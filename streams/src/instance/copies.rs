//! The local copies of tasks' state: restoring one for a task, or following it as a standby.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use millstream_control::group::CAUGHT_UP_RECORDS;
use millstream_core::Error;
use millstream_protocol::{TopicId, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};

use super::Shared;
use crate::plan::StorePlan;
use crate::state::{Replay, Store};
use crate::task::TaskId;

const PROGRESS_LOG_INTERVAL: Duration = Duration::from_secs(5);
const FOLLOW_RETRY_DELAY: Duration = Duration::from_secs(2);

/// Cancelling a tokio task does not wait for it, so whoever fills or clears a copy takes its lock.
/// A standby's last write could otherwise land on top of the restored task's first.
#[derive(Default)]
pub(super) struct Locks(Mutex<BTreeMap<TaskId, Arc<tokio::sync::Mutex<()>>>>);

impl Locks {
    pub(super) fn of(&self, id: TaskId) -> Arc<tokio::sync::Mutex<()>> {
        self.0.lock().entry(id).or_default().clone()
    }
}

impl Shared {
    /// This instance's copy of one of a task's stores, however much it holds.
    pub(crate) fn store(&self, id: TaskId, planned: &StorePlan) -> Store {
        let database = self.database.clone().expect("an app with stores has a database");
        let changelog =
            TopicPartition { topic: planned.changelog.clone(), partition: id.partition };
        // Kafka before 2.8 has no topic ids, so there the epoch tells that a changelog is new.
        let epoch = self.control.epoch.map(|epoch| TopicId(epoch.id));
        Store::new(database, &planned.name, changelog, self.topics.id(&planned.changelog).or(epoch))
    }

    pub(super) fn stores(&self, id: TaskId) -> Vec<Store> {
        self.plan.sections[id.section]
            .stores
            .iter()
            .map(|planned| self.store(id, planned))
            .collect()
    }

    /// Brings a task's stores up to the ends of their changelogs, and gives them by name.
    pub(crate) async fn restore(&self, id: TaskId) -> Result<HashMap<Arc<str>, Store>, Error> {
        let (_lock, replays) = self.open_replays(id).await?;
        let total: u64 = replays.iter().map(Replay::remaining).sum();
        let (app, began, is_long) =
            (&self.settings.name, Instant::now(), total >= CAUGHT_UP_RECORDS);
        if is_long {
            tracing::info!("app {app}: {id} is restoring {total} changelog records");
        }
        let (mut done, mut last_logged) = (0, began);
        for mut replay in replays {
            while let before @ 1.. = replay.remaining() {
                self.reports.note_restoring(id, done, total);
                let restored = replay.step().await?;
                self.summary.lock().restored += restored;
                done += before - replay.remaining();
                if last_logged.elapsed() >= PROGRESS_LOG_INTERVAL {
                    last_logged = Instant::now();
                    let percent = done * 100 / total;
                    tracing::info!("app {app}: {id} has restored {done} of {total} ({percent}%)");
                }
            }
        }
        if is_long {
            tracing::info!("app {app}: {id} is restored, after {:.1?}", began.elapsed());
        }
        let planned = &self.plan.sections[id.section].stores;
        Ok(planned.iter().map(|store| store.name.clone()).zip(self.stores(id)).collect())
    }

    async fn open_replays(&self, id: TaskId) -> Result<(OwnedMutexGuard<()>, Vec<Replay>), Error> {
        let lock = self.locks.of(id).lock_owned().await;
        let open = |store| Replay::open(store, self.client(), &self.fetcher);
        Ok((lock, try_join_all(self.stores(id).into_iter().map(open)).await?))
    }
}

/// Keeps the copy of another instance's task up to date, until dropped.
pub(super) async fn stand_by(shared: Arc<Shared>, id: TaskId) {
    let follow = async |mut replay: Replay| -> Result<(), Error> {
        loop {
            replay.step().await?;
        }
    };
    loop {
        let followed = async {
            let (_lock, replays) = shared.open_replays(id).await?;
            try_join_all(replays.into_iter().map(follow)).await
        };
        if let Err(error) = followed.await {
            tracing::warn!(
                "app {}: the standby of {id} tries again: {error:#}",
                shared.settings.name
            );
        }
        sleep(FOLLOW_RETRY_DELAY).await;
    }
}
