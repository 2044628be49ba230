//! What every partition shares: the settings, the disk and the threads that wait for it.

use std::path::PathBuf;
use std::sync::Arc;

use millstream_cluster::{Refusal, RunId, is_internal_topic};
use millstream_protocol::ErrorCode;
use millstream_storage::Disk;
use tokio::sync::{Notify, Semaphore, watch};
use uuid::Uuid;

use crate::agenda::Agenda;
use crate::compactor::Compactor;
use crate::fenced_disk::FencedDisk;
use crate::metrics::Counters;
use crate::partition::SyncQueue;
use crate::tasks::Tasks;
use crate::unsent::Unsent;
use crate::{BrokerConfig, Error};

/// Each may hold `max_decompressed_bytes`, and keeps a thread from disk work meanwhile.
const MAX_LARGE_EXPANSIONS: usize = 2;

pub(crate) struct Host {
    pub config: BrokerConfig,
    pub disk: Arc<FencedDisk>,
    pub dir: PathBuf,
    pub tasks: Tasks,
    pub sync_queue: SyncQueue,
    pub unsent: Unsent,
    pub counters: Counters,
    /// An internal topic has closed a segment, which compaction should not leave lying.
    pub internal_segment_closed: Notify,
    /// Something has been dropped from this node, and has left files behind.
    pub sweep_is_due: Notify,
    /// Partitions led here whose in-sync replicas may have to change.
    pub to_review: Agenda,
    /// Replicas that have failed.
    pub to_report: Agenda,
    /// Tells this process from others that have been, or claim to be, the same node.
    pub run: RunId,
    /// Why this process can no longer be part of its cluster.
    pub failure: watch::Sender<Option<String>>,
    is_cut_off: watch::Sender<bool>,
    io_threads: Arc<Semaphore>,
    large_expansions: Semaphore,
    /// For users' topics, and for the internal ones, which must not wait for those.
    compactors: [Compactor; 2],
}

impl Host {
    pub(crate) fn new(config: BrokerConfig, disk: Arc<dyn Disk>, dir: PathBuf) -> Self {
        let threads = config.max_io_threads.max(1);
        Self {
            unsent: Unsent::new(config.max_unsent_bytes),
            tasks: Tasks::on_current_runtime(config.is_simulated),
            run: RunId(random_id(&config)),
            config,
            counters: Counters::default(),
            disk: FencedDisk::new(disk),
            dir,
            sync_queue: SyncQueue::new(threads),
            internal_segment_closed: Notify::new(),
            sweep_is_due: Notify::new(),
            to_review: Agenda::default(),
            to_report: Agenda::default(),
            failure: watch::Sender::default(),
            is_cut_off: watch::Sender::default(),
            io_threads: Arc::new(Semaphore::new(threads)),
            large_expansions: Semaphore::new(MAX_LARGE_EXPANSIONS),
            compactors: Default::default(),
        }
    }

    pub(crate) fn wall_ms(&self) -> i64 {
        self.config.clock.now().wall_ms
    }

    pub(crate) fn steady_ms(&self) -> i64 {
        self.config.clock.steady_ms()
    }

    pub(crate) fn random_id(&self) -> Uuid {
        random_id(&self.config)
    }

    /// Whether it runs without a network to other nodes.
    pub(crate) fn is_alone(&self) -> bool {
        self.config.cluster.is_none()
    }

    pub(crate) fn fail(&self, error: Error) {
        self.set_cut_off(true);
        self.failure.send_replace(Some(error.to_string()));
    }

    /// Whether no controller has answered for so long that others probably lead its partitions.
    /// Nothing is unsafe without this. It turns waits that cannot end into errors that say why.
    pub(crate) fn is_cut_off(&self) -> bool {
        *self.is_cut_off.borrow()
    }

    /// Returns whether that is a change.
    pub(crate) fn set_cut_off(&self, is_cut_off: bool) -> bool {
        self.is_cut_off.send_if_modified(|old| std::mem::replace(old, is_cut_off) != is_cut_off)
    }

    pub(crate) fn cut_off(&self) -> Refusal {
        let message = format!(
            "node {} cannot reach a majority of the cluster's voters, so it takes no writes",
            self.config.node_id
        );
        Refusal::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, message)
    }

    pub(crate) fn check_not_cut_off(&self) -> Result<(), Refusal> {
        if self.is_cut_off() { Err(self.cut_off()) } else { Ok(()) }
    }

    pub(crate) async fn unless_cut_off<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.is_alone() {
            return Some(work.await);
        }
        let mut is_cut_off = self.is_cut_off.subscribe();
        tokio::select! {
            biased;
            done = work => Some(done),
            _ = is_cut_off.wait_for(|is_cut_off| *is_cut_off) => None,
        }
    }

    /// Runs `work`, which decompresses a batch that may be very large.
    pub(crate) async fn expanding<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let _permit = self.large_expansions.acquire().await;
        self.blocking(work).await
    }

    /// Runs a pass of compaction of `topic`, from a thread that may block.
    pub(crate) fn compacting<R: Send + 'static>(
        &self,
        topic: &str,
        pass: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        match self.config.is_simulated {
            true => pass(),
            false => self.compactors[usize::from(is_internal_topic(topic))].run(pass),
        }
    }

    /// Runs `work` on one of a bounded number of threads that may block.
    pub(crate) async fn blocking<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let permit = self.io_threads.clone().acquire_owned().await;
        self.blocking_at_once(move || {
            let _permit = permit;
            work()
        })
        .await
    }

    /// As [`blocking`](Self::blocking), for the little work that must not wait its turn.
    pub(crate) async fn blocking_at_once<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        match self.tasks.spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

/// Kafka's tools take ids in base64, where one that begins with `-` would be read as an option.
fn random_id(config: &BrokerConfig) -> Uuid {
    const BASE64_DASH: u8 = 62;
    let draw =
        || if config.is_simulated { Uuid::from_u128(fastrand::u128(..)) } else { Uuid::new_v4() };
    let mut ids = std::iter::repeat_with(draw);
    ids.find(|id| id.as_bytes()[0] >> 2 != BASE64_DASH).expect("there is no end to them")
}
