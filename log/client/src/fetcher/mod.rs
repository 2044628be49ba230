//! Reading partitions.
//!
//! One task (`driver`) fetches for all readers and fills their buffers (`state`).

mod driver;
mod fetched;
mod options;
mod records;
mod request;
mod state;

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use millstream_protocol::{Offset, TopicPartition};
use parking_lot::Mutex;

pub use fetched::Fetched;
pub use options::FetcherOptions;
pub use records::{FetchedRecord, FetchedRecords};

use self::state::{ReaderId, State};
use crate::{Client, Result};

/// Fetches many partitions with few requests. Cheap to clone.
///
/// It stops once it and all its readers have been dropped.
#[derive(Clone)]
pub struct Fetcher(Arc<Handle>);

struct Handle {
    state: Arc<Mutex<State>>,
}

impl Client {
    /// Starts a fetcher, which is idle until it has a reader.
    pub fn fetcher(&self, options: FetcherOptions) -> Fetcher {
        let state = Arc::new(Mutex::new(State::new(options.clone())));
        tokio::spawn(driver::Driver::new(self.clone(), options, state.clone()));
        Fetcher(Arc::new(Handle { state }))
    }
}

impl Fetcher {
    /// Starts reading `partition` at `from`. A partition may have any number of readers.
    pub fn read(&self, partition: TopicPartition, from: Offset) -> PartitionReader {
        let id = self.0.state.lock().add_reader(partition.clone(), from);
        PartitionReader { fetcher: self.clone(), id, partition, position: from }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.has_no_handles = true;
        state.wake_driver();
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").finish_non_exhaustive()
    }
}

/// Reads one partition in order, on any task.
///
/// Fetching runs a bounded way ahead of it. A reader that is not polled pauses only itself, and
/// dropping it stops its fetching.
#[derive(Debug)]
pub struct PartitionReader {
    fetcher: Fetcher,
    id: ReaderId,
    partition: TopicPartition,
    position: Offset,
}

impl PartitionReader {
    /// The next stretch of the partition.
    ///
    /// The first comes without waiting for records, to tell where the partition ends. Later ones
    /// come when there are records, or when one of the offsets in [`Fetched`] has moved.
    ///
    /// An error comes after everything fetched before it. Polling on after one tries again from
    /// the same position, which suits [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable).
    /// A topic that was deleted stays an error even if another takes its name.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Fetched>> {
        let next = self.fetcher.0.state.lock().poll_next(self.id, cx);
        if let Poll::Ready(Ok(fetched)) = &next {
            self.position = fetched.next_offset;
        }
        next
    }

    /// [`poll_next`](Self::poll_next) as a future, which loses nothing if it is dropped.
    pub async fn next(&mut self) -> Result<Fetched> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// The partition that it reads.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Where the next stretch begins.
    pub fn position(&self) -> Offset {
        self.position
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        self.fetcher.0.state.lock().remove_reader(self.id);
    }
}
