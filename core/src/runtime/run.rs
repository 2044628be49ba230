//! What the islands of one running stream share.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::island::{Island, IslandWakers, Parts};
use super::{Barrier, Barriers, InputId, Stamp};
use crate::blueprint::Slot;
use crate::{Error, ErrorKind, Origin};

/// Services that whoever runs a graph offers to its stages, found by type.
#[derive(Clone, Default)]
pub struct Hosts(Vec<Arc<dyn Any + Send + Sync>>);

impl Hosts {
    /// Adds a service.
    #[must_use]
    pub fn with<H: Any + Send + Sync>(mut self, host: Arc<H>) -> Self {
        self.0.push(host);
        self
    }
}

/// One running stream.
pub struct Run {
    runtime: Handle,
    hosts: Hosts,
    durable: bool,
    barriers: Barriers,
    inputs: Mutex<HashMap<(Arc<str>, u32), InputId>>,
    islands: IslandWakers,
    failure: OnceLock<Error>,
    stopped: CancellationToken,
    tasks: TaskTracker,
    pub(super) results: Mutex<Vec<Slot>>,
}

impl Run {
    pub(super) fn new(hosts: Hosts, durable: bool, nodes: usize) -> Result<Arc<Self>, Error> {
        let runtime = Handle::try_current().map_err(|_| {
            let advice = "a stream needs a tokio runtime; start it from `#[tokio::main]`";
            Error::new(ErrorKind::Invalid, advice)
        })?;
        Ok(Arc::new(Self {
            runtime,
            hosts,
            durable,
            barriers: Barriers::default(),
            inputs: Mutex::default(),
            islands: IslandWakers::default(),
            failure: OnceLock::new(),
            stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
            results: Mutex::new((0..nodes).map(|_| None).collect()),
        }))
    }

    /// The host's service of type `H`, if the graph runs under a host that has one.
    pub fn host<H: Any + Send + Sync>(&self) -> Option<Arc<H>> {
        self.hosts.0.iter().find_map(|host| host.clone().downcast().ok())
    }

    /// Whether input offsets are committed on the strength of this run's barriers.
    pub fn is_durable(&self) -> bool {
        self.durable
    }

    /// The run's barriers.
    #[inline]
    pub fn barriers(&self) -> &Barriers {
        &self.barriers
    }

    /// Has every source inject a new barrier.
    pub fn request_barrier(&self) -> Barrier {
        let barrier = self.barriers.request();
        self.wake_islands();
        barrier
    }

    /// The barrier to stop at, for a kill switch that has seen `passed`. Switches that are thrown
    /// together get the same one, so no branch commits what another did not process.
    pub(crate) fn shutdown_barrier(&self, passed: Barrier) -> Barrier {
        let mut agreed = self.barriers.shutdown.lock();
        if *agreed <= passed {
            *agreed = self.request_barrier();
        }
        *agreed
    }

    pub(super) fn wake_islands(&self) {
        self.islands.wake();
    }

    /// The id under which stamps refer to this partition.
    pub fn input(&self, topic: &Arc<str>, partition: u32) -> InputId {
        let mut inputs = self.inputs.lock();
        let unused = InputId(inputs.len() as u32);
        *inputs.entry((topic.clone(), partition)).or_insert(unused)
    }

    /// The record behind a stamp. Meant for errors: it searches.
    pub fn origin(&self, stamp: &Stamp) -> Option<Origin> {
        let input = stamp.input?;
        let inputs = self.inputs.lock();
        let ((topic, partition), _) = inputs.iter().find(|&(_, &id)| id == input)?;
        Some(Origin::sharing(topic.clone(), *partition, stamp.offset))
    }

    /// Stops every island. The first failure is the run's result.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.stopped.cancel();
    }

    /// Why the run was stopped. It is set before stages are dropped, so that a sink's `Drop` can
    /// pass it on instead of looking like a normal end.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Runs a stage's last goodbye, which must be brief. The run's result waits for it.
    pub fn linger(&self, cleanup: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(cleanup, &self.runtime);
    }

    /// The failure so far, as a result.
    pub(crate) fn outcome(&self) -> Result<(), Error> {
        self.failure().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn cancel(&self) {
        self.fail(Error::new(ErrorKind::Cancelled, "the stream was cancelled"));
    }

    pub(super) fn spawn(self: &Arc<Self>, parts: Parts) {
        self.islands.add(&parts.wake);
        let island = Island::new(self.clone(), parts);
        let task = self.stopped.clone().run_until_cancelled_owned(island).in_current_span();
        self.tasks.spawn_on(task, &self.runtime);
    }

    /// Runs code that blocks. The run has not finished until it has.
    pub(crate) fn spawn_blocking<R: Send + 'static>(
        &self,
        code: impl FnOnce() -> R + Send + 'static,
    ) -> JoinHandle<R> {
        self.tasks.spawn_blocking_on(code, &self.runtime)
    }

    /// Runs a task that may outlive the run.
    pub(crate) fn spawn_detached(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    /// Waits until every island has ended and dropped its stages.
    pub(super) async fn finished(&self) -> Result<(), Error> {
        self.tasks.close();
        self.tasks.wait().await;
        self.outcome()
    }
}
