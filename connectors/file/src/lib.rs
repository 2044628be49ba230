//! Connectors for CSV, JSON Lines and text files.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod sink;
mod source;

pub use sink::FileSink;
pub use source::FileSource;
