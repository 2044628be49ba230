//! Millstream's producer, consumer and admin client.
//!
//! A [`Client`] speaks Kafka's protocol through a [`Transport`], so the same code runs against an
//! embedded broker, a Millstream cluster and Apache Kafka 2.5 or later. Admin calls are its
//! methods, and it makes the rest:
//!
//! - a [`Producer`] appends records, once each and optionally in transactions;
//! - a [`Fetcher`] reads many partitions and hands out a [`PartitionReader`] for each;
//! - a [`GroupMember`] shares partitions out among the members of a consumer group.
//!
//! Everything here needs a tokio runtime. This crate is internal to Millstream: depend on
//! `millstream` instead. That re-exports most types here, so a method or field that is only for
//! Millstream's other crates is `#[doc(hidden)]`.

mod admin;
mod cluster;
mod error;
mod fetcher;
mod group;
mod options;
mod producer;
mod security;
mod stream_error;
mod timestamp;
mod transport;
mod wire;

pub use admin::*;
pub use cluster::{BrokerDescription, Client, PartitionMetadata, TopicMetadata};
pub use error::{Error, ErrorKind, Result};
pub use fetcher::{
    Fetched, FetchedRecord, FetchedRecords, Fetcher, FetcherOptions, PartitionReader,
};
pub use group::*;
pub use options::ClientOptions;
pub use producer::{Delivery, Producer, ProducerOptions, ProducerRecord, partition_for_key};
pub use security::{Login, SECURITY_VARIABLES, Security};
pub use timestamp::{Timestamp, millis};
pub use transport::{Connection, Tcp, Transport, connection_over};
