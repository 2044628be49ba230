//! Connectors, and the workers that run them. `docs/connectors.md` is the manual.
//!
//! A connector is a struct of settings that gives an ordinary [`Source`](crate::Source) or
//! [`Sink`](crate::Sink). A [`Worker`] adds config, offsets, retries, dead letters and status.
//!
//! ```
//! use std::sync::Arc;
//!
//! use millstream::connect::*;
//! use millstream::{Error, Log, Source};
//!
//! #[derive(serde::Deserialize)]
//! struct Counter {
//!     up_to: u32,
//! }
//!
//! impl Connector for Counter {
//!     const TYPE: &str = "counter";
//!     const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;
//! }
//!
//! impl SourceConnector for Counter {
//!     fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
//!         let last = context.position("last")?.unwrap_or(0);
//!         let batch = |n: u32| SourceBatch::new([Message::new("numbers", n.to_string())]);
//!         Ok(Source::from_iter(last + 1..=self.up_to).map(move |n| batch(n).position("last", n)))
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let worker = Worker::new(&Log::in_memory().await?, ConnectorTypes::new().source::<Counter>());
//! for (up_to, new_records) in [(3, 3), (5, 2)] {
//!     let config = Config::new(Kind::Source, "counting", "counter").set("up_to", up_to);
//!     let summary = worker.run_to_end(&[config]).await?;
//!     assert_eq!(summary.records("counting"), new_records);
//! }
//! # Ok(()) }
//! ```

#[cfg(feature = "cli")]
pub use millstream_cli::{built_in, main};
pub use millstream_connect::{
    Batching, Change, ChangeOrigin, Claim, Config, Connector, ConnectorStatus, ConnectorType,
    ConnectorTypes, Connectors, Guarantee, Kind, Mark, Message, Operation, Period, Premature,
    Reporter, Setting, Settings, SinkBatch, SinkConnector, SinkContext, SinkPart, SinkTask, Size,
    SourceBatch, SourceConnector, SourceContext, State, StoredOffset, Summary, TaskStatus, Worker,
    bad_setting, changes, conformance, sink, source, source_to_end,
};
#[cfg(feature = "connect-file")]
pub use millstream_connect_file::{FileSink, FileSource};
#[cfg(feature = "connect-http")]
pub use millstream_connect_http::{HttpSink, HttpSource};
#[cfg(feature = "connect-mirror")]
pub use millstream_connect_mirror::Mirror;
#[cfg(feature = "connect-mysql")]
pub use millstream_connect_mysql::{MysqlCdc, MysqlSink};
#[cfg(feature = "connect-object-store")]
pub use millstream_connect_object_store::{ObjectStoreSink, ObjectStoreSource};
#[cfg(feature = "connect-postgres")]
pub use millstream_connect_postgres::{PostgresCdc, PostgresSink};
/// The version that [`Period`] and [`Size`] work with, for a connector that describes its settings.
pub use schemars;
