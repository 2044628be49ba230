//! One partition: this node's replica of it, its high watermark and those who wait on that.
//!
//! A partition costs no file, task or timer until it is used. Appends and recent reads run on the
//! caller's thread under a short lock; whatever waits for the disk runs without it.

mod commit;
mod following;
mod leading;
mod opening;
mod read;
mod room;
mod settings;
mod sync;
mod upkeep;
mod write;

use std::path::PathBuf;
use std::sync::Arc;

use commit::Standing;
pub(crate) use commit::{Commit, Watermark};
use following::Following;
use leading::Leading;
use millstream_cluster::{Leadership, PartitionKey, Refusal, is_internal_topic};
use millstream_protocol::{ErrorCode, Offset, TopicPartition};
use millstream_storage::{PartitionLog, StorageError};
use opening::{LastFailure, State};
use parking_lot::Mutex;
pub(crate) use read::{OffsetQuery, Read, ReadLimits, for_each_record};
use room::LongHolds;
pub(crate) use settings::{Role, Settings};
pub(crate) use sync::SyncQueue;
use sync::Syncing;
use tokio::sync::watch;
pub(crate) use write::Urgency;

use crate::clock::millis;
use crate::fenced_disk::FencedDisk;
use crate::host::Host;
use crate::metrics::Traffic;

/// A topic that opts out of fsync is still synced in the background after this many bytes, since
/// recovery has to read whatever is not.
const MAX_UNSYNCED_BYTES: usize = 32 << 20;

pub(crate) struct Partition {
    pub key: PartitionKey,
    pub name: TopicPartition,
    pub traffic: Traffic,
    host: Arc<Host>,
    topic_dir: Arc<PathBuf>,
    settings: Mutex<Arc<Settings>>,
    state: Mutex<State>,
    last_failure: Mutex<LastFailure>,
    long_holds: LongHolds,
    /// The disk of the latest opening. Blocking threads hold this to open or close the log.
    opening: Mutex<Option<Arc<FencedDisk>>>,
    /// Held by the blocking thread that compacts.
    compacting: Mutex<()>,
}

/// One opening of the log. Dropping it tells every waiter that its offsets are in doubt.
struct OpenLog {
    log: PartitionLog,
    settings: Arc<Settings>,
    /// Replaced with each leader epoch, as is the duty.
    watermark: watch::Sender<Watermark>,
    duty: Duty,
    syncing: Syncing,
}

enum Duty {
    Leading(Box<Leading>),
    Following(Following),
}

impl OpenLog {
    fn high_watermark(&self) -> Offset {
        self.watermark.borrow().offset
    }

    /// How far this replica counts towards a commit.
    fn durable_offset(&self) -> Offset {
        if self.settings.config.fsync { self.log.synced_offset() } else { self.log.end_offset() }
    }

    /// Refuses with `code` while a new leader's high watermark may be below one already given out.
    fn check_high_watermark_is_current(&self, code: ErrorCode) -> Result<(), Refusal> {
        match &self.duty {
            Duty::Leading(leading) if leading.leadership.is_current(self.high_watermark()) => {
                Ok(())
            }
            _ => Err(Refusal::new(code, "the leader has yet to hear from the other replicas")),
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
            name: TopicPartition { topic, partition: key.partition },
            traffic: Traffic::default(),
            host,
            topic_dir,
            settings: Mutex::new(settings),
            state: Mutex::new(State::Unopened),
            last_failure: Mutex::default(),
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

    pub(crate) fn reconfigure(self: &Arc<Self>, settings: Arc<Settings>) {
        let earlier = std::mem::replace(&mut *self.settings.lock(), settings.clone());
        if settings.role == Role::None && earlier.role != Role::None {
            self.host.sweep_is_due.notify_one();
        }
        // A log that is not open picks them up when it opens.
        if let State::Open(open) = &mut *self.state.lock() {
            let is_new_epoch = open.settings.state.leader_epoch != settings.state.leader_epoch;
            open.log.set_config(settings.log_config(&self.host.config, self.is_internal()));
            open.settings = settings;
            if is_new_epoch {
                self.begin_epoch(open);
            } else if let Duty::Leading(leading) = &mut open.duty {
                leading.leadership.adopt(
                    &open.settings.state,
                    open.log.end_offset(),
                    self.host.steady_ms(),
                );
            }
            // Nobody else may be waiting for the appends that a new leader must commit first.
            if open.durable_offset() < open.log.end_offset() {
                self.request_sync(open);
            }
            self.advance(open);
        }
    }

    /// Puts a log that has just been recovered to work.
    fn take_up(&self, mut log: PartitionLog) -> OpenLog {
        let settings = self.settings();
        log.set_config(settings.log_config(&self.host.config, self.is_internal()));
        // Only committed records are ever deleted.
        let watermark = Watermark { offset: log.start_offset(), standing: Standing::NotLeading };
        let (watermark, duty) =
            (watch::Sender::new(watermark), Duty::Following(Following::default()));
        let mut open = OpenLog { log, settings, watermark, duty, syncing: Syncing::default() };
        self.begin_epoch(&mut open);
        self.advance(&mut open);
        open
    }

    fn begin_epoch(&self, open: &mut OpenLog) {
        open.watermark.send_modify(|watermark| watermark.standing = Standing::NotLeading);
        let last = *open.watermark.borrow();
        open.watermark = watch::Sender::new(last);
        open.duty = match open.settings.role {
            Role::Leader => {
                let max_lag_ms = millis(self.host.config.replication.max_lag);
                let (state, end) = (&open.settings.state, open.log.end_offset());
                let leadership = Leadership::new(state, end, max_lag_ms, self.host.steady_ms());
                Duty::Leading(Box::new(Leading::new(leadership)))
            }
            Role::Follower | Role::None => Duty::Following(Following::default()),
        };
    }

    /// Draws the consequences of any change of the log, its settings or its followers.
    fn advance(&self, open: &mut OpenLog) {
        let (durable, earlier) = (open.durable_offset(), *open.watermark.borrow());
        let (reached, standing) = match &open.duty {
            Duty::Leading(leading) => match leading.leadership.committed(durable) {
                None => (None, Standing::BelowMinimum),
                committed => (committed, Standing::Leading),
            },
            Duty::Following(following) => {
                (following.marks.map(|it| it.high_watermark.min(durable)), Standing::NotLeading)
            }
        };
        // Only a follower's log shrinks or leaps, when it is cut or begun again.
        let (start, end) = (open.log.start_offset(), open.log.end_offset());
        let offset = reached.map_or(earlier.offset, |it| it.max(earlier.offset)).clamp(start, end);
        if earlier != (Watermark { offset, standing }) {
            open.log.advance_high_watermark(offset);
            open.watermark.send_replace(Watermark { offset, standing });
        }
        match standing {
            Standing::NotLeading => self.inform_leader(open),
            Standing::Leading | Standing::BelowMinimum => self.inform_followers(open),
        }
    }

    /// Has an internal topic compacted if it has more than the `earlier` count of segments.
    fn note_segments(&self, open: &OpenLog, earlier: usize) {
        if open.log.segment_count() > earlier && self.is_internal() {
            self.host.internal_segment_closed.notify_one();
        }
    }

    fn with_log<R>(
        &self,
        act: impl FnOnce(&mut OpenLog) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let mut state = self.state.lock();
        let open = match &mut *state {
            State::Open(open) => open,
            State::Offline(fault) => return Err(fault.cause.clone()),
            State::Retired(cause) => return Err(cause.clone()),
            State::Unopened => return Err(storage_failure(format!("{} is not open", self.name))),
        };
        match act(open) {
            Err(cause) if self.is_fatal(open, &cause) => Err(self.go_offline(&mut state, cause)),
            result => result,
        }
    }

    /// As [`with_log`](Self::with_log), for what only the leader may do.
    fn with_led_log<R>(
        &self,
        act: impl FnOnce(&mut OpenLog) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        self.with_log(|open| open.settings.check_leader(None).and_then(|()| act(open)))
    }

    pub(crate) async fn open_as_leader(self: &Arc<Self>) -> Result<(), Refusal> {
        self.settings().check_leader(None)?;
        self.open().await
    }

    /// Looks at this node's replica without I/O.
    pub(crate) async fn inspect<R>(
        self: &Arc<Self>,
        look: impl FnOnce(&PartitionLog) -> R,
    ) -> Result<R, Refusal> {
        self.open().await?;
        self.with_log(|open| Ok(look(&open.log)))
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
