//! One partition that this broker leads: its log, its high watermark and those who wait on it.
//!
//! A partition costs no file, task or timer until it is used. Appends and recent reads run on the
//! caller's thread under a short lock; whatever waits for the disk runs without it.

mod read;
mod room;
mod settings;
mod sync;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use millstream_cluster::{PartitionKey, Refusal, is_internal_topic};
use millstream_protocol::batch::{Batch, Marker};
use millstream_protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId, TopicPartition};
use millstream_storage::{PartitionLog, StorageError};
use parking_lot::Mutex;
pub(crate) use read::{OffsetQuery, Read, ReadLimits, for_each_record};
use room::LongHolds;
pub(crate) use settings::Settings;
use sync::Syncing;
pub(crate) use sync::{Commit, SyncQueue};
use tokio::sync::watch;

use crate::fenced_disk::FencedDisk;
use crate::host::Host;

/// How long a partition stays offline before a request may try to recover it.
const RECOVERY_DELAY_MS: i64 = 1000;
/// A topic that opts out of fsync is still synced in the background after this many bytes, since
/// recovery has to read whatever is not.
const MAX_UNSYNCED_BYTES: usize = 32 << 20;

/// When an append is made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    Now,
    /// With whatever is next made durable.
    Later,
}

/// Where a batch landed. For a retry, where the original did.
pub(crate) struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
    pub log_start: Offset,
    pub commit: Commit,
}

pub(crate) struct Partition {
    pub key: PartitionKey,
    pub name: TopicPartition,
    host: Arc<Host>,
    topic_dir: Arc<PathBuf>,
    settings: Mutex<Arc<Settings>>,
    state: Mutex<State>,
    long_holds: LongHolds,
    /// The disk of the latest opening. Blocking threads hold this to open or close the log.
    opening: Mutex<Option<Arc<FencedDisk>>>,
    /// Held by the blocking thread that compacts.
    compacting: Mutex<()>,
}

enum State {
    Unopened,
    Open(Box<OpenLog>),
    Offline {
        cause: Refusal,
        until_ms: i64,
    },
    /// Its topic is deleted, or the broker has shut down.
    Retired(Refusal),
}

/// One opening of the log. Dropping it tells every waiter that its offsets are in doubt.
struct OpenLog {
    log: PartitionLog,
    settings: Arc<Settings>,
    high_watermark: watch::Sender<Offset>,
    syncing: Syncing,
}

impl OpenLog {
    fn high_watermark(&self) -> Offset {
        *self.high_watermark.borrow()
    }

    fn advance_high_watermark(&mut self) {
        let reached = match self.settings.config.fsync {
            true => self.log.synced_offset(),
            false => self.log.end_offset(),
        };
        if reached > self.high_watermark() {
            self.log.advance_high_watermark(reached);
            self.high_watermark.send_replace(reached);
        }
    }
}

impl Partition {
    pub(crate) fn new(
        host: Arc<Host>,
        key: PartitionKey,
        topic: Arc<str>,
        topic_dir: Arc<PathBuf>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            key,
            name: TopicPartition::new(topic, key.partition),
            host,
            topic_dir,
            settings: Mutex::new(settings),
            state: Mutex::new(State::Unopened),
            long_holds: LongHolds::default(),
            opening: Mutex::default(),
            compacting: Mutex::default(),
        }
    }

    pub(crate) fn is_internal(&self) -> bool {
        is_internal_topic(&self.name.topic)
    }

    pub(crate) fn check_writable(&self) -> Result<(), Refusal> {
        if self.is_internal() {
            let message = format!("only the broker writes to topic {}", self.name.topic);
            return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
        }
        Ok(())
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    pub(crate) fn reconfigure(&self, settings: Arc<Settings>) {
        *self.settings.lock() = settings;
        // A log that is not open picks them up when it opens.
        let _ = self.with_log(|open| {
            self.apply_settings(open);
            Ok(())
        });
    }

    fn apply_settings(&self, open: &mut OpenLog) {
        open.settings = self.settings();
        open.log.set_config(open.settings.log_config(&self.host.config, self.is_internal()));
        open.advance_high_watermark();
    }

    /// Opens the log on first use, and recovers it after a failure.
    pub(crate) async fn open(self: &Arc<Self>) -> Result<(), Refusal> {
        self.long_holds.until_none().await;
        if self.is_open()? {
            return Ok(());
        }
        let partition = self.clone();
        self.host.blocking(move || partition.open_blocking()).await
    }

    /// Recovers side by side those that a request is about to use in turn, and fail on if need be.
    pub(crate) async fn open_all(mut partitions: Vec<&Arc<Self>>) {
        partitions.retain(|it| !it.long_holds.any() && it.is_open() == Ok(false));
        join_all(partitions.into_iter().map(Self::open)).await;
    }

    fn is_open(&self) -> Result<bool, Refusal> {
        match &*self.state.lock() {
            State::Open(_) => Ok(true),
            State::Offline { cause, until_ms }
                if self.host.config.clock.now().steady_ms < *until_ms =>
            {
                Err(cause.clone())
            }
            State::Unopened | State::Offline { .. } => Ok(false),
            State::Retired(cause) => Err(cause.clone()),
        }
    }

    fn open_blocking(&self) -> Result<(), Refusal> {
        let mut opening = self.opening.lock();
        if self.is_open()? {
            return Ok(());
        }
        let disk = FencedDisk::new(self.host.disk.clone());
        if let Some(earlier) = opening.replace(disk.clone()) {
            earlier.fence();
        }
        let settings = self.settings();
        let config = settings.log_config(&self.host.config, self.is_internal());
        let dir = self.topic_dir.join(self.key.partition.to_string());
        let opened = PartitionLog::open(disk, dir, config, self.host.wall_ms());

        let mut state = self.state.lock();
        match (opened, &*state) {
            (_, State::Retired(cause)) => Err(cause.clone()),
            (Ok(log), _) => {
                let high_watermark = watch::Sender::new(Offset(0));
                let mut open =
                    OpenLog { log, settings, high_watermark, syncing: Syncing::default() };
                self.apply_settings(&mut open);
                *state = State::Open(Box::new(open));
                Ok(())
            }
            (Err(error), _) => {
                let cause = refusal(error);
                *state = self.offline(cause.clone());
                Err(cause)
            }
        }
    }

    fn offline(&self, cause: Refusal) -> State {
        if !self.host.tasks.is_stopped() {
            tracing::error!("{} is offline: {cause}", self.name);
        }
        State::Offline {
            cause,
            until_ms: self.host.config.clock.now().steady_ms + RECOVERY_DELAY_MS,
        }
    }

    fn with_log<R>(
        &self,
        act: impl FnOnce(&mut OpenLog) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let mut state = self.state.lock();
        let open = match &mut *state {
            State::Open(open) => open,
            State::Offline { cause, .. } | State::Retired(cause) => return Err(cause.clone()),
            State::Unopened => return Err(storage_failure(format!("{} is not open", self.name))),
        };
        let result = act(open);
        if let Err(cause) = &result
            && open.log.is_offline()
        {
            *state = self.offline(cause.clone());
        }
        result
    }

    /// Looks at the log without I/O.
    pub(crate) async fn inspect<R>(
        self: &Arc<Self>,
        look: impl FnOnce(&PartitionLog) -> R,
    ) -> Result<R, Refusal> {
        self.open().await?;
        self.with_log(|open| Ok(look(&open.log)))
    }

    /// Appends to the open log if `precondition` holds. No other append comes between the two.
    pub(crate) fn append(
        self: &Arc<Self>,
        batch: &Batch,
        urgency: Urgency,
        precondition: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<Appended, Refusal> {
        self.with_log(|open| {
            precondition()?;
            let segments = open.log.segment_count();
            let appended = open.log.append(batch, open.settings.leader_epoch, self.host.wall_ms());
            // Closing a segment syncs it, whether or not the append then succeeds.
            open.advance_high_watermark();
            let appended = appended.map_err(refusal)?;
            open.syncing.unrequested_bytes += batch.size_bytes();
            let is_awaited =
                urgency == Urgency::Now && appended.next_offset > open.high_watermark();
            if is_awaited || open.syncing.unrequested_bytes >= MAX_UNSYNCED_BYTES {
                self.request_sync(open);
            }
            if open.log.segment_count() > segments && self.is_internal() {
                self.host.internal_segment_closed.notify_one();
            }
            Ok(Appended {
                base_offset: appended.base_offset,
                max_timestamp: appended.max_timestamp,
                log_start: open.log.start_offset(),
                commit: Commit::new(open, appended.next_offset),
            })
        })
    }

    /// Ends a producer's transaction here. The marker is fsynced even if the topic's records are
    /// not: without it, records that do survive would hold readers back for ever.
    pub(crate) async fn write_marker(
        self: &Arc<Self>,
        id: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
    ) -> Result<(), Refusal> {
        let batch = Batch::marker(id, epoch, marker, self.host.wall_ms());
        self.make_room(batch.size_bytes()).await;
        self.open().await?;
        let commit = self.append(&batch, Urgency::Later, || Ok(()))?.commit;
        self.flush().await?;
        commit.confirm()
    }

    /// Durably deletes the records below `offset`, or all readable ones. Returns the log's start.
    pub(crate) async fn delete_records(
        self: &Arc<Self>,
        offset: Option<Offset>,
    ) -> Result<Offset, Refusal> {
        self.open().await?;
        let start = self.with_log(|open| {
            let high_watermark = open.high_watermark();
            let offset = offset.unwrap_or(high_watermark);
            if offset > high_watermark {
                let message = format!("{} ends at {high_watermark}, before {offset}", self.name);
                return Err(Refusal::new(ErrorCode::OFFSET_OUT_OF_RANGE, message));
            }
            open.log.trim(offset).map_err(refusal)
        })?;
        self.flush().await.map(|()| start)
    }

    /// Retires the partition, syncing and checkpointing its log if that is open.
    pub(crate) async fn close(self: &Arc<Self>, cause: Refusal) -> Result<(), Refusal> {
        let was_open = matches!(*self.state.lock(), State::Open(_));
        let flushed = if was_open { self.flush().await } else { Ok(()) };
        match self.retire(cause) {
            Some(log) => self.host.blocking(|| log.close()).await.map_err(refusal),
            None => flushed,
        }
    }

    /// Refuses every request from now on with `cause`, and gives up the log if it is open.
    pub(crate) fn retire(&self, cause: Refusal) -> Option<PartitionLog> {
        match std::mem::replace(&mut *self.state.lock(), State::Retired(cause)) {
            State::Open(open) => Some(open.log),
            _ => None,
        }
    }

    /// Blocks until nothing that this retired partition began can touch its files.
    pub(crate) fn release_files(&self) {
        if let Some(disk) = self.opening.lock().take() {
            disk.fence();
        }
    }
}

pub(crate) fn storage_failure(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::KAFKA_STORAGE_ERROR, message)
}

pub(crate) fn refusal(error: StorageError) -> Refusal {
    use millstream_storage::Refusal as Refused;
    let code = match &error {
        StorageError::Refused(refused) => match refused {
            Refused::OutOfOrderSequence { .. } => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
            Refused::StaleProducerEpoch { .. } => ErrorCode::INVALID_PRODUCER_EPOCH,
            Refused::StaleCoordinatorEpoch { .. } => ErrorCode::TRANSACTION_COORDINATOR_FENCED,
            Refused::TransactionOpen { .. } => ErrorCode::INVALID_TXN_STATE,
            Refused::TooManyProducers { .. } => ErrorCode::POLICY_VIOLATION,
            Refused::StaleLeaderEpoch { .. } => ErrorCode::FENCED_LEADER_EPOCH,
            Refused::Overlap { .. } => ErrorCode::INVALID_RECORD,
        },
        StorageError::OffsetOutOfRange { .. } => ErrorCode::OFFSET_OUT_OF_RANGE,
        StorageError::Corrupt { .. } => {
            tracing::error!("{error}");
            ErrorCode::CORRUPT_MESSAGE
        }
        _ => ErrorCode::KAFKA_STORAGE_ERROR,
    };
    Refusal::new(code, error.to_string())
}
