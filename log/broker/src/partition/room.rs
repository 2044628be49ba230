//! Keeps async threads from waiting for the disk when a log begins or replaces a segment.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use millstream_cluster::Refusal;
use tokio::sync::Notify;

use super::{OpenLog, Partition, refusal};

/// Tells requests that the log's lock is held across an fsync, so that they wait without a thread.
#[derive(Default)]
pub(super) struct LongHolds {
    count: AtomicUsize,
    ended: Notify,
}

impl LongHolds {
    pub(super) fn any(&self) -> bool {
        self.count.load(Ordering::SeqCst) > 0
    }

    pub(super) async fn until_none(&self) {
        while self.any() {
            let ended = self.ended.notified();
            if self.any() {
                ended.await;
            }
        }
    }
}

struct LongHold<'a>(&'a LongHolds);

impl Drop for LongHold<'_> {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Ordering::SeqCst);
        self.0.ended.notify_waiters();
    }
}

impl Partition {
    /// As [`with_log`](Self::with_log), for a blocking thread whose `act` may fsync.
    pub(super) fn with_log_at_length<R>(
        &self,
        act: impl FnOnce(&mut OpenLog) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        self.long_holds.count.fetch_add(1, Ordering::SeqCst);
        let _hold = LongHold(&self.long_holds);
        self.with_log(|open| {
            let result = act(open);
            // Closing a segment syncs it, whether or not the rest succeeds.
            self.advance(open);
            result
        })
    }

    /// Waits until the log can be used without blocking this thread.
    pub(crate) async fn until_unlocked(&self) {
        self.long_holds.until_none().await;
    }

    /// Whether `bytes` can be appended without waiting for the disk.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        !self.long_holds.any()
            && self.with_log(|open| Ok(open.log.has_room_for(bytes, self.host.wall_ms())))
                == Ok(true)
    }

    /// Opens the log and begins a segment if an append of `bytes` would have to. The append itself
    /// meets and reports any failure.
    pub(crate) async fn make_room(self: &Arc<Self>, bytes: usize) {
        // Most of a roll's time is this sync, which readers need not wait for.
        if self.open().await.is_err() || self.has_room_for(bytes) || self.flush().await.is_err() {
            return;
        }
        let partition = self.clone();
        let made = self.host.blocking(move || {
            let now_ms = partition.host.wall_ms();
            partition
                .with_log_at_length(|open| open.log.make_room_for(bytes, now_ms).map_err(refusal))
        });
        if made.await.is_ok() && self.is_internal() {
            self.host.internal_segment_closed.notify_one();
        }
    }

    /// Like [`make_room`](Self::make_room), but leaves an unused partition without files.
    pub(crate) async fn make_room_if_used(self: &Arc<Self>, bytes: usize) {
        if !self.has_room_for(bytes) && self.inspect(|log| log.size_bytes() > 0).await == Ok(true) {
            self.make_room(bytes).await;
        }
    }
}
