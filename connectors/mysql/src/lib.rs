//! Change data capture and a sink for MySQL and MariaDB.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod cdc;
mod connection;
mod rows;
mod sink;

pub use cdc::MysqlCdc;
pub use sink::MysqlSink;
