//! What apps publish to the log, and the operations on them. It does not link RocksDB, so the
//! `millstream` command can use it.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod app_control;
pub mod board;
mod description;
pub mod format;
pub mod group;
mod operations;
mod replay;

pub use app_control::AppControl;
pub use description::{
    AppDescription, AppState, FailureDescription, InputDescription, InstanceDescription,
    RestoreDescription, SavepointDescription, StandbyDescription, TaskDescription,
};
use millstream_core::{Error, ErrorKind};
use millstream_log::topics;
pub use replay::{Move, Output, OutputEffect, Replay, Reset, Rewind};

/// Two names and a suffix must fit in a topic's name.
const MAX_NAME_CHARS: usize = 100;

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, problem.into())
}

/// Names become parts of topic and directory names.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_CHARS && name.chars().all(allowed) {
        return Ok(());
    }
    Err(invalid(format!(
        "{name:.120?} cannot name {what}: use up to {MAX_NAME_CHARS} ASCII letters, digits, \
         `.`, `_` and `-`, starting with a letter or digit"
    )))
}
