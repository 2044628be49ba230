//! The settings of a producer.

use std::sync::Arc;
use std::time::Duration;

use millstream_protocol::batch::Compression;

/// Settings of a [`Producer`](crate::Producer).
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerOptions {
    pub(super) is_idempotent: bool,
    pub(super) transactional_id: Option<Arc<str>>,
    pub(super) transaction_timeout: Duration,
    pub(super) compression: Compression,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            is_idempotent: true,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            compression: Compression::None,
            batch_bytes: 512 << 10,
            buffer_bytes: 32 << 20,
        }
    }
}

impl ProducerOptions {
    /// Whether brokers discard the duplicates that retries cause. On by default, and always in
    /// transactions. Without it a partition has only one batch in flight.
    pub fn idempotent(mut self, is_idempotent: bool) -> Self {
        self.is_idempotent = is_idempotent;
        self
    }

    /// Makes the producer transactional. Starting it fences any other with the same `id`.
    pub fn transactional_id(mut self, id: impl AsRef<str>) -> Self {
        self.transactional_id = Some(id.as_ref().into());
        self
    }

    /// How long a transaction may stay open before the broker aborts it. The default is 60 s.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.transaction_timeout = timeout;
        self
    }

    /// How batches are compressed. The default is not at all.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// How large the producer lets a batch grow, before compression. The default is 512 KiB.
    /// A topic with a lower `max.message.bytes` gets smaller batches.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes;
        self
    }

    /// How much may be unacknowledged before sending waits. The default is 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }
}
