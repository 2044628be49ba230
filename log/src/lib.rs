//! Millstream's log, with topics as sources and sinks.

mod admin;
mod client_error;
mod cursor;
mod directory;
mod location;
mod log;
#[doc(hidden)]
pub mod serving;

pub use admin::{ConfigChange, NewTopic, PartitionDescription, TopicDescription};
pub use cursor::Cursor;
pub use location::Location;
pub use log::{Log, LogOptions};
