//! A commit: send barriers through the tasks, write what they sealed in one transaction, and only
//! then apply it to local state.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use millstream_client::{
    CommittedOffset, Delivery, GroupHandle, GroupOffsets, MembershipGuard, Producer,
    ProducerOptions,
};
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{Offset, TopicPartition};
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::tasks::Tasks;
use crate::state::{Change, Store};
use crate::task::{Piece, TaskId, dead_letters};

/// A task whose barrier takes longer than this joins a later commit, and holds up no other.
const DRAIN_PATIENCE: Duration = Duration::from_millis(100);

const BATCH_BYTES: usize = 512 << 10;
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Committer {
    shared: Arc<Shared>,
    group: GroupHandle,
    producer: Producer,
    /// How far repartition topics have been consumed since they were last trimmed.
    consumed: BTreeMap<TopicPartition, Offset>,
    last_trim: Instant,
}

/// An open transaction, and what is to happen once it has committed.
struct Transaction {
    /// Holds rebalances back.
    membership: MembershipGuard,
    began: Instant,
    offsets: GroupOffsets,
    /// With the delivery of the last batch of each store's changes, and that batch's length.
    changes: Vec<(Store, Arc<[Change]>, Delivery, u64)>,
    late: u64,
    dead_letters: u64,
}

impl Committer {
    /// Starts the instance's producer, which aborts whatever its last one left open.
    pub(super) async fn start(shared: &Arc<Shared>, group: &GroupHandle) -> Result<Self, Error> {
        let config = ProducerOptions::default()
            .transactional_id(format!("{}-{}", shared.settings.name, shared.instance))
            .transaction_timeout(shared.settings.session_timeout)
            .batch_bytes(shared.topics.min_batch_limit().unwrap_or(BATCH_BYTES).min(BATCH_BYTES));
        Ok(Self {
            producer: shared.client().producer(config).await?,
            shared: shared.clone(),
            group: group.clone(),
            consumed: BTreeMap::new(),
            last_trim: Instant::now(),
        })
    }

    /// Commits every task that has work and drains promptly, and waits longer for those in
    /// `awaited`. After an error the tasks must be dropped.
    pub(super) async fn commit(
        &mut self,
        tasks: &mut Tasks,
        awaited: BTreeSet<TaskId>,
    ) -> Result<(), Error> {
        self.shared.forget_output();
        for task in tasks.running.values_mut().filter(|task| task.has_work_to_commit()) {
            task.begin_commit();
        }
        let mut transaction = None;
        let spilled = self.drain(tasks, awaited, &mut transaction).await?;

        if let Some(id) = spilled.iter().find(|id| !tasks.running.contains_key(id)) {
            let problem = format!("{id} failed with some of its outputs in the transaction");
            let kind = millstream_client::ErrorKind::MustAbort;
            return Err(Error::from(millstream_client::Error::new(kind, problem)));
        }

        let mut drained = Vec::new();
        for (id, task) in &mut tasks.running {
            if !task.is_draining() {
                drained.extend(task.barrier.take().map(|barrier| (task.host.clone(), barrier)));
            } else if spilled.contains(id) {
                return Err(too_slow(*id, self.shared.settings.session_timeout));
            }
        }
        let pieces = drained.iter().flat_map(|(host, barrier)| host.take(*barrier, |_| true));
        self.write(pieces.collect(), &mut transaction).await?;
        if let Some(transaction) = transaction {
            self.end(transaction).await?;
        }
        drained.iter().for_each(|(host, barrier)| host.mark_applied(*barrier));
        self.shared.commits.send_replace(());
        if self.last_trim.elapsed() >= TRIM_INTERVAL {
            self.trim().await;
        }
        Ok(())
    }

    /// Waits for the barriers. A task with too much output to hold has some written ahead, and
    /// this transaction then cannot commit without it. Returns those tasks.
    async fn drain(
        &self,
        tasks: &mut Tasks,
        awaited: BTreeSet<TaskId>,
        transaction: &mut Option<Transaction>,
    ) -> Result<BTreeSet<TaskId>, Error> {
        let began = Instant::now();
        let mut spilled = BTreeSet::new();
        loop {
            let mut barriers = Vec::new();
            let mut patience = DRAIN_PATIENCE;
            // Borrowed mutably, since a task is not `Sync` and this future must be `Send`.
            for (&id, task) in tasks.running.iter_mut().filter(|(_, task)| task.is_draining()) {
                let barrier = task.barrier.expect("it is draining");
                // Writing ahead for a stalled task would keep the transaction open.
                if task.host.is_blocked() && !task.host.is_stalled() {
                    let outputs =
                        task.host.take(barrier, |piece| matches!(piece, Piece::Output(..)));
                    spilled.extend((!outputs.is_empty()).then_some(id));
                    self.write(outputs, transaction).await?;
                }
                let is_needed = awaited.contains(&id) || spilled.contains(&id);
                if is_needed {
                    patience = self.shared.settings.session_timeout;
                }
                if is_needed || began.elapsed() < DRAIN_PATIENCE {
                    let run = task.run.clone();
                    barriers.push(async move { run.barriers().reached(barrier).await });
                }
            }
            if barriers.is_empty() || began.elapsed() >= patience {
                return Ok(spilled);
            }
            let next_look =
                if began.elapsed() < DRAIN_PATIENCE { DRAIN_PATIENCE } else { patience };
            tokio::select! {
                _ = join_all(barriers) => {}
                failure = poll_fn(|cx| tasks.poll_failure(cx)) => failure?,
                () = self.shared.wake_committer.notified() => {}
                () = sleep_until(began + next_look) => {}
            }
        }
    }

    /// Adds pieces to the transaction, opening it if need be.
    async fn write(
        &self,
        pieces: Vec<Piece>,
        transaction: &mut Option<Transaction>,
    ) -> Result<(), Error> {
        if pieces.is_empty() {
            return Ok(());
        }
        let transaction = match transaction {
            Some(transaction) => transaction,
            None => transaction.insert(self.begin().await?),
        };
        let mut failures = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Output(partition, batch, _backlog) => {
                    self.producer.send_batch(&partition, batch).await?;
                }
                Piece::Changes(store, changes) => {
                    if let Some((delivery, records)) =
                        self.write_changelog(&store, &changes).await?
                    {
                        transaction.changes.push((store, changes, delivery, records));
                    }
                }
                Piece::Position(partition, offset, progress) => {
                    let committed = CommittedOffset::new(offset, progress.encode());
                    transaction.offsets.insert(partition, committed);
                }
                Piece::Busy => {}
                Piece::Failed(error) => failures.push(error),
                Piece::Late(count) => transaction.late += count,
                Piece::DeadLetters(count) => transaction.dead_letters += count,
            }
        }
        transaction.dead_letters += failures.len() as u64;
        self.write_dead_letters(failures).await
    }

    async fn write_dead_letters(&self, failures: Vec<Error>) -> Result<(), Error> {
        let topic = self.shared.settings.dead_letters.as_ref().filter(|_| !failures.is_empty());
        let Some(topic) = topic else { return Ok(()) };
        let layout = self.shared.topics.layout(topic).expect("it was opened at the start");
        for (partition, batch) in dead_letters(self.shared.client(), failures, layout).await? {
            let partition = TopicPartition { topic: topic.clone(), partition };
            self.producer.send_batch(&partition, batch).await?;
        }
        Ok(())
    }

    async fn begin(&self) -> Result<Transaction, Error> {
        let membership = self.group.hold().await?;
        self.producer.begin()?;
        let (offsets, changes) = Default::default();
        Ok(Transaction {
            membership,
            began: Instant::now(),
            offsets,
            changes,
            late: 0,
            dead_letters: 0,
        })
    }

    /// Sends `changes`, and gives the delivery and the length of the last batch.
    async fn write_changelog(
        &self,
        store: &Store,
        changes: &[Change],
    ) -> Result<Option<(Delivery, u64)>, Error> {
        let now = Timestamp::now().as_millis();
        let (mut changes, mut last) = (changes.iter().peekable(), None);
        while changes.peek().is_some() {
            let mut batch = BatchBuilder::new();
            while let Some(Change { key, value }) = changes.next_if(|Change { key, value }| {
                batch.is_empty()
                    || !batch.would_exceed(BATCH_BYTES, now, Some(key), value.as_deref(), [])
            }) {
                batch.push(now, Some(key), value.as_deref(), []);
            }
            let records = batch.len() as u64;
            let delivery = self.producer.send_batch(&store.changelog, batch).await;
            last = Some((delivery?, records));
        }
        Ok(last)
    }

    async fn end(&mut self, transaction: Transaction) -> Result<(), Error> {
        let Transaction { membership, began, offsets, changes, late, dead_letters } = transaction;
        // The group checks that this is a member, but not that it owns these partitions.
        let is_assigned = |at: &TopicPartition| {
            self.shared.plan.sections.iter().any(|section| section.inputs[0].topic == at.topic)
        };
        if let Some(lost) = offsets.keys().find(|at| is_assigned(at) && !membership.owns(at)) {
            let problem = format!("{lost} has gone to another instance");
            return Err(Error::from(millstream_client::Error::new(
                millstream_client::ErrorKind::NotMember,
                problem,
            )));
        }
        let is_repartition = |topic| {
            self.shared.plan.inputs().any(|input| input.is_repartition && input.topic == topic)
        };
        let consumed = offsets.iter().filter(|(at, _)| is_repartition(at.topic.clone()));
        let consumed: Vec<_> =
            consumed.map(|(at, committed)| (at.clone(), committed.offset)).collect();

        // The offsets carry the membership, which is what fences a zombie's outputs too.
        self.producer.send_offsets(&membership, offsets)?;
        self.producer.commit().await?;
        drop(membership);
        self.shared.settings.counters.commit_time.record(began.elapsed());

        {
            let mut summary = self.shared.summary.lock();
            summary.commits += 1;
            summary.late += late;
            summary.dead_letters += dead_letters;
        }
        self.consumed.extend(consumed);
        let mut committed = Vec::with_capacity(changes.len());
        for (store, changes, delivery, records) in changes {
            committed.push((store, changes, delivery.await? + records));
        }
        Store::apply_all(committed).await
    }

    async fn trim(&mut self) {
        self.last_trim = Instant::now();
        let consumed = std::mem::take(&mut self.consumed);
        if let Err(error) = self.shared.client().delete_records(consumed).await {
            tracing::warn!("cannot trim the app's repartition topics: {error}");
        }
    }

    /// Aborts an open transaction, which would hold readers up until it timed out.
    pub(super) async fn finish(mut self) {
        _ = self.producer.abort().await;
        self.trim().await;
    }
}

fn too_slow(task: TaskId, timeout: Duration) -> Error {
    let problem = format!(
        "{task} made outputs for over {timeout:?} without finishing a record, and one transaction \
         must hold them all; raise `App::session_timeout`"
    );
    Error::new(ErrorKind::TimedOut, problem)
}
