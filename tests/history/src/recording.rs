//! Recording a history from many tasks or threads. No call waits, and no handle borrows.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::{
    Ending, FinalRead, Isolation, OffsetCommit, OffsetFetch, Operation, Outcome, Poll, Record,
    Report, Seek, Time, Transaction, Write, check,
};

/// The operations so far. Clones share them. Its clock counts calls, so a simulation's jumping
/// clocks do not disturb it.
#[derive(Clone, Debug, Default)]
pub struct History(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    operations: Mutex<Vec<Operation>>,
    clock: AtomicU64,
}

impl History {
    /// A producer or consumer. Use a new name for each one that runs at the same time as another.
    pub fn process(&self, name: impl Display) -> Process {
        Process { history: self.clone(), name: name.to_string() }
    }

    /// A number greater than any that this history has given before.
    pub fn unique_value(&self) -> u64 {
        self.now()
    }

    /// Records a whole partition, as read under `read_committed` at the end.
    pub fn final_read(&self, partition: impl Display, records: impl IntoIterator<Item = Record>) {
        self.push(Operation::FinalRead(FinalRead {
            partition: partition.to_string(),
            records: records.into_iter().collect(),
            ended: self.now(),
        }));
    }

    /// Runs every check.
    pub fn check(&self) -> Report {
        check(&self.0.operations.lock())
    }

    /// A copy of the operations, to compare two runs of one seed.
    pub fn operations(&self) -> Vec<Operation> {
        self.0.operations.lock().clone()
    }

    /// Writes the operations as `check-history` reads them.
    pub fn write_json_lines(&self, mut output: impl io::Write) -> io::Result<()> {
        for operation in self.0.operations.lock().iter() {
            serde_json::to_writer(&mut output, operation)?;
            writeln!(output)?;
        }
        output.flush()
    }

    fn now(&self) -> Time {
        self.0.clock.fetch_add(1, Ordering::SeqCst)
    }

    fn push(&self, operation: Operation) -> Entry {
        let mut operations = self.0.operations.lock();
        operations.push(operation);
        Entry { history: self.clone(), index: operations.len() - 1 }
    }
}

#[derive(Debug)]
struct Entry {
    history: History,
    index: usize,
}

impl Entry {
    fn update(&self, change: impl FnOnce(&mut Operation)) {
        change(&mut self.history.0.operations.lock()[self.index]);
    }

    fn settle(self, outcome: Outcome, offset: Option<u64>) {
        let ended = self.history.now();
        self.update(|operation| match operation {
            Operation::Send(send) => (send.outcome, send.offset) = (outcome, offset),
            Operation::OffsetCommit(commit) => {
                (commit.outcome, commit.ended) = (outcome, Some(ended));
            }
            Operation::Transaction(transaction) => {
                transaction.ending = match (transaction.ending, outcome) {
                    (Ending::Unknown { asked }, Outcome::Succeeded) => {
                        Ending::Committed { asked, ended }
                    }
                    _ => Ending::Aborted,
                };
            }
            _ => unreachable!("{operation:?} was recorded complete"),
        });
    }
}

/// One producer or consumer.
#[derive(Clone, Debug)]
pub struct Process {
    history: History,
    name: String,
}

impl Process {
    /// Call it just before sending, in the order that the producer is given the records, and once
    /// for a record however often it is retried.
    pub fn send(&self, partition: impl Display, value: u64) -> PendingSend {
        self.send_in(None, partition.to_string(), value)
    }

    /// Begins a transaction.
    pub fn begin(&self) -> OpenTransaction {
        let id = self.history.now();
        let entry = self.history.push(Operation::Transaction(Transaction {
            process: self.name.clone(),
            id,
            ending: Ending::Open,
        }));
        OpenTransaction { process: self.clone(), id, entry }
    }

    /// Records the offsets and values that the consumer has just been given.
    pub fn polled(
        &self,
        isolation: Isolation,
        partition: impl Display,
        records: impl IntoIterator<Item = Record>,
    ) {
        let records: Vec<Record> = records.into_iter().collect();
        if !records.is_empty() {
            self.history.push(Operation::Poll(Poll {
                process: self.name.clone(),
                partition: partition.to_string(),
                isolation,
                records,
                ended: self.history.now(),
            }));
        }
    }

    /// The consumer reads from `offset` next. Call it at the start too, or the consumer may skip
    /// the first records unnoticed.
    pub fn seek(&self, partition: impl Display, offset: u64) {
        self.move_to(partition.to_string(), Some(offset));
    }

    /// The consumer was assigned the partition anew, and may go on from anywhere.
    pub fn reassigned(&self, partition: impl Display) {
        self.move_to(partition.to_string(), None);
    }

    /// Call it just before committing. Nothing makes a retried commit idempotent, so where an
    /// abandoned attempt can still arrive, record each attempt.
    pub fn commit_offset(&self, group: &str, partition: impl Display, offset: u64) -> Pending {
        self.commit_offset_in(None, group, partition.to_string(), offset)
    }

    /// Call it just before fetching an offset without `require_stable`.
    pub fn fetch_offset(&self, group: &str, partition: impl Display) -> PendingFetch {
        PendingFetch {
            process: self.clone(),
            group: group.to_owned(),
            partition: partition.to_string(),
            require_stable: false,
            began: self.history.now(),
        }
    }

    /// Call it just before fetching an offset with `require_stable`.
    pub fn fetch_stable_offset(&self, group: &str, partition: impl Display) -> PendingFetch {
        PendingFetch { require_stable: true, ..self.fetch_offset(group, partition) }
    }

    fn send_in(&self, transaction: Option<u64>, partition: String, value: u64) -> PendingSend {
        PendingSend(self.history.push(Operation::Send(Write {
            process: self.name.clone(),
            partition,
            value,
            transaction,
            outcome: Outcome::Unknown,
            offset: None,
        })))
    }

    fn move_to(&self, partition: String, offset: Option<u64>) {
        self.history.push(Operation::Seek(Seek { process: self.name.clone(), partition, offset }));
    }

    fn commit_offset_in(
        &self,
        transaction: Option<u64>,
        group: &str,
        partition: String,
        offset: u64,
    ) -> Pending {
        Pending(self.history.push(Operation::OffsetCommit(OffsetCommit {
            process: self.name.clone(),
            group: group.to_owned(),
            partition,
            offset,
            transaction,
            outcome: Outcome::Unknown,
            began: self.history.now(),
            ended: None,
        })))
    }
}

/// A transaction. If this is dropped it stays open, and none of it may ever take effect.
#[derive(Debug)]
pub struct OpenTransaction {
    process: Process,
    id: u64,
    entry: Entry,
}

impl OpenTransaction {
    /// As [`Process::send`].
    pub fn send(&self, partition: impl Display, value: u64) -> PendingSend {
        self.process.send_in(Some(self.id), partition.to_string(), value)
    }

    /// As [`Process::commit_offset`].
    pub fn commit_offset(&self, group: &str, partition: impl Display, offset: u64) -> Pending {
        self.process.commit_offset_in(Some(self.id), group, partition.to_string(), offset)
    }

    /// Call it just before asking for the commit.
    pub fn commit(self) -> Pending {
        let asked = self.process.history.now();
        self.entry.update(|operation| {
            if let Operation::Transaction(transaction) = operation {
                transaction.ending = Ending::Unknown { asked };
            }
        });
        Pending(self.entry)
    }

    /// The producer asks for an abort. Whether that is answered makes no difference.
    pub fn abort(self) {
        self.entry.settle(Outcome::Failed, None);
    }
}

/// A send, whose outcome stays unknown if this is dropped.
#[derive(Debug)]
#[must_use = "the outcome stays unknown"]
pub struct PendingSend(Entry);

impl PendingSend {
    /// It was acknowledged at `offset`, or with `None`, at an offset that was not given.
    pub fn succeeded(self, offset: impl Into<Option<u64>>) {
        self.0.settle(Outcome::Succeeded, offset.into());
    }

    /// No attempt at it can have been appended.
    pub fn failed(self) {
        self.0.settle(Outcome::Failed, None);
    }
}

/// A commit of a transaction or an offset, whose outcome stays unknown if this is dropped.
#[derive(Debug)]
#[must_use = "the outcome stays unknown"]
pub struct Pending(Entry);

impl Pending {
    /// It was acknowledged.
    pub fn succeeded(self) {
        self.0.settle(Outcome::Succeeded, None);
    }

    /// No attempt at it can take effect.
    pub fn failed(self) {
        self.0.settle(Outcome::Failed, None);
    }
}

/// A fetch of an offset, which leaves no trace if this is dropped.
#[derive(Debug)]
#[must_use = "only an answered fetch is recorded"]
pub struct PendingFetch {
    process: Process,
    group: String,
    partition: String,
    require_stable: bool,
    began: Time,
}

impl PendingFetch {
    /// It was answered, with `None` for "no offset".
    pub fn returned(self, offset: Option<u64>) {
        let Process { history, name } = self.process;
        history.push(Operation::OffsetFetch(OffsetFetch {
            process: name,
            group: self.group,
            partition: self.partition,
            require_stable: self.require_stable,
            offset,
            began: self.began,
            ended: history.now(),
        }));
    }
}
