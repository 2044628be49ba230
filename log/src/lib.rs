//! Millstream's log, with topics as sources and sinks.

mod directory;

/// What the `millstream` command needs beyond the public API.
#[doc(hidden)]
pub mod serving {
    pub use crate::directory::Owner;
}
