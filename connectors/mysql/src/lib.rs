//! A sink for MySQL and MariaDB.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod connection;
mod rows;
mod sink;

pub use sink::MysqlSink;
