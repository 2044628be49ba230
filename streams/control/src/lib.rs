//! What apps publish to the log, and the operations on them. It does not link RocksDB, so the
//! `millstream` command can use it.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

pub mod board;
pub mod format;
pub mod group;
pub mod topics;

use millstream_core::{Error, ErrorKind};

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, problem.into())
}
