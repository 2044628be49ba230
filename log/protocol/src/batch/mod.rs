//! Kafka's record batches (magic 2): checked once, then passed around as shared bytes.
//!
//! ```
//! use millstream_protocol::batch::{BatchBuilder, Compression};
//!
//! let mut builder = BatchBuilder::new();
//! builder.push(1_700_000_000_000, Some(b"key"), Some(b"value"), []);
//! let batch = builder.finish(Compression::Lz4, None, false);
//!
//! let mut records = batch.records(1 << 20)?;
//! while let Some(record) = records.next() {
//!     assert_eq!(record?.value, Some(&b"value"[..]));
//! }
//! # Ok::<(), millstream_protocol::batch::BatchError>(())
//! ```

mod builder;
mod compression;
mod error;
mod header;
mod marker;
mod records;
#[cfg(test)]
mod tests;
mod varint;
mod whole;

pub use builder::BatchBuilder;
pub use compression::{Compression, UnknownCompression};
pub use error::BatchError;
pub use header::{BatchHeader, BatchProducer, HEADER_BYTES, STAMP_BYTES, sequence_after};
pub use marker::{Marker, Outcome};
pub use records::{HeaderRef, Headers, RecordRef, Records};
pub use whole::{Batch, Batches, RecordsSummary};
