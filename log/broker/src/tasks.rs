//! The broker's background work, which all stops together.

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub(crate) struct Tasks {
    runtime: Handle,
    stopped: CancellationToken,
    running: TaskTracker,
    draining: CancellationToken,
    connections: TaskTracker,
}

impl Tasks {
    pub(crate) fn on_current_runtime() -> Self {
        Self {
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
        self.runtime.spawn_blocking(work)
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
