//! Kafka's messages, record batches, ids and error codes. No I/O.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod ids;

pub use ids::*;
