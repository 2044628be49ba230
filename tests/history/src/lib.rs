//! Judges what a log's readers saw against what its writers were told.
//!
//! A test sends unique values, with retention and compaction off, and records every operation in a
//! [`History`]. It then heals all faults, reads each partition to its end, fetches each group's
//! offsets, in that order, and asks for a [`Report`]. [`Kind`] lists what is looked for.
//!
//! An operation is recorded before it is attempted, and is unknown until it is given an outcome. So
//! a task that times out, returns early or is cancelled has nothing to do.
//!
//! ```
//! use millstream_history::{History, Isolation, Kind};
//!
//! let history = History::default();
//! let writer = history.process("writer");
//! writer.send("edits-0", 100).succeeded(0);
//! drop(writer.send("edits-0", 101)); // It timed out.
//!
//! let transaction = writer.begin();
//! transaction.send("edits-0", 102).succeeded(2);
//! transaction.commit_offset("group", "input-0", 7).succeeded();
//! transaction.commit().succeeded();
//!
//! let reader = history.process("reader");
//! reader.seek("edits-0", 0);
//! reader.polled(Isolation::ReadCommitted, "edits-0", [(0, 100), (2, 102)]);
//!
//! history.final_read("edits-0", [(0, 100), (1, 101), (2, 102)]);
//! reader.fetch_stable_offset("group", "input-0").returned(Some(7));
//!
//! let report = history.check();
//! assert_eq!(report.kinds(), [Kind::Skip], "{report}");
//! ```
//!
//! Programs in other languages write [`Operation`]s as JSON Lines, for `check-history`.

mod checks;
mod model;
mod recording;
mod report;

pub use checks::check;
pub use model::{
    Ending, FinalRead, Isolation, OffsetCommit, OffsetFetch, Operation, Outcome, Poll, Record,
    Seek, Time, Transaction, Write,
};
pub use recording::{History, OpenTransaction, Pending, PendingFetch, PendingSend, Process};
pub use report::{Anomaly, Kind, Report, Totals};
