//! Millstream's log, with topics as sources and sinks.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod admin;
mod codec;
mod cursor;
mod directory;
#[doc(hidden)]
pub mod host;
mod location;
mod log;
mod read;
mod record;
#[doc(hidden)]
pub mod serving;
mod timestamp;
mod topic;
#[doc(hidden)]
pub mod topics;
mod update;
#[doc(hidden)]
pub mod versioned;
mod write;

pub use admin::{PartitionDescription, TopicDescription};
pub use codec::{BigEndian, Codec, CodecError, Json, Postcard, Raw, Text};
pub use cursor::Cursor;
pub use location::Location;
pub use log::{Log, LogOptions};
pub use millstream_client::{ConfigChange, NewTopic};
pub use read::{ReadOptions, Start, Until};
pub use record::{Header, Keyed, NewRecord, Record};
pub use timestamp::Timestamp;
pub use topic::Topic;
pub use update::Update;
pub use write::Appended;
