//! Kafka's messages, record batches, ids and error codes. No I/O.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

pub mod access;
mod api;
pub mod batch;
mod call;
mod error_code;
mod ids;
pub mod messages;
pub mod offset_metadata;
pub mod topic_names;
mod wire;

pub use api::{ApiKey, ApiRequest, Request, Response};
pub use call::{Call, CallError};
pub use error_code::ErrorCode;
pub use ids::*;
pub use wire::{DecodeError, EncodeError, Frame};

/// The seeds of a fuzzing test. `MILLSTREAM_SEEDS` asks for a longer search.
#[cfg(test)]
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("MILLSTREAM_SEEDS").map_or(1, |count| count.parse().unwrap())
}
