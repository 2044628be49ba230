//! Holds a sink's batches for the next commit.
//!
//! A transaction is opened only to write what is already there, so it stays short, and tasks go
//! on working while it commits.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use futures::task::AtomicWaker;
use millstream_core::Error;
use millstream_core::host::Barrier;
use millstream_log::host::{Layout, Outlet, open_for_writing};
use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{PartitionId, TopicPartition};

use super::{Piece, TaskHost};

/// Sources pause long before a sink holds this much, unless one input has very many outputs.
/// The sink then waits while the commit writes them ahead of the barrier.
const MAX_BACKLOG_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Held {
    bytes: AtomicUsize,
    sink: AtomicWaker,
}

/// Counts a batch against its sink until dropped.
pub(crate) struct Backlog {
    held: Arc<Held>,
    bytes: usize,
}

impl Drop for Backlog {
    fn drop(&mut self) {
        if self.held.bytes.fetch_sub(self.bytes, SeqCst) >= MAX_BACKLOG_BYTES {
            self.held.sink.wake();
        }
    }
}

pub(super) struct TaskOutlet {
    task: Arc<TaskHost>,
    topic: Arc<str>,
    /// A routed sink's topics are looked up only when they are first written to.
    layout: MaybeDone<BoxFuture<'static, Result<Layout, Error>>>,
    next_barrier: Barrier,
    held: Arc<Held>,
    /// Sent since the instance was last told.
    unreported_bytes: usize,
    is_blocked: bool,
}

impl TaskOutlet {
    pub(super) fn new(task: Arc<TaskHost>, topic: Arc<str>) -> Self {
        let (log, name) = (task.shared.log().clone(), topic.clone());
        let open = || maybe_done(async move { open_for_writing(&log, &name).await }.boxed());
        Self {
            layout: task
                .shared
                .topics
                .layout(&topic)
                .map_or_else(open, |it| MaybeDone::Done(Ok(it))),
            task,
            topic,
            next_barrier: Barrier(1),
            held: Arc::default(),
            unreported_bytes: 0,
            is_blocked: false,
        }
    }
}

impl Outlet for TaskOutlet {
    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<Layout, Error>> {
        std::task::ready!(self.layout.poll_unpin(task));
        let MaybeDone::Done(layout) = &self.layout else { unreachable!("it is never taken") };
        let layout = layout.clone()?;
        self.task.shared.add_output(std::mem::take(&mut self.unreported_bytes));
        self.held.sink.register(task.waker());
        let is_blocked = self.held.bytes.load(SeqCst) >= MAX_BACKLOG_BYTES;
        match (std::mem::replace(&mut self.is_blocked, is_blocked), is_blocked) {
            (false, true) => {
                self.task.blocked_outlets.fetch_add(1, SeqCst);
                self.task.commit_urgently();
                self.task.shared.wake_committer.notify_one();
            }
            (true, false) => _ = self.task.blocked_outlets.fetch_sub(1, SeqCst),
            _ => {}
        }
        if is_blocked { Poll::Pending } else { Poll::Ready(Ok(layout)) }
    }

    fn send(&mut self, partition: PartitionId, batch: BatchBuilder) {
        let bytes = batch.size_bytes();
        self.unreported_bytes += bytes;
        self.held.bytes.fetch_add(bytes, SeqCst);
        let partition = TopicPartition { topic: self.topic.clone(), partition };
        let backlog = Backlog { held: self.held.clone(), bytes };
        self.task.deposit(self.next_barrier, Piece::Output(partition, batch, backlog));
    }

    fn progress(&mut self, _: &mut Context<'_>) -> Result<bool, Error> {
        Ok(false)
    }

    fn poll_flush(
        &mut self,
        barrier: Option<Barrier>,
        _: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if let Some(Barrier(passed)) = barrier {
            self.next_barrier = Barrier(passed + 1);
            // They belong to the commit under way, not to the next.
            self.unreported_bytes = 0;
        }
        Poll::Ready(Ok(()))
    }
}
