//! Paces the bytes sent to replicas that are catching up.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Bytes are sent first, and paid for by the wait before the next.
#[derive(Default)]
pub(crate) struct Throttle {
    free_at: Mutex<Option<Instant>>,
}

impl Throttle {
    /// When more may be sent, if not now.
    pub(super) fn busy_until(&self) -> Option<Instant> {
        self.free_at.lock().filter(|at| *at > Instant::now())
    }

    pub(super) fn charge(&self, bytes: usize, bytes_per_second: Option<u64>) {
        let Some(rate) = bytes_per_second else { return };
        let mut free_at = self.free_at.lock();
        let from = free_at.map_or(Instant::now(), |at| at.max(Instant::now()));
        *free_at = Some(from + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64));
    }

    /// Forgives the debt, which was reckoned at a rate that no longer holds.
    pub(super) fn reset(&self) {
        self.free_at.lock().take();
    }
}
