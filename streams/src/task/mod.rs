//! A task: one section running over one partition, and what its stages hand to commits.

mod dead_letter;
mod host;
mod input;
mod output;
mod quiet;
mod running;
mod start;
mod turns;

use std::fmt;
use std::sync::Arc;

use millstream_core::Running;
use millstream_core::host::{Barrier, Run};
use millstream_protocol::PartitionId;

pub(crate) use dead_letter::dead_letters;
pub(crate) use host::{Piece, TaskHost};
pub(crate) use running::RunningTasks;
pub(crate) use start::start;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId {
    /// The section's index in the plan.
    pub(crate) section: usize,
    pub(crate) partition: PartitionId,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}.{}", self.section, self.partition)
    }
}

/// A running task. Dropping it discards whatever it has not committed.
pub(crate) struct Task {
    pub(crate) host: Arc<TaskHost>,
    pub(crate) run: Arc<Run>,
    pub(crate) running: Running,
    /// The barrier on its way through the task, or waiting to be committed.
    pub(crate) barrier: Option<Barrier>,
}

impl Task {
    pub(crate) fn has_work_to_commit(&self) -> bool {
        self.barrier.is_some() || self.host.has_progress()
    }

    /// Sends a barrier through the task, unless one is on its way.
    pub(crate) fn begin_commit(&mut self) {
        if self.barrier.is_none() {
            self.host.clear_progress();
            self.barrier = Some(self.run.request_barrier());
        }
    }

    /// Whether a barrier is on its way and has yet to reach every sink.
    pub(crate) fn is_draining(&self) -> bool {
        self.barrier.is_some_and(|barrier| !self.run.barriers().has_reached(barrier))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.host.shared.running.remove(&self.host);
    }
}
