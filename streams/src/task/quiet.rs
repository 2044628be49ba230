//! Notices that a topic's partition has gone quiet.

use std::time::Duration;

use millstream_core::host::{Cx, NO_TIME, Timer};
use millstream_log::host::{Lane, millis};
use millstream_protocol::Offset;
use tokio::time::Instant;

pub(super) struct Quiet {
    timeout: Duration,
    /// Whether its watermark goes on with the clock while it is idle.
    advances: bool,
    /// Where it stood when it was last seen to have records, and when that was.
    last_active: Option<(Offset, i64, Instant)>,
    timer: Timer,
}

impl Quiet {
    pub(super) fn new(timeout: Duration, advances: bool) -> Self {
        Self { timeout, advances, last_active: None, timer: Timer::default() }
    }

    /// Marks the lane as idle or not. Returns `true` once in each timeout while it is idle.
    ///
    /// A lane with unread records is never idle, however long backpressure holds it up.
    pub(super) fn poll(&mut self, lane: &mut Lane, has_unread: bool, cx: &Cx) -> bool {
        let position = lane.progress().position;
        let times = lane.times_mut();
        let Some((_, watermark, since)) =
            self.last_active.filter(|&(before, ..)| before == position && !has_unread)
        else {
            self.last_active = Some((position, times.watermarks[0], Instant::now()));
            times.idle[0] = false;
            self.restart_timer(cx);
            return false;
        };
        if !self.timer.fired(cx) {
            return false;
        }
        self.restart_timer(cx);
        times.idle[0] = true;
        if self.advances && watermark != NO_TIME {
            let advanced = watermark.saturating_add(millis(since.elapsed()));
            times.watermarks[0] = advanced.max(times.watermarks[0]);
        }
        true
    }

    fn restart_timer(&mut self, cx: &Cx) {
        self.timer.set_after(self.timeout);
        // Asking is what has the task woken. If the time is up already, it is asked again soon.
        if self.timer.fired(cx) {
            self.timer.set_after(Duration::ZERO);
            cx.task().waker().wake_by_ref();
        }
    }
}
