//! Delays, timeouts and heartbeats.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::blueprint::{Chain, Node};
use crate::custom::custom;
use crate::runtime::later;
use crate::{BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind, Hold};

/// The most elements that `delay` holds.
const MAX_DELAYED_ELEMENTS: usize = 1024;

operators!(
    /// Emits each element `by` later than it arrived.
    ///
    /// - **Backpressures** while it holds 1,024 elements, or one that is due awaits demand.
    /// - **Completes** after upstream does and every element is emitted.
    /// - **Barrier:** waits for the elements before it.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration, tokio::time::Instant};
    /// let sent = Source::from_iter(0..2).map(|_| Instant::now()).delay(Duration::from_secs(5));
    /// assert_eq!(testkit::collect(sent.map(|at| at.elapsed().as_secs())), [5, 5]);
    /// ```
    pub fn delay(self, by: Duration) -> Self {
        self.then(custom("delay", move || Delay::<T> { by, held: VecDeque::new() }))
    }

    /// Pulls nothing until `delay` after the start of the stream.
    ///
    /// - **Barrier:** waits for the delay to pass.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let late = Source::single("late").initial_delay(Duration::from_secs(1));
    /// assert_eq!(testkit::collect(late.merge(Source::single("early"))), ["early", "late"]);
    /// ```
    pub fn initial_delay(self, delay: Duration) -> Self {
        self.then(custom::<T, _>("initial_delay", move || InitialDelay(delay)))
    }

    /// Fails with [`ErrorKind::TimedOut`] if no element passes for `limit`, for whatever reason.
    ///
    /// - **Barrier:** passes, and does not count as an element.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let quiet = Source::tick(Duration::from_secs(9)).idle_timeout(Duration::from_secs(5));
    /// assert_eq!(testkit::try_collect(quiet).unwrap_err().kind(), ErrorKind::TimedOut);
    /// ```
    pub fn idle_timeout(self, limit: Duration) -> Self {
        self.then(timeout::<T>("idle_timeout", Awaited::Element, limit))
    }

    /// Fails with [`ErrorKind::TimedOut`] unless the stream completes within `limit`.
    ///
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let endless = Source::tick(Duration::from_secs(1)).completion_timeout(Duration::from_secs(5));
    /// assert_eq!(testkit::try_collect(endless).unwrap_err().kind(), ErrorKind::TimedOut);
    /// ```
    pub fn completion_timeout(self, limit: Duration) -> Self {
        self.then(timeout::<T>("completion_timeout", Awaited::Completion, limit))
    }

    /// Fails with [`ErrorKind::TimedOut`] if downstream does not ask for an element within `limit`
    /// of the last one.
    ///
    /// - **Barrier:** passes, and does not count as an element.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let watched = Source::repeat(1).backpressure_timeout(Duration::from_secs(5));
    /// let stalled = watched.throttle(1, Duration::from_secs(60));
    /// assert_eq!(testkit::try_collect(stalled).unwrap_err().kind(), ErrorKind::TimedOut);
    /// ```
    pub fn backpressure_timeout(self, limit: Duration) -> Self {
        self.then(timeout::<T>("backpressure_timeout", Awaited::Demand, limit))
    }

    /// Emits `heartbeat()` whenever nothing has passed for `idle` and downstream is waiting.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let quiet = Source::single("hi").concat(Source::never());
    /// let lively = quiet.keep_alive(Duration::from_secs(30), || "ping");
    /// assert_eq!(testkit::collect(lively.take(3)), ["hi", "ping", "ping"]);
    /// ```
    pub fn keep_alive(
        self,
        idle: Duration,
        heartbeat: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        let heartbeat = Arc::new(heartbeat);
        let node = custom("keep_alive", move || KeepAlive { idle, heartbeat: heartbeat.clone() });
        self.then(node.require(!idle.is_zero(), "the idle time must be more than zero"))
    }
);

struct Delay<T> {
    by: Duration,
    held: VecDeque<(Instant, T, Hold)>,
}

impl<T: Send + 'static> CustomStage<T> for Delay<T> {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::Drain;
    const READS_AHEAD: bool = true;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        self.held.push_back((later(Instant::now(), self.by), element, out.hold()));
        out.set_timer_at(self.held[0].0);
        if self.held.len() == MAX_DELAYED_ELEMENTS {
            out.pause();
        }
        Ok(())
    }

    fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        let now = Instant::now();
        while let Some((_, element, hold)) = self.held.pop_front_if(|(due, ..)| *due <= now) {
            out.emit_held(element, hold);
            out.resume();
        }
        if let Some((due, ..)) = self.held.front() {
            out.set_timer_at(*due);
        }
        Ok(())
    }
}

struct InitialDelay(Duration);

impl<T: Send + 'static> CustomStage<T> for InitialDelay {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::Drain;

    fn on_start(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.pause();
        out.set_timer(self.0);
        Ok(())
    }

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.emit(element);
        Ok(())
    }

    fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.resume();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Element,
    Completion,
    Demand,
}

fn timeout<T: Send + 'static>(operator: &'static str, awaited: Awaited, limit: Duration) -> Node {
    custom::<T, _>(operator, move || Timeout { awaited, limit })
        .require(!limit.is_zero(), "the timeout must be more than zero")
}

struct Timeout {
    awaited: Awaited,
    limit: Duration,
}

impl<T: Send + 'static> CustomStage<T> for Timeout {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::Pass;

    fn on_start(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.set_timer(self.limit);
        Ok(())
    }

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.emit(element);
        if self.awaited == Awaited::Completion { Ok(()) } else { self.on_start(out) }
    }

    fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        let problem = match self.awaited {
            Awaited::Demand if out.is_wanted() => return Ok(()),
            Awaited::Demand => "downstream asked for nothing",
            Awaited::Element => "no element passed",
            Awaited::Completion => "the stream did not complete",
        };
        Err(Error::new(ErrorKind::TimedOut, format!("{problem} within {:?}", self.limit)).into())
    }
}

struct KeepAlive<F> {
    idle: Duration,
    heartbeat: Arc<F>,
}

impl<T: Send + 'static, F: Fn() -> T + Send + Sync + 'static> CustomStage<T> for KeepAlive<F> {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::Refuse(
        "a replay would not repeat its heartbeats; send them from a pipeline of their own",
    );

    fn on_start(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.set_timer(self.idle);
        Ok(())
    }

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.emit(element);
        self.on_start(out)
    }

    fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        if out.is_wanted() {
            out.emit((self.heartbeat)());
        }
        self.on_start(out)
    }
}
