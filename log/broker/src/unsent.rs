//! The memory that fetched records hold until their clients have taken them.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the bytes of all connections. Nothing waits for it: fetches shrink as it fills.
pub(crate) struct Unsent {
    limit_bytes: usize,
    held_bytes: AtomicUsize,
}

/// A share of [`Unsent`], given back when dropped.
pub(crate) struct Held<'a> {
    unsent: &'a Unsent,
    bytes: usize,
}

impl Unsent {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, held_bytes: AtomicUsize::new(0) }
    }

    pub(crate) fn hold(&self, bytes: usize) -> Held<'_> {
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        Held { unsent: self, bytes }
    }
}

impl Held<'_> {
    /// How large this share may become without the whole passing its limit.
    pub(crate) fn room_bytes(&self) -> usize {
        let of_others = self.unsent.held_bytes.load(Ordering::Relaxed) - self.bytes;
        self.unsent.limit_bytes.saturating_sub(of_others)
    }

    pub(crate) fn resize(&mut self, bytes: usize) {
        *self = self.unsent.hold(bytes);
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.unsent.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
