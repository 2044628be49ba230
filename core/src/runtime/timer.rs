//! A deadline that is cheap to move.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::Cx;

/// Longer waits, such as `Duration::MAX`, would overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// The instant `wait` after `start`.
pub(crate) fn later(start: Instant, wait: Duration) -> Instant {
    start + wait.min(LONGEST_WAIT)
}

/// Setting it only stores the deadline. The runtime hears of it when the stage is about to wait.
#[derive(Default)]
pub struct Timer {
    deadline: Option<Instant>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Timer {
    pub(crate) fn set(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    /// Sets the deadline to `wait` from now.
    pub fn set_after(&mut self, wait: Duration) {
        self.set(later(Instant::now(), wait));
    }

    pub(crate) fn clear(&mut self) {
        self.deadline = None;
    }

    /// Whether it has a deadline.
    pub fn is_set(&self) -> bool {
        self.deadline.is_some()
    }

    /// Whether the deadline has come, which clears it. If not, the island is woken when it does.
    pub fn fired(&mut self, cx: &Cx) -> bool {
        let Some(deadline) = self.deadline else { return false };
        let fired = Instant::now() >= deadline || {
            let sleep = self.sleep.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
            if sleep.deadline() != deadline {
                sleep.as_mut().reset(deadline);
            }
            sleep.as_mut().poll(&mut cx.task()).is_ready()
        };
        if fired {
            self.clear();
        }
        fired
    }
}
