//! The time of day, as timers see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use millstream_log::Timestamp;
use millstream_log::host::millis;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System,
    /// The system's time once, and tokio's from there, which a test can pause.
    Runtime(i64, Instant),
    /// Moved by a test driver.
    Manual(Arc<AtomicI64>),
}

impl Clock {
    pub(crate) fn of_runtime() -> Self {
        Self::Runtime(Timestamp::now().as_millis(), Instant::now())
    }

    pub(crate) fn now(&self) -> i64 {
        match self {
            Self::System => Timestamp::now().as_millis(),
            Self::Runtime(then, since) => then.saturating_add(millis(since.elapsed())),
            Self::Manual(now) => now.load(Ordering::SeqCst),
        }
    }
}
