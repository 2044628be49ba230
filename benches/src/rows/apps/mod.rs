//! Exactly-once apps on `millstream serve`, beside Kafka Streams on Apache Kafka.
//! `benches/peers/StreamsJobs.java` has the same apps.

mod arena;
mod digest;
mod edits;
mod growth;
mod latency;
mod nexmark;
mod peer;
mod recovery;
mod sides;
mod soak;
mod state;

pub(crate) use self::arena::Arena;
use super::Row;

pub(super) const EDITS: Row = Row { name: "edits", run: edits::run, side: edits::plain_loop };
pub(super) const NEXMARK: Row = Row { name: "nexmark", run: nexmark::run, side: sides::run_app };
pub(super) const LARGE_STATE: Row =
    Row { name: "large-state", run: state::run, side: state::rocksdb_alone };
pub(super) const RECOVERY: Row =
    Row { name: "recovery", run: recovery::run, side: sides::follow_input };
pub(super) const LATENCY: Row =
    Row { name: "latency", run: latency::run, side: sides::follow_input };
pub(super) const GROWTH: Row = Row { name: "growth", run: growth::run, side: edits::plain_loop };
pub(super) const SOAK: Row = Row { name: "soak", run: soak::run, side: sides::follow_input };
