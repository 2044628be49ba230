//! Where the broker's time comes from.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// The broker's source of time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
    wall_ms_at_origin: Option<i64>,
    /// Seeds the jumps of wall time, if it jumps.
    jumps: Option<u64>,
}

/// One reading of the [`Clock`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    /// Milliseconds since 1970, for what is stored. It may jump.
    pub wall_ms: i64,
    /// Milliseconds since the clock was made, for timeouts.
    pub steady_ms: i64,
}

impl Clock {
    /// The operating system's clock.
    pub fn system() -> Self {
        Self { origin: Instant::now(), wall_ms_at_origin: None, jumps: None }
    }

    /// A clock that now reads `wall_ms` since 1970 and follows tokio's, which a test can pause.
    pub fn starting_at(wall_ms: i64) -> Self {
        Self { origin: Instant::now(), wall_ms_at_origin: Some(wall_ms), jumps: None }
    }

    /// This clock with its wall time jumping every few seconds, by up to an hour either way.
    #[must_use]
    pub fn jumping(self, seed: u64) -> Self {
        Self { jumps: Some(seed), ..self }
    }

    pub(crate) fn steady_ms(&self) -> i64 {
        millis(self.origin.elapsed())
    }

    pub(crate) fn now(&self) -> Now {
        const JUMP_INTERVAL_MS: i64 = 7000;
        const MAX_ERROR_MS: i64 = 1_800_000;
        let steady_ms = self.steady_ms();
        let error_ms = self.jumps.map_or(0, |seed| {
            let seed = seed ^ (steady_ms / JUMP_INTERVAL_MS) as u64;
            fastrand::Rng::with_seed(seed).i64(-MAX_ERROR_MS..MAX_ERROR_MS)
        });
        let wall_ms = match self.wall_ms_at_origin {
            Some(origin) => origin + steady_ms,
            None => SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis),
        };
        Now { wall_ms: wall_ms + error_ms, steady_ms }
    }

    pub(crate) fn instant_at(&self, steady_ms: i64) -> Instant {
        self.origin + duration(steady_ms)
    }
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A span from the wire, where a negative one means none at all.
pub(crate) fn duration(ms: impl Into<i64>) -> Duration {
    Duration::from_millis(ms.into().try_into().unwrap_or(0))
}
