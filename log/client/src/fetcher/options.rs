//! The settings of a fetcher.

use std::time::Duration;

use millstream_protocol::IsolationLevel;

/// Settings of a [`Fetcher`](crate::Fetcher).
#[derive(Clone, Debug)]
#[must_use]
pub struct FetcherOptions {
    pub(super) isolation: IsolationLevel,
    pub(super) partition_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) max_wait: Duration,
}

impl Default for FetcherOptions {
    fn default() -> Self {
        Self {
            isolation: IsolationLevel::ReadCommitted,
            partition_bytes: 1 << 20,
            buffer_bytes: 32 << 20,
            max_wait: Duration::from_millis(500),
        }
    }
}

impl FetcherOptions {
    /// Which records of transactions are read. The default is committed ones only.
    pub fn isolation(mut self, isolation: IsolationLevel) -> Self {
        self.isolation = isolation;
        self
    }

    /// How much of one partition a fetch asks for, and how much may be waiting for its reader
    /// before fetching it pauses. The default is 1 MiB. A larger batch still gets through.
    pub fn partition_bytes(mut self, bytes: usize) -> Self {
        self.partition_bytes = bytes.max(1);
        self
    }

    /// How much may be waiting for all readers together before fetching ahead pauses. Readers that
    /// are waiting for records are served regardless. The default is 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// How long a broker holds a fetch that finds nothing. New records end the wait at once.
    /// The default is 500 ms.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait.max(Duration::from_millis(1));
        self
    }
}
