//! Millstream's Kafka-compatible broker.
//!
//! This crate is internal to Millstream: depend on `millstream` instead. What it stores is
//! described in `docs/formats/broker.md`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use millstream_broker::{Broker, BrokerConfig, ConnectionInfo};
//! use millstream_protocol::messages::MetadataRequest;
//! use millstream_protocol::{Call, Response};
//! use millstream_storage::MemoryDisk;
//! use tower::ServiceExt;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::open(BrokerConfig::default(), Arc::new(MemoryDisk::new()), "/data").await?;
//! let connection = broker.connect(ConnectionInfo::new("embedded", "this process"));
//!
//! let call = Call { version: 12, client_id: "docs".into(), request: MetadataRequest::default().into() };
//! let Some(Response::Metadata(metadata)) = connection.oneshot(call).await? else { panic!() };
//! assert_eq!(metadata.brokers.len(), 1);
//!
//! broker.shutdown().await?;
//! # Ok(())
//! # }
//! ```

mod agenda;
mod api;
mod broker;
mod catalog;
mod clock;
mod compactor;
mod config;
mod connection;
mod control;
mod coordinator;
mod error;
mod fenced_disk;
mod group;
mod host;
mod maintenance;
mod metrics;
mod net;
mod node;
mod offline;
mod partition;
mod pattern;
mod peer;
mod quorum;
mod replication;
mod security;
mod session;
mod tasks;
mod transaction;
mod unsent;

pub use broker::{Broker, Route};
pub use clock::Clock;
pub use config::{
    BrokerConfig, ClusterConfig, GroupConfig, NetworkConfig, ReplicationConfig, SecurityConfig,
    TransactionConfig,
};
pub use connection::Connection;
pub use control::{Recovery, recover_quorum};
pub use error::Error;
pub use millstream_cluster::{Endpoint, Limits};
pub use net::ListenerSecurity;
pub use offline::StoredLog;
pub use peer::{Network, PeerStream, TcpNetwork, TlsNetwork};
pub use session::{Admission, ConnectionInfo, SessionId};
