//! Connector traits, and the workers that run them.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod api;
mod config;
pub mod conformance;
mod control;
#[doc(hidden)]
pub mod kit;
mod monitor;
mod prepared;
mod rest;
mod schemas;
mod task;
mod transform;
mod types;
mod worker;

pub use api::{
    Batching, Change, ChangeOrigin, Claim, Connector, Guarantee, Mark, Message, Operation,
    OtherLog, Premature, Reporter, SinkBatch, SinkConnector, SinkContext, SinkPart, SinkTask,
    SourceBatch, SourceConnector, SourceContext, bad_setting, changes, sink, source, source_to_end,
};
pub use config::{Config, Kind, Period, Setting, Settings, Size};
pub use control::{ConnectorStatus, Connectors, State, StoredOffset, TaskStatus};
pub use types::{ConnectorType, ConnectorTypes};
pub use worker::{Summary, Worker};

use millstream_core::{Error, ErrorKind};

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, problem.into())
}
