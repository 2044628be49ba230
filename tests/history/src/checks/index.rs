//! A history arranged for the checks. No report depends on the order of a hash map.

use std::collections::{HashMap, HashSet};
use std::fmt;

use crate::{
    Ending, Isolation, Kind, OffsetCommit, OffsetFetch, Operation, Outcome, Record, Report, Time,
    Totals, Transaction, Write,
};

pub(super) const FINAL_READER: &str = "the final read";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place<'a> {
    pub partition: &'a str,
    pub offset: u64,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "offset {} of {}", self.offset, self.partition)
    }
}

/// One record, as a poll or the final read returned it.
#[derive(Clone, Copy)]
pub(super) struct Read<'a> {
    pub reader: &'a str,
    pub place: Place<'a>,
    pub value: u64,
    pub isolation: Isolation,
    pub time: Time,
}

#[derive(Default)]
pub(super) struct Index<'a> {
    pub operations: &'a [Operation],
    pub sends: Vec<&'a Write>,
    pub reads: Vec<Read<'a>>,
    pub offset_commits: Vec<&'a OffsetCommit>,
    pub offset_fetches: Vec<&'a OffsetFetch>,
    sends_by_value: HashMap<u64, &'a Write>,
    transactions: HashMap<u64, &'a Transaction>,
    first_committed_reads: HashMap<u64, Read<'a>>,
    final_values: HashSet<u64>,
    totals: Totals,
}

impl<'a> Index<'a> {
    pub(super) fn new(operations: &'a [Operation], report: &mut Report) -> Self {
        let mut index = Self { operations, ..Self::default() };
        for operation in operations {
            if let Err(detail) = index.add(operation) {
                report.add(Kind::MalformedHistory, detail);
            }
        }
        let of_sends = index.sends.iter().map(|send| send.transaction);
        let of_commits = index.offset_commits.iter().map(|commit| commit.transaction);
        for id in of_sends.chain(of_commits).flatten() {
            if !index.transactions.contains_key(&id) {
                let detail = format!("transaction {id} is used but not recorded");
                report.add(Kind::MalformedHistory, detail);
            }
        }
        for read in &index.reads {
            // Outside a transaction, whatever any consumer is given is committed.
            let send = index.send_of(read.value);
            let is_plain = send.is_some_and(|send| send.transaction.is_none());
            if is_plain || read.isolation == Isolation::ReadCommitted {
                let first = index.first_committed_reads.entry(read.value);
                let first = first.or_insert(*read);
                if read.time < first.time {
                    *first = *read;
                }
            }
        }
        index
    }

    fn add(&mut self, operation: &'a Operation) -> Result<(), String> {
        match operation {
            Operation::Send(send) => {
                if self.sends_by_value.insert(send.value, send).is_some() {
                    return Err(format!("value {} was sent twice", send.value));
                }
                self.sends.push(send);
            }
            Operation::Transaction(transaction) => {
                let Transaction { id, ending, .. } = *transaction;
                if self.transactions.insert(id, transaction).is_some() {
                    return Err(format!("two transactions have the id {id}"));
                }
                let is_committed = matches!(ending, Ending::Committed { .. });
                self.totals.committed_transactions += usize::from(is_committed);
            }
            Operation::Poll(poll) => {
                let (reader, partition) = (&poll.process, &poll.partition);
                self.add_reads(reader, partition, poll.isolation, &poll.records, poll.ended);
                self.totals.polled_records += poll.records.len();
            }
            Operation::FinalRead(read) => {
                let (isolation, records) = (Isolation::ReadCommitted, &read.records);
                self.add_reads(FINAL_READER, &read.partition, isolation, records, read.ended);
                let values = records.iter().map(|&(_, value)| value);
                self.final_values.extend(values);
                self.totals.final_records += records.len();
            }
            Operation::OffsetCommit(commit) => {
                if commit.outcome == Outcome::Succeeded && commit.ended.is_none() {
                    return Err(format!("{commit:?} succeeded without ending"));
                }
                self.offset_commits.push(commit);
            }
            Operation::OffsetFetch(fetch) => self.offset_fetches.push(fetch),
            Operation::Seek(_) => {}
        }
        Ok(())
    }

    fn add_reads(
        &mut self,
        reader: &'a str,
        partition: &'a str,
        isolation: Isolation,
        records: &[Record],
        time: Time,
    ) {
        let reads = records.iter().map(|&(offset, value)| Read {
            reader,
            place: Place { partition, offset },
            value,
            isolation,
            time,
        });
        self.reads.extend(reads);
    }

    pub(super) fn send_of(&self, value: u64) -> Option<&'a Write> {
        self.sends_by_value.get(&value).copied()
    }

    pub(super) fn ending(&self, transaction: u64) -> Ending {
        let transaction = self.transactions.get(&transaction);
        transaction.map_or(Ending::Open, |transaction| transaction.ending)
    }

    /// The earliest read that shows the value to be committed.
    pub(super) fn first_committed_read(&self, value: u64) -> Option<&Read<'a>> {
        self.first_committed_reads.get(&value)
    }

    pub(super) fn is_in_final_read(&self, value: u64) -> bool {
        self.final_values.contains(&value)
    }

    /// Whether the producer was told that the value is committed.
    pub(super) fn is_promised(&self, send: &Write) -> bool {
        let is_committed = |id| matches!(self.ending(id), Ending::Committed { .. });
        send.outcome == Outcome::Succeeded && send.transaction.is_none_or(is_committed)
    }

    /// Why nothing of a transaction may be visible at `time`, if that is so.
    pub(super) fn why_hidden(&self, transaction: u64, time: Time) -> Option<String> {
        let state = match self.ending(transaction) {
            Ending::Open => "was never asked to commit",
            Ending::Aborted => "was aborted",
            Ending::Unknown { asked } | Ending::Committed { asked, .. } if time < asked => {
                "was still open"
            }
            Ending::Unknown { .. } | Ending::Committed { .. } => return None,
        };
        Some(format!("transaction {transaction} {state}"))
    }

    pub(super) fn totals(&self) -> Totals {
        let promised = self.sends.iter().filter(|send| self.is_promised(send));
        Totals {
            sends: self.sends.len(),
            acknowledged_sends: promised.count(),
            transactions: self.transactions.len(),
            offset_commits: self.offset_commits.len(),
            offset_fetches: self.offset_fetches.len(),
            ..self.totals
        }
    }
}

pub(super) fn acknowledged_place(send: &Write) -> Option<Place<'_>> {
    let partition = &send.partition;
    let offset = send.offset.filter(|_| send.outcome == Outcome::Succeeded)?;
    Some(Place { partition, offset })
}
