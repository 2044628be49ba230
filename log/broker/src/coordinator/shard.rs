//! One state machine and the partition that stores its records.
//!
//! Records are replayed as soon as they are appended, so that handlers share fsyncs, and answers
//! are held back until everything they may depend on is committed. If an fsync fails or the leader
//! changes, the machine may be ahead of its log, and is rebuilt from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_cluster::{PartitionKey, Refusal};
use millstream_protocol::batch::{BatchBuilder, Compression};
use millstream_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Effects, Machine, StoredRecord, Ticket};
use crate::Clock;
use crate::partition::{Commit, Partition, Role, Urgency};

const UNAVAILABLE: ErrorCode = ErrorCode::COORDINATOR_NOT_AVAILABLE;
/// How long a request waits for a new leader to commit what its predecessor left.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);
/// The most that one request may add to an internal topic.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// A handler cannot wait for a new segment, so one is begun when there is less room than this.
const USUAL_BATCH_BYTES: usize = 16 << 10;

pub(crate) struct Shard<M: Machine> {
    partition: Arc<Partition>,
    config: M::Config,
    clock: Clock,
    deadline_moved: Arc<Notify>,
    loaded: Mutex<Option<Loaded<M>>>,
    loading: tokio::sync::Mutex<()>,
    load_failure: Mutex<Option<Refusal>>,
}

struct Loaded<M: Machine> {
    machine: M,
    last_write: Commit,
    waiters: BTreeMap<Ticket, oneshot::Sender<(M::Reply, Commit)>>,
    next_ticket: u64,
}

impl<M: Machine> Shard<M> {
    pub(super) fn new(
        partition: Arc<Partition>,
        config: M::Config,
        clock: Clock,
        deadline_moved: Arc<Notify>,
    ) -> Self {
        let (loaded, loading, load_failure) = Default::default();
        Self { partition, config, clock, deadline_moved, loaded, loading, load_failure }
    }

    pub(crate) fn key(&self) -> PartitionKey {
        self.partition.key
    }

    pub(crate) fn leader_epoch(&self) -> LeaderEpoch {
        self.partition.settings().state.leader_epoch
    }

    /// The node that coordinates this shard's groups or transactions.
    pub(crate) fn leader(&self) -> Option<NodeId> {
        self.partition.settings().state.leader
    }

    pub(crate) fn is_led_here(&self) -> bool {
        self.partition.settings().role == Role::Leader
    }

    fn unavailable(&self) -> ErrorCode {
        if self.is_led_here() { UNAVAILABLE } else { ErrorCode::NOT_COORDINATOR }
    }

    /// Runs `handler`, and returns once its records and all that it read are durable.
    pub(crate) async fn run<R>(
        &self,
        handler: impl FnOnce(&mut M, &mut Effects<M>) -> R,
    ) -> Result<R, ErrorCode> {
        let (result, commit) = self.start(Urgency::Now, handler).await?;
        self.durable(commit).await?;
        Ok(result)
    }

    /// Runs `handler`, and returns at once with what must be durable before its result is acted on.
    pub(crate) async fn start<R>(
        &self,
        urgency: Urgency,
        handler: impl FnOnce(&mut M, &mut Effects<M>) -> R,
    ) -> Result<(R, Commit), ErrorCode> {
        self.get_ready().await?;
        self.with_loaded(|loaded| {
            Ok((self.step(loaded, urgency, handler)?, loaded.last_write.clone()))
        })
    }

    /// Runs a handler that answers its ticket now or on some later event.
    pub(crate) async fn ask(
        &self,
        handler: impl FnOnce(&mut M, Ticket, &mut Effects<M>) -> Result<(), ErrorCode>,
    ) -> Result<M::Reply, ErrorCode> {
        self.get_ready().await?;
        let (sender, receiver) = oneshot::channel();
        self.with_loaded(|loaded| {
            let ticket = Ticket(loaded.next_ticket);
            loaded.next_ticket += 1;
            loaded.waiters.insert(ticket, sender);
            let accepted =
                self.step(loaded, Urgency::Now, |machine, out| handler(machine, ticket, out));
            accepted.flatten().inspect_err(|_| drop(loaded.waiters.remove(&ticket)))
        })?;
        let (reply, commit) = receiver.await.map_err(|_| self.unavailable())?;
        self.durable(commit).await?;
        Ok(reply)
    }

    /// Looks at the machine without loading it or waiting.
    pub(crate) fn peek<R>(&self, look: impl FnOnce(&M) -> R) -> Result<R, ErrorCode> {
        self.with_loaded(|loaded| Ok(look(&loaded.machine)))
    }

    pub(crate) async fn durable(&self, commit: Commit) -> Result<(), ErrorCode> {
        self.partition.committed(commit).await.map_err(|_| {
            // The timer reloads this shard even if no request comes.
            self.deadline_moved.notify_one();
            self.unavailable()
        })
    }

    pub(super) async fn next_deadline(&self) -> Result<Option<i64>, ErrorCode> {
        self.load().await?;
        self.peek(M::next_deadline)
    }

    fn with_loaded<R>(
        &self,
        act: impl FnOnce(&mut Loaded<M>) -> Result<R, ErrorCode>,
    ) -> Result<R, ErrorCode> {
        let mut loaded = self.loaded.lock();
        loaded.take_if(|loaded| loaded.last_write.is_void());
        act(loaded.as_mut().ok_or_else(|| self.unavailable())?)
    }

    fn step<R>(
        &self,
        loaded: &mut Loaded<M>,
        urgency: Urgency,
        handler: impl FnOnce(&mut M, &mut Effects<M>) -> R,
    ) -> Result<R, ErrorCode> {
        let deadline_before = loaded.machine.next_deadline().unwrap_or(i64::MAX);
        let mut effects = Effects::at(self.clock.now());
        let result = handler(&mut loaded.machine, &mut effects);
        let Effects { now, records, replies } = effects;

        let stored = self.append(loaded, &records, urgency, now.wall_ms);
        for record in records {
            match stored {
                Ok(through) => loaded.machine.replay(record, through, now),
                Err(_) => loaded.machine.abandon(record, now),
            }
        }
        for (ticket, reply) in replies {
            if let (Some(waiter), Ok(_)) = (loaded.waiters.remove(&ticket), stored) {
                // Its connection may have closed.
                let _ = waiter.send((reply, loaded.last_write.clone()));
            }
        }
        if loaded.machine.next_deadline().is_some_and(|deadline| deadline < deadline_before) {
            self.deadline_moved.notify_one();
        }
        stored.map(|_| result)
    }

    fn append(
        &self,
        loaded: &mut Loaded<M>,
        records: &[M::Record],
        urgency: Urgency,
        wall_ms: i64,
    ) -> Result<Offset, ErrorCode> {
        if records.is_empty() {
            return Ok(loaded.last_write.through());
        }
        let mut batch = BatchBuilder::new();
        for (key, value) in records.iter().map(StoredRecord::encode) {
            if batch.would_exceed(MAX_BATCH_BYTES, wall_ms, Some(&key), value.as_deref(), []) {
                return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
            }
            batch.push(wall_ms, Some(&key), value.as_deref(), []);
        }
        let batch = batch.finish(Compression::None, None, false);
        // A reader may have recovered the partition since the last look.
        let is_same_log = |_: &_| match loaded.last_write.is_void() {
            true => Err(Refusal::new(UNAVAILABLE, "the partition was recovered")),
            false => Ok(()),
        };
        let commit = self
            .partition
            .append(&batch, urgency, is_same_log)
            .map_err(|_| self.unavailable())?
            .commit;
        let through = commit.through();
        if urgency == Urgency::Now {
            loaded.last_write = commit;
        }
        Ok(through)
    }

    async fn get_ready(&self) -> Result<(), ErrorCode> {
        if self.is_led_here() {
            self.partition.make_room_if_used(USUAL_BATCH_BYTES).await;
        }
        self.load().await
    }

    async fn load(&self) -> Result<(), ErrorCode> {
        if self.peek(|_| ()).is_ok() {
            return Ok(());
        }
        if !self.is_led_here() {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let failed = |refusal: Refusal| {
            // Every request tries again.
            let earlier = self.load_failure.lock().replace(refusal.clone());
            if self.is_led_here() && earlier.as_ref() != Some(&refusal) {
                tracing::error!(partition = %self.partition.name, "a coordinator cannot load: {refusal}");
            }
            self.unavailable()
        };
        // Records that are not committed may yet be undone, so nothing may be answered from them.
        let last_write = self.partition.commit_of_all().await.map_err(failed)?;
        if !matches!(
            tokio::time::timeout(LOAD_PATIENCE, last_write.clone().wait()).await,
            Ok(Ok(()))
        ) {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        }
        let _loading = self.loading.lock().await;
        if self.peek(|_| ()).is_ok() {
            return Ok(());
        }
        let (machine, clock) = (M::new(self.config), self.clock);
        let replay = move |machine: &mut M, key: &[u8], value: Option<&[u8]>| {
            machine.replay(M::Record::decode(key, value)?, Offset(0), clock.now());
            Ok(())
        };
        let mut machine = self.partition.replay(machine, replay).await.map_err(failed)?;
        machine.resume(clock.now());
        self.load_failure.lock().take();
        *self.loaded.lock() =
            Some(Loaded { machine, last_write, waiters: BTreeMap::new(), next_ticket: 0 });
        self.deadline_moved.notify_one();
        Ok(())
    }
}
