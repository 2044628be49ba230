//! What a custom stage can do.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::{Hold, Holds, Stamp, Timer};
use crate::{BoxError, Error};

/// What a custom stage has asked for and its driver has yet to do.
pub(super) struct Outbox<T> {
    pub(super) outputs: VecDeque<(T, Stamp)>,
    pub(super) holds: Holds,
    pub(super) timer: Timer,
    pub(super) end: Option<Result<(), Error>>,
    pub(super) paused: bool,
    pub(super) wanted: bool,
    /// Whether the driver must look here before it takes another element.
    pub(super) changed: bool,
}

impl<T> Outbox<T> {
    pub(super) fn new() -> Self {
        let (outputs, holds, timer) = Default::default();
        Self { outputs, holds, timer, end: None, paused: false, wanted: false, changed: false }
    }
}

/// A [`CustomStage`](crate::CustomStage)'s output, timer and hold on its input.
pub struct Emitter<'a, T> {
    pub(super) outbox: &'a mut Outbox<T>,
    pub(super) stamp: &'a Stamp,
}

impl<T> Emitter<'_, T> {
    /// Emits `output`, with the origin and event time of the element in hand, if there is one.
    #[inline]
    pub fn emit(&mut self, output: T) {
        self.push(output, *self.stamp);
    }

    /// Declares that the element in hand will be emitted by a later call. A batch needs only the
    /// hold of its first element.
    pub fn hold(&mut self) -> Hold {
        self.outbox.holds.hold(*self.stamp)
    }

    /// Emits `output`, with the origin and event time of the element that was held.
    pub fn emit_held(&mut self, output: T, hold: Hold) {
        self.push(output, hold.stamp);
    }

    /// Has `on_timer` called once, after `wait`. It replaces the timer set before.
    pub fn set_timer(&mut self, wait: Duration) {
        self.outbox.timer.set_after(wait);
    }

    /// Like [`set_timer`](Self::set_timer), with a deadline on tokio's clock.
    pub fn set_timer_at(&mut self, deadline: Instant) {
        self.outbox.timer.set(deadline);
    }

    /// Unsets the timer.
    pub fn cancel_timer(&mut self) {
        self.outbox.timer.clear();
    }

    /// Takes no input until [`resume`](Self::resume), so a timer must be set.
    pub fn pause(&mut self) {
        self.outbox.paused = true;
        self.outbox.changed = true;
    }

    /// Takes input again.
    pub fn resume(&mut self) {
        self.outbox.paused = false;
    }

    /// Whether downstream is waiting for an element.
    pub fn is_wanted(&self) -> bool {
        self.outbox.wanted
    }

    /// Cancels upstream now, and completes after what has been emitted.
    pub fn complete(&mut self) {
        self.end(Ok(()));
    }

    /// Fails the stream whatever its supervision, as when the stage cannot go on.
    pub fn fail(&mut self, error: impl Into<BoxError>) {
        self.end(Err(error.into().into()));
    }

    #[inline]
    fn push(&mut self, output: T, stamp: Stamp) {
        self.outbox.outputs.push_back((output, stamp));
        self.outbox.changed = true;
    }

    fn end(&mut self, end: Result<(), Error>) {
        self.outbox.end.get_or_insert(end);
        self.outbox.changed = true;
    }
}

impl<T> fmt::Debug for Emitter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
