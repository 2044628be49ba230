//! How long to wait before trying again.

use std::time::Duration;

use crate::blueprint::Node;

/// Delays that double from a minimum to a maximum, for retries and restarts.
///
/// ```
/// # use {millstream_core::Backoff, std::time::Duration};
/// let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30)).max_retries(8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Backoff {
    min: Duration,
    max: Duration,
    jitter: f64,
    max_retries: Option<u32>,
    pub(super) reset_after: Duration,
}

impl Backoff {
    /// Waits `min` at first and at most `max`, plus up to a fifth at random, and never gives up.
    pub fn new(min: Duration, max: Duration) -> Self {
        Self { min, max, jitter: 0.2, max_retries: None, reset_after: min }
    }

    /// Lengthens each delay by a random share of itself, up to `factor`: from 0 to 1.
    pub fn jitter(self, factor: f64) -> Self {
        Self { jitter: factor, ..self }
    }

    /// Gives up after this many retries or restarts in a row.
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    /// A restarted stream that runs for longer than this starts the count of restarts, and the
    /// delay, afresh. The default is the minimum delay.
    pub fn reset_after(self, period: Duration) -> Self {
        Self { reset_after: period, ..self }
    }

    /// The wait before the next try after `retries` earlier ones, or `None` to give up.
    pub(super) fn delay(&self, retries: u32) -> Option<Duration> {
        if self.max_retries.is_some_and(|max| retries >= max) {
            return None;
        }
        let delay = self.min.saturating_mul(2u32.saturating_pow(retries)).min(self.max);
        let extra =
            Duration::try_from_secs_f64(delay.as_secs_f64() * self.jitter * fastrand::f64());
        Some(delay.saturating_add(extra.unwrap_or_default()))
    }

    pub(super) fn check(&self, node: Node) -> Node {
        node.require(!self.min.is_zero(), "the minimum back-off must be more than zero")
            .require(self.min <= self.max, "the minimum back-off must not exceed the maximum")
            .require((0.0..=1.0).contains(&self.jitter), "jitter must be from 0 to 1")
    }
}
