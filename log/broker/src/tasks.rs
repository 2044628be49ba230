//! The broker's background work, which all stops together.

use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const SIMULATED_CALLS_PER_STALL: u32 = 200;
const MAX_SIMULATED_STALL_MS: u64 = 400;

#[derive(Clone)]
pub(crate) struct Tasks {
    runtime: Handle,
    is_simulated: bool,
    stopped: CancellationToken,
    running: TaskTracker,
    draining: CancellationToken,
    connections: TaskTracker,
}

impl Tasks {
    pub(crate) fn on_current_runtime(is_simulated: bool) -> Self {
        Self {
            is_simulated,
            runtime: Handle::current(),
            stopped: CancellationToken::new(),
            running: TaskTracker::new(),
            draining: CancellationToken::new(),
            connections: TaskTracker::new(),
        }
    }

    /// Runs `work` until it ends, or gives `None` if the broker stops first.
    pub(crate) fn spawn<F>(&self, work: F) -> JoinHandle<Option<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.running.spawn_on(self.until_stopped(work), &self.runtime)
    }

    /// As [`spawn`](Self::spawn), for a caller that polls the work itself.
    pub(crate) fn until_stopped<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        self.stopped.clone().run_until_cancelled_owned(work)
    }

    /// Such work cannot be cancelled, and [`join`](Self::join) does not wait for it.
    pub(crate) fn spawn_blocking<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> JoinHandle<R> {
        if !self.is_simulated {
            return self.runtime.spawn_blocking(work);
        }
        let is_stalled = fastrand::u32(..SIMULATED_CALLS_PER_STALL) == 0;
        let delay_ms = fastrand::u64(..=if is_stalled { MAX_SIMULATED_STALL_MS } else { 3 });
        self.runtime.spawn(tokio::time::sleep(Duration::from_millis(delay_ms)).map(|()| work()))
    }

    pub(crate) fn poll_once<F: Future + Unpin>(&self, work: &mut F) -> Option<F::Output> {
        let _in_runtime = self.runtime.enter();
        work.now_or_never()
    }

    /// Makes [`drain`](Self::drain) wait for the serving of a connection.
    pub(crate) fn connection<F: Future>(
        &self,
        serve: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        self.connections.track_future(serve)
    }

    /// Waits for `event`, or gives `None` once the broker is about to stop.
    pub(crate) async fn until_draining<F: Future>(&self, event: F) -> Option<F::Output> {
        self.draining.run_until_cancelled(event).await
    }

    /// Has every connection answer what it has read, and close.
    pub(crate) async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    pub(crate) fn stop(&self) {
        self.stopped.cancel();
        self.running.close();
    }

    /// Waits for the tasks to notice [`stop`](Self::stop).
    pub(crate) async fn join(&self) {
        self.running.wait().await;
    }
}
