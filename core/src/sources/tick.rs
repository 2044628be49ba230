//! Sources driven by the clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::blueprint::{Node, source_from_node};
use crate::runtime::{Cx, Event, Stage, Timer, later};
use crate::{Error, Source};

impl Source<Instant> {
    /// Emits the time of each tick: one at once, then one every `period`, without drift. For a
    /// later first tick, add `initial_delay`.
    ///
    /// - **Emits** a tick only if downstream was waiting for it. Others are dropped, so there is
    ///   no burst after a stall.
    /// - **Completes** never.
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let ticks = testkit::collect(Source::tick(Duration::from_secs(60)).take(3));
    /// assert_eq!((ticks[2] - ticks[0]).as_secs(), 120);
    /// ```
    pub fn tick(period: Duration) -> Self {
        let stage = move || Tick { period, latest: None, timer: Timer::default() };
        let node = Node::source("tick", move |_| Ok(stage()));
        source_from_node(node.require(!period.is_zero(), "the period must be more than zero"))
    }
}

struct Tick {
    period: Duration,
    /// The tick that the timer is set for, or else the last one emitted.
    latest: Option<Instant>,
    timer: Timer,
}

impl Tick {
    /// The first tick after `last` that is not in the past.
    fn next_after(&self, last: Instant) -> Instant {
        let (next, now) = (later(last, self.period), Instant::now());
        if next >= now {
            return next;
        }
        match (now - next).as_nanos() % self.period.as_nanos() {
            0 => now,
            late => later(now, self.period - Duration::from_nanos_u128(late)),
        }
    }
}

impl Stage for Tick {
    type Out = Instant;

    fn pull(&mut self, cx: &mut Cx) -> Event<Instant> {
        let tick = match self.latest {
            Some(awaited) if self.timer.is_set() => awaited,
            Some(last) => self.next_after(last),
            None => Instant::now(),
        };
        self.latest = Some(tick);
        self.timer.set(tick);
        cx.poll_source(
            |cx| if self.timer.fired(cx) { Event::Element(tick) } else { Event::Pending },
        )
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}
