//! Change data capture and a sink for PostgreSQL.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod cdc;
mod connection;
mod rows;
mod sink;

pub use cdc::PostgresCdc;
pub use sink::PostgresSink;
