//! Stream processing with the log built in.
//!
//! One vocabulary of [`Source`], [`Flow`] and [`Sink`] runs in memory, against a log embedded in
//! the process, and exactly once on a Millstream broker or Apache Kafka.
//!
//! ```
//! use millstream::prelude::*;
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let odd = Source::from_iter(1..=9).filter(|n| n % 2 == 1);
//! assert_eq!(odd.run_with(Sink::count()).await?, 5);
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds | Start at |
//! |---|---|---|
//! | none | Streams in memory | [`Source`] |
//! | `log` (default) | Topics, embedded or in a cluster | `Log`, `Topic` |
//! | `streams` (default) | Stateful, exactly-once apps; links RocksDB | `App` |
//! | `schemas`, `protobuf`, `json-schema` | A schema registry, with Avro and then those codecs | `schemas` |
//! | `connect` | Connector traits and workers | `connect` |
//! | `connect-file` (default), `-http`, `-mirror`, `-mysql`, `-object-store`, `-postgres` | That connector | |
//! | `cli` | The whole command with every connector, to add your own to | `connect::main` |
//! | `testkit` | Probes and virtual time | `testkit` |
//!
//! What this crate documents keeps working in later releases. The crates behind it, and items that
//! are hidden from these pages, are internal.

#[cfg(feature = "log")]
pub mod client;
#[cfg(feature = "connect")]
pub mod connect;
#[cfg(feature = "log")]
pub mod control;

/// A schema registry, and codecs for Avro, Protobuf and JSON Schema.
#[cfg(feature = "schemas")]
pub mod schemas {
    #[cfg(feature = "json-schema")]
    pub use millstream_schemas::JsonSchema;
    #[cfg(feature = "protobuf")]
    pub use millstream_schemas::Protobuf;
    pub use millstream_schemas::{
        AsJson, Avro, Compatibility, Reference, Registered, RegistryOptions, Schema, SchemaFormat,
        SchemaRegistry, SchemaVersion,
    };
    /// The version whose messages [`Protobuf`] takes.
    #[cfg(feature = "protobuf")]
    pub use prost;
}

#[doc(no_inline)]
pub use bytes::Bytes;
#[cfg(feature = "log")]
pub use millstream_client::{Login, Security};
pub use millstream_core::host::Chain;
#[cfg(feature = "testkit")]
pub use millstream_core::testkit;
pub use millstream_core::{
    Backoff, BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind, Flow, GraphBuilder,
    Hold, KillSwitch, LengthField, Offer, Origin, Overflow, Pipeline, Rejected, Running, Sink,
    SinkInput, Source, SourceQueue, SourceStream, Supervision, Termination, Throttle, Truncated,
};
#[cfg(any(feature = "streams", feature = "connect"))]
pub use millstream_http::{Http, MetricsServer};
#[cfg(feature = "log")]
pub use millstream_log::{
    Appended, BigEndian, Codec, ConfigChange, Cursor, DeadLetter, Header, IntoRecord, Json, Keyed,
    Location, Log, LogOptions, NewRecord, NewTopic, NotReady, PartitionDescription, Postcard, Raw,
    ReadOptions, Record, Start, Text, Timestamp, Topic, TopicDescription, Until, Update,
};
#[cfg(feature = "streams")]
pub use millstream_streams::{
    App, FixedWindows, ForeignJoin, GlobalJoin, Hopping, Instance, Key, KeyContext, KeyState,
    KeyedOperators, ListState, MapState, Regrouped, Session, Sliding, States, Stored, Stores,
    StreamJoin, StreamOperators, Summary, TableJoin, TableLookup, TableOperators, TestDriver,
    Timer, Tumbling, ValueState, Windowed, WindowedStream, Windows,
};

/// The names that most programs use: `use millstream::prelude::*`.
pub mod prelude {
    #[cfg(feature = "streams")]
    pub use crate::{
        App, Hopping, KeyedOperators, Session, Sliding, StreamOperators, TableOperators,
        TestDriver, Tumbling, Windowed,
    };
    pub use crate::{
        Backoff, Error, ErrorKind, Flow, KillSwitch, Rejected, Sink, Source, Supervision,
    };
    #[cfg(feature = "log")]
    pub use crate::{
        Cursor, Json, Keyed, Log, NewRecord, NewTopic, Raw, Record, Start, Text, Timestamp, Topic,
        Until, Update,
    };
}

/// Compiles and runs the manual's code with the doctests.
#[cfg(all(doctest, feature = "streams"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/apps.md")]
    struct Apps;
    #[doc = include_str!("../docs/client.md")]
    struct Client;
    #[cfg(feature = "connect")]
    #[doc = include_str!("../docs/custom-connectors.md")]
    struct CustomConnectors;
    #[doc = include_str!("../docs/embedded.md")]
    struct Embedded;
    #[doc = include_str!("../docs/operators.md")]
    struct Operators;
    #[cfg(feature = "schemas")]
    #[doc = include_str!("../docs/schemas.md")]
    struct Schemas;
    #[doc = include_str!("../docs/security.md")]
    struct Security;
    #[doc = include_str!("../docs/stateful.md")]
    struct Stateful;
    #[cfg(feature = "testkit")]
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/topics.md")]
    struct Topics;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
}
