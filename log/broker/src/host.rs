//! What every partition shares: the settings, the disk and the threads that wait for it.

use std::path::PathBuf;
use std::sync::Arc;

use millstream_storage::Disk;
use tokio::sync::{Notify, Semaphore};

use crate::BrokerConfig;
use crate::fenced_disk::FencedDisk;
use crate::partition::SyncQueue;
use crate::tasks::Tasks;
use crate::unsent::Unsent;

/// Each may hold `max_decompressed_bytes`, and keeps a thread from disk work meanwhile.
const MAX_LARGE_EXPANSIONS: usize = 2;

pub(crate) struct Host {
    pub config: BrokerConfig,
    pub disk: Arc<FencedDisk>,
    pub dir: PathBuf,
    pub tasks: Tasks,
    pub sync_queue: SyncQueue,
    pub unsent: Unsent,
    /// An internal topic has closed a segment, which compaction should not leave lying.
    pub internal_segment_closed: Notify,
    io_threads: Arc<Semaphore>,
    large_expansions: Semaphore,
}

impl Host {
    pub(crate) fn new(config: BrokerConfig, disk: Arc<dyn Disk>, dir: PathBuf) -> Self {
        let threads = config.max_io_threads.max(1);
        Self {
            unsent: Unsent::new(config.max_unsent_bytes),
            config,
            disk: FencedDisk::new(disk),
            dir,
            tasks: Tasks::on_current_runtime(),
            sync_queue: SyncQueue::new(threads),
            internal_segment_closed: Notify::new(),
            io_threads: Arc::new(Semaphore::new(threads)),
            large_expansions: Semaphore::new(MAX_LARGE_EXPANSIONS),
        }
    }

    pub(crate) fn wall_ms(&self) -> i64 {
        self.config.clock.now().wall_ms
    }

    /// Runs `work`, which decompresses a batch that may be very large.
    pub(crate) async fn expanding<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let _permit = self.large_expansions.acquire().await;
        self.blocking(work).await
    }

    /// Runs `work` on one of a bounded number of threads that may block.
    pub(crate) async fn blocking<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let permit = self.io_threads.clone().acquire_owned().await;
        let done = self.tasks.spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        match done.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
