//! Opening a partition's log, taking it offline when it fails, and giving it up.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use millstream_cluster::Refusal;
use millstream_protocol::ErrorCode;
use millstream_storage::{Disk, PartitionLog};

use super::{OpenLog, Partition, Role, refusal, storage_failure};
use crate::fenced_disk::FencedDisk;

/// How long a partition stays offline before it may be recovered.
const RECOVERY_DELAY_MS: i64 = 1000;
/// Each failure of a replica interrupts its leader, so one that goes on failing waits longer, up
/// to this.
const MAX_RECOVERY_DELAY_MS: i64 = 16_000;

pub(super) enum State {
    Unopened,
    Open(Box<OpenLog>),
    Offline(Box<Fault>),
    /// Its topic is deleted, or the broker has shut down.
    Retired(Refusal),
}

pub(super) struct Fault {
    pub(super) cause: Refusal,
    until_ms: i64,
    /// Records that were synced are unreadable.
    is_damaged: bool,
    may_have_lost_data: bool,
    /// The controller has yet to hear of it. Until then the other replicas count on this one.
    is_unreported: bool,
}

/// When a partition last failed, and how long it then rested.
#[derive(Clone, Copy, Default)]
pub(super) struct LastFailure {
    at_ms: i64,
    delay_ms: i64,
}

impl Partition {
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
        let state = self.state.lock();
        let settings = || self.settings();
        match &*state {
            State::Open(_) => Ok(true),
            State::Retired(cause) => Err(cause.clone()),
            _ if settings().role == Role::None => Err(settings().not_leader()),
            State::Unopened => Ok(false),
            State::Offline(fault) => {
                let is_resting = fault.is_unreported || self.host.steady_ms() < fault.until_ms;
                // What is left of it may be the best copy there is.
                let is_kept = fault.is_damaged && settings().state.leader.is_none();
                if is_resting || is_kept { Err(fault.cause.clone()) } else { Ok(false) }
            }
        }
    }

    fn dir(&self) -> PathBuf {
        self.topic_dir.join(self.key.partition.to_string())
    }

    pub(super) fn open_blocking(&self) -> Result<(), Refusal> {
        let mut opening = self.opening.lock();
        if self.is_open()? {
            return Ok(());
        }
        let disk = FencedDisk::new(self.host.disk.clone());
        if let Some(earlier) = opening.replace(disk.clone()) {
            earlier.fence();
        }
        let settings = self.settings();
        let is_damaged = matches!(&*self.state.lock(), State::Offline(fault) if fault.is_damaged);
        let is_relied_on =
            settings.state.complete_replicas().any(|id| id == self.host.config.node_id);
        if is_damaged && !is_relied_on && settings.state.leader.is_some() {
            tracing::warn!("replacing the damaged replica of {} with its leader's", self.name);
            self.remove_files().map_err(|error| storage_failure(error.to_string()))?;
        }
        let config = settings.log_config(&self.host.config, self.is_internal());
        let opened = PartitionLog::open(disk, self.dir(), config, self.host.wall_ms());

        let mut state = self.state.lock();
        match (opened, &*state) {
            (_, State::Retired(cause)) => Err(cause.clone()),
            (Ok(log), _) => {
                *state = State::Open(Box::new(self.take_up(log)));
                Ok(())
            }
            (Err(error), _) => Err(self.go_offline(&mut state, refusal(error))),
        }
    }

    /// Whether `cause`, which a call on the open log gave, ends its use.
    pub(super) fn is_fatal(&self, open: &OpenLog, cause: &Refusal) -> bool {
        let (state, own) = (&open.settings.state, self.host.config.node_id);
        let in_sync = &state.in_sync_replicas;
        open.log.is_offline()
            || match cause.code {
                // Without another whole copy, the undamaged records are better than none.
                ErrorCode::CORRUPT_MESSAGE => state.complete_replicas().any(|id| id != own),
                // A full or failing disk steps aside only if the others can go on without it.
                // Disks tend to fill together, and deleting records needs them in sync.
                ErrorCode::KAFKA_STORAGE_ERROR => {
                    in_sync.contains(&own) && in_sync.len() > state.min_in_sync as usize
                }
                _ => false,
            }
    }

    /// Gives what clients are told.
    pub(super) fn go_offline(&self, state: &mut State, mut cause: Refusal) -> Refusal {
        if !self.host.tasks.is_stopped() {
            tracing::error!("{} is offline: {cause}", self.name);
        }
        let (settings, own, now_ms) =
            (self.settings(), self.host.config.node_id, self.host.steady_ms());
        let (was_open, is_replicated) =
            (matches!(state, State::Open(_)), settings.state.replicas.len() > 1);
        let is_damaged = cause.code == ErrorCode::CORRUPT_MESSAGE && is_replicated;
        let may_have_lost_data = is_damaged || was_open && !settings.config.fsync;
        let is_counted_on = settings.state.in_sync_replicas.contains(&own)
            || may_have_lost_data && settings.state.eligible_replicas.contains(&own);
        let is_unreported = is_replicated && (was_open || is_counted_on);
        if is_unreported {
            self.host.to_report.add(self.key);
        }
        if is_damaged {
            // Unlike the other, this code sends clients to look for a new leader.
            cause.code = ErrorCode::KAFKA_STORAGE_ERROR;
        }
        let mut last = self.last_failure.lock();
        let is_repeated = is_replicated && now_ms - last.at_ms < 2 * last.delay_ms;
        let delay_ms = if is_repeated { 2 * last.delay_ms } else { RECOVERY_DELAY_MS };
        *last = LastFailure { at_ms: now_ms, delay_ms: delay_ms.min(MAX_RECOVERY_DELAY_MS) };
        let until_ms = now_ms + last.delay_ms;
        let fault =
            Fault { cause: cause.clone(), until_ms, is_damaged, may_have_lost_data, is_unreported };
        *state = State::Offline(Box::new(fault));
        cause
    }

    /// Whether data may have been lost, if there is a failure that the controller must hear of.
    pub(crate) fn unreported_fault(&self) -> Option<bool> {
        match &*self.state.lock() {
            State::Offline(fault) if fault.is_unreported => Some(fault.may_have_lost_data),
            _ => None,
        }
    }

    pub(crate) fn note_fault_reported(&self) {
        if let State::Offline(fault) = &mut *self.state.lock() {
            fault.is_unreported = false;
        }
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

    /// Blocks while it removes the log, unless this node has become a replica again.
    pub(crate) fn discard(&self) -> io::Result<()> {
        let mut opening = self.opening.lock();
        match &mut *self.state.lock() {
            State::Retired(_) => return Ok(()),
            _ if self.settings().role != Role::None => return Ok(()),
            state => *state = State::Unopened,
        }
        opening.take().inspect(|disk| disk.fence());
        self.remove_files()
    }

    fn remove_files(&self) -> io::Result<()> {
        let removed = self.host.disk.remove_dir_all(&self.dir());
        removed
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}
