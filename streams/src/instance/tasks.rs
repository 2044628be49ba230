//! The tasks that an instance has been assigned.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use futures::FutureExt;
use millstream_core::{Error, ErrorKind};
use millstream_protocol::TopicPartition;
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use crate::plan::invalid;
use crate::task::{self, Task, TaskId};

pub(super) struct Tasks {
    shared: Arc<Shared>,
    /// Restoring their state, each on a tokio task so that the others go on committing.
    starting: BTreeMap<TaskId, AbortOnDropHandle<Result<Task, Error>>>,
    pub(super) running: BTreeMap<TaskId, Task>,
}

impl Tasks {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, starting: BTreeMap::new(), running: BTreeMap::new() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Task> {
        self.running.values()
    }

    /// The tasks that these partitions of the group stand for.
    pub(super) fn ids(
        &self,
        partitions: &BTreeSet<TopicPartition>,
    ) -> Result<BTreeSet<TaskId>, Error> {
        let sections = &self.shared.plan.sections;
        let id = |at: &TopicPartition| {
            let section = sections.iter().position(|section| section.inputs[0].topic == at.topic);
            let section = section.filter(|&index| at.partition.0 < self.shared.topics.tasks[index]);
            section.map(|section| TaskId { section, partition: at.partition }).ok_or_else(|| {
                invalid(format!("{at} was added after the app started; restart every instance"))
            })
        };
        partitions.iter().map(id).collect()
    }

    pub(super) fn start(&mut self, ids: BTreeSet<TaskId>) {
        for id in ids {
            let starting = tokio::spawn(task::start(self.shared.clone(), id));
            self.starting.insert(id, AbortOnDropHandle::new(starting));
        }
        self.share_out();
    }

    /// Stops tasks without committing.
    pub(super) fn stop(&mut self, ids: &BTreeSet<TaskId>) {
        self.starting.retain(|id, _| !ids.contains(id));
        self.running.retain(|id, _| !ids.contains(id));
        self.share_out();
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
            if let Poll::Ready(error) = self.poll_failure(cx) {
                return Poll::Ready(Err(error));
            }
            let mut polled =
                self.starting.iter_mut().map(|(&id, handle)| (id, handle.poll_unpin(cx)));
            let Some((id, Poll::Ready(started))) = polled.find(|(_, poll)| poll.is_ready()) else {
                return Poll::Pending;
            };
            self.starting.remove(&id);
            let task = started.map_err(|cause| Error::new(ErrorKind::Panicked, cause))??;
            self.running.insert(id, task);
            self.shared.is_ready.send_replace(self.starting.is_empty());
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// A task's inputs never end, so one that completes has failed too.
    pub(super) fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let mut polled =
            self.running.iter_mut().map(|(&id, task)| (id, task.running.poll_unpin(cx)));
        let Some((id, Poll::Ready(ended))) = polled.find(|(_, poll)| poll.is_ready()) else {
            return Poll::Pending;
        };
        self.running.remove(&id);
        let completed = || invalid(format!("{id} completed; stop an app with `App::run_until`"));
        Poll::Ready(ended.err().unwrap_or_else(completed))
    }
}
