//! Local state: RocksDB behind a cache, with a changelog topic as its backup.

mod cache;
mod database;
mod directory;
mod global;
mod layers;
mod restore;
mod store;
mod timers;
mod tuning;

pub(crate) use cache::Cache;
pub(crate) use database::Database;
pub(crate) use directory::StateDirectory;
pub(crate) use global::GlobalTable;
pub(crate) use layers::{Depth, Prior, State};
pub(crate) use restore::{Replay, TOMBSTONE_RETENTION};
pub(crate) use store::{Change, Store};
pub(crate) use timers::Timers;
