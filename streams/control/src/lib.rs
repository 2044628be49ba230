//! What apps publish to the log, and the operations on them. It does not link RocksDB, so the
//! `millstream` command can use it.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

pub mod format;
