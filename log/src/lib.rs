//! Millstream's log, with topics as sources and sinks.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod admin;
mod codec;
mod cursor;
mod dead_letter;
mod directory;
#[doc(hidden)]
pub mod host;
mod location;
mod log;
mod read;
mod record;
#[doc(hidden)]
pub mod serving;
mod topic;
#[doc(hidden)]
pub mod topics;
mod update;
#[doc(hidden)]
pub mod versioned;
mod write;

pub use admin::{PartitionDescription, TopicDescription};
pub use codec::{BigEndian, Codec, Json, NotReady, Postcard, Raw, Text};
pub use cursor::Cursor;
pub use dead_letter::DeadLetter;
pub use location::Location;
pub use log::{Log, LogOptions};
pub use millstream_client::{ConfigChange, NewTopic, Timestamp};
pub use read::{ReadOptions, Start, Until};
pub use record::{Header, IntoRecord, Keyed, NewRecord, Record};
pub use topic::Topic;
pub use update::Update;
pub use write::Appended;
