//! How an instance's memory budget is divided.

use millstream_client::FetcherOptions;

/// About what the program's code and RocksDB's take once they are paged in.
const PROGRAM_BYTES: usize = 32 << 20;

/// Beyond this, more output in one commit only makes it late.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_PARTITION_FETCH_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(pub(crate) usize);

impl Budget {
    /// Four sevenths are handed out. The rest is for what has no limit of its own: copies on their
    /// way to the log and the disk, compaction, and the allocator's slack.
    fn seventh(self) -> usize {
        (self.0 - PROGRAM_BYTES.min(self.0 / 2)) / 7
    }

    pub(crate) fn memtable_bytes(self) -> usize {
        self.seventh()
    }

    pub(crate) fn block_cache_bytes(self) -> usize {
        self.seventh()
    }

    /// For all the stores' decoded rows and uncommitted changes.
    pub(crate) fn row_cache_bytes(self) -> usize {
        self.seventh()
    }

    /// A response is freed only when every partition's part of it has been read, so these are small.
    pub(crate) fn fetching(self) -> FetcherOptions {
        let bytes = self.seventh() / 2;
        let partition_bytes = MAX_PARTITION_FETCH_BYTES.min(bytes / 16);
        FetcherOptions::default().buffer_bytes(bytes).partition_bytes(partition_bytes)
    }

    /// Once the tasks have made this much output, they pause until a commit begins.
    pub(crate) fn output_bytes(self) -> usize {
        MAX_OUTPUT_BYTES.min(self.seventh() / 2)
    }
}
