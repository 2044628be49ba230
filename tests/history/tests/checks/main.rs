//! The checks find each anomaly that is planted and nothing else, and pass what is legal.

mod command;
mod offsets;
mod polls;
mod sends;
mod transactions;

use millstream_history::{History, Kind, Process};

/// A history, with a writer and a reader.
fn start() -> (History, Process, Process) {
    let history = History::default();
    let (writer, reader) = (history.process("writer"), history.process("reader"));
    (history, writer, reader)
}

#[track_caller]
fn assert_finds(history: &History, expected: &[Kind]) {
    let report = history.check();
    assert_eq!(report.kinds(), expected, "{report}");
}
