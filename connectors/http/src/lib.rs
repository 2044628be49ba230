//! A webhook source and an HTTP sink.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod sink;
mod source;

pub use sink::HttpSink;
pub use source::HttpSource;
