//! Sinks that need no log.

mod fold;
