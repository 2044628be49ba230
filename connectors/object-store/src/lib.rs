//! Connectors for JSON Lines and Parquet in S3 or a folder.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod parquet_columns;
mod parquet_reader;
mod parquet_writer;
mod sink;
mod source;
mod store;

pub use sink::ObjectStoreSink;
pub use source::ObjectStoreSource;
