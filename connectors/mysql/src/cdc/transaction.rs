//! The transaction that the binlog is in the middle of.

use std::collections::HashMap;

use millstream_connect_cdc::{Events, Gap, Outcome};

use super::gtid::Gtid;

pub(super) struct Transaction {
    pub(super) gtid: Gtid,
    /// Whether it goes on until a commit, or is one statement.
    pub(super) is_open: bool,
    pub(super) is_xa: bool,
    /// Its events of rows so far.
    pub(super) rows: u64,
    /// How many of them an earlier run put in the log.
    pub(super) done: u64,
    pub(super) micros: i64,
    pub(super) thread: Option<u32>,
    /// What `rows` and the count of all events were at its beginning, and at each savepoint.
    beginning: (u64, usize),
    savepoints: HashMap<String, (u64, usize)>,
}

impl Transaction {
    pub(super) fn begin(gtid: Gtid, done: u64, micros: i64, events: &Events) -> Self {
        let (is_open, is_xa, rows, thread, savepoints) = Default::default();
        let beginning = (0, events.count());
        Self { gtid, is_open, is_xa, rows, done, micros, thread, beginning, savepoints }
    }

    pub(super) fn save(&mut self, savepoint: String, events: &Events) {
        self.savepoints.insert(savepoint, (self.rows, events.count()));
    }

    /// The binlog keeps rows that were rolled back, if their transaction also did what cannot be.
    pub(super) fn roll_back(&self, savepoint: Option<&str>, events: &mut Events) -> Outcome {
        let (rows, count) =
            savepoint.and_then(|it| self.savepoints.get(it)).unwrap_or(&self.beginning);
        let is_stored = *rows < self.done && self.done <= self.rows;
        if is_stored || !events.take_back_to(*count) {
            let cause = "was rolled back after it had passed `transaction_size`";
            return Err(Gap::error(format_args!("the transaction {} {cause}", self.gtid)));
        }
        Ok(())
    }
}
