//! Streams of bytes: files, sockets, framing and compression.

mod endpoints;
mod framing;
mod gzip;
mod json;

pub use framing::{LengthField, Truncated};

/// The most bytes read, or decompressed, at a time.
const CHUNK_BYTES: usize = 64 * 1024;

const NOT_DURABLE: &str =
    "a barrier cannot tell how far its bytes have got; use it inside `flat_map_concat`";
