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
}

impl Tasks {
    pub(crate) fn on_current_runtime() -> Self {
        Self {
            runtime: Handle::current(),
            stopped: CancellationToken::new(),
            running: TaskTracker::new(),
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
