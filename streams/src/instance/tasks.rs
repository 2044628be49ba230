//! The tasks that an instance has been assigned.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use millstream_control::format::RecordAt;
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{PartitionId, TopicPartition};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{MAX_RETRY_DELAY, Shared, copies, retry_delay};
use crate::plan::invalid;
use crate::task::{self, Task, TaskId};

pub(super) struct Tasks {
    shared: Arc<Shared>,
    /// Restoring their state, each on a tokio task so that the others go on committing.
    starting: BTreeMap<TaskId, AbortOnDropHandle<Result<Task, Error>>>,
    pub(super) running: BTreeMap<TaskId, Task>,
    standbys: BTreeMap<TaskId, AbortOnDropHandle<()>>,
    /// How often each has been restarted in a row, and when the last restart was due.
    restarts: BTreeMap<TaskId, (u32, Instant)>,
    /// Those that every task started from now on knows of.
    skips: BTreeSet<RecordAt>,
}

impl Tasks {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let skips = shared.control.skips.borrow().clone();
        let (starting, running, standbys, restarts) = Default::default();
        Self { shared, starting, running, standbys, restarts, skips }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Task> {
        self.running.values()
    }

    /// The tasks that these partitions of the group stand for.
    pub(super) fn ids(
        &self,
        partitions: &BTreeSet<TopicPartition>,
    ) -> Result<BTreeSet<TaskId>, Error> {
        let id = |at: &TopicPartition| {
            self.reader_of(&at.topic, at.partition)
                .ok_or_else(|| invalid(format!("the group assigned {at}, which no task reads")))
        };
        partitions.iter().map(id).collect()
    }

    fn reader_of(&self, topic: &str, partition: PartitionId) -> Option<TaskId> {
        let mut sections = self.shared.plan.sections.iter();
        let section = sections.position(|it| it.inputs.iter().any(|it| *it.topic == *topic))?;
        (partition.0 < self.shared.topics.tasks[section]).then_some(TaskId { section, partition })
    }

    pub(super) fn start(&mut self, ids: BTreeSet<TaskId>) {
        ids.into_iter().for_each(|id| self.start_after(id, Duration::ZERO));
        self.share_out();
    }

    /// Starts a task from its last commit, dropping it first if it runs.
    fn start_after(&mut self, id: TaskId, delay: Duration) {
        self.running.remove(&id);
        let shared = self.shared.clone();
        let starting = tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            task::start(shared, id).await
        });
        self.starting.insert(id, AbortOnDropHandle::new(starting));
    }

    /// Stops tasks without committing.
    pub(super) fn stop(&mut self, ids: &BTreeSet<TaskId>) {
        for id in ids {
            self.starting.remove(id);
            self.running.remove(id);
            self.restarts.remove(id);
            self.shared.reports.note_stopped(*id);
        }
        self.share_out();
    }

    /// Follows the state of these tasks, and of no others.
    pub(super) fn stand_by_for(&mut self, ids: &BTreeSet<TaskId>) {
        self.standbys.retain(|id, _| ids.contains(id));
        for &id in ids {
            let follow = || tokio::spawn(copies::stand_by(self.shared.clone(), id));
            self.standbys.entry(id).or_insert_with(|| AbortOnDropHandle::new(follow()));
        }
    }

    /// Restarts the tasks that have been told to skip a record since they started.
    pub(super) fn heed_skips(&mut self) {
        let skips = self.shared.control.skips.borrow().clone();
        for record in &skips - &self.skips {
            let id = self.reader_of(&record.topic, PartitionId(record.partition));
            if let Some(id) =
                id.filter(|id| self.running.contains_key(id) || self.starting.contains_key(id))
            {
                tracing::warn!("app {}: {id} restarts to skip {record}", self.shared.settings.name);
                self.start(BTreeSet::from([id]));
            }
        }
        self.skips = skips;
    }

    fn share_out(&self) {
        let mut stores = 0;
        for (index, section) in self.shared.plan.sections.iter().enumerate() {
            let ids = self.starting.keys().chain(self.running.keys());
            let owned = ids.filter(|id| id.section == index).count();
            let has_all = owned == self.shared.topics.tasks[index] as usize;
            if self.shared.owns_section[index].swap(has_all, SeqCst) != has_all {
                // A commit's barrier wakes those that wait at a read limit.
                self.iter().for_each(|task| task.host.note_progress());
            }
            stores += owned * section.stores.len();
        }
        self.shared.share_cache(stores);
        self.shared.is_ready.send_replace(self.starting.is_empty());
    }

    /// Waits until a task has finished starting, or any has failed.
    pub(super) async fn changed(&mut self) -> Result<(), Error> {
        poll_fn(|cx| {
            if let Poll::Ready(failure) = self.poll_failure(cx) {
                return Poll::Ready(failure);
            }
            let mut polled =
                self.starting.iter_mut().map(|(&id, handle)| (id, handle.poll_unpin(cx)));
            let Some((id, Poll::Ready(started))) = polled.find(|(_, poll)| poll.is_ready()) else {
                return Poll::Pending;
            };
            self.starting.remove(&id);
            let task = started.map_err(|cause| Error::new(ErrorKind::Panicked, cause))??;
            self.running.insert(id, task);
            self.shared.reports.note_started(id);
            self.shared.is_ready.send_replace(self.starting.is_empty());
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Waits until a task has failed. `Ok` says that it will restart by itself, because it only
    /// found a service down. A task's inputs never end, so one that completes has failed too.
    pub(super) fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut polled =
            self.running.iter_mut().map(|(&id, task)| (id, task.running.poll_unpin(cx)));
        let Some((id, Poll::Ready(ended))) = polled.find(|(_, poll)| poll.is_ready()) else {
            return Poll::Pending;
        };
        self.running.remove(&id);
        let completed = || invalid(format!("{id} completed; stop an app with `App::run_until`"));
        let error = ended.err().unwrap_or_else(completed);
        let is_the_logs = error.downcast_ref::<millstream_client::Error>().is_some();
        if error.kind() != ErrorKind::Unavailable || is_the_logs {
            return Poll::Ready(Err(error));
        }

        let recent = self.restarts.get(&id).filter(|(_, due)| due.elapsed() < MAX_RETRY_DELAY);
        let restarts = recent.map_or(1, |(restarts, _)| restarts + 1);
        let delay = retry_delay(restarts);
        self.restarts.insert(id, (restarts, Instant::now() + delay));
        tracing::warn!("app {}: {id} restarts in {delay:?}: {error:#}", self.shared.settings.name);
        self.shared.note_stall_by(id, &error);
        self.start_after(id, delay);
        self.share_out();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        let held = self.starting.keys().chain(self.running.keys());
        held.for_each(|&id| self.shared.reports.note_stopped(id));
    }
}
