//! Why bytes are not a usable batch.

use super::Compression;

/// Why bytes are not a usable batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes end before the batch does. Kafka answers `INVALID_RECORD`.
    #[error("the record batch is cut off: it needs {needed} bytes and has {available}")]
    Truncated {
        /// The size that the batch claims.
        needed: usize,
        /// The bytes that are there.
        available: usize,
    },
    /// The batch is in a format older or newer than magic 2.
    #[error("record format {0} is not supported; use a client that writes format 2 (Kafka 0.11+)")]
    UnsupportedMagic(u8),
    /// A header field is impossible. Kafka answers `CORRUPT_MESSAGE`.
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// The bytes changed after they were checksummed. Kafka answers `CORRUPT_MESSAGE`.
    #[error("the record batch is corrupt: its checksum is {computed:08x}, not {stored:08x}")]
    Checksum {
        /// The checksum in the header.
        stored: u32,
        /// The checksum of the bytes.
        computed: u32,
    },
    /// The checksum holds but the content breaks a rule. Kafka answers `INVALID_RECORD`.
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    /// The codec refused the compressed records.
    #[error("the record batch is not valid {compression}: {cause}")]
    Decompression {
        /// The codec that the header names.
        compression: Compression,
        /// What the codec said.
        cause: String,
    },
    /// The records expand past the reader's limit.
    #[error("the record batch decompresses to more than {limit} bytes; send smaller batches")]
    TooLarge {
        /// The limit, in bytes.
        limit: usize,
    },
}
