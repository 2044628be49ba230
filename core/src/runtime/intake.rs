//! The input of a stage that drains before a barrier or the end.

use super::{Barrier, Cx, Event, Upstream};
use crate::Error;

enum State {
    Open,
    AtBarrier(Barrier),
    Ended,
}

/// An input that closes at a barrier or at its end, until the stage has emitted what it holds.
pub(crate) struct Intake<T> {
    upstream: Upstream<T>,
    state: State,
}

impl<T: 'static> Intake<T> {
    pub(crate) fn new(upstream: Upstream<T>) -> Self {
        Self { upstream, state: State::Open }
    }

    /// Never gives `Barrier` or `Done`: see [`when_drained`](Self::when_drained).
    #[inline(always)]
    pub(crate) fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        if !matches!(self.state, State::Open) {
            return Event::Pending;
        }
        match self.upstream.pull(cx) {
            Event::Barrier(barrier) => self.state = State::AtBarrier(barrier),
            Event::Done => {
                self.upstream.cancel();
                self.state = State::Ended;
            }
            other => return other,
        }
        cx.pull_again();
        Event::Pending
    }

    /// What a stage that holds nothing answers after `pull` gave `Pending`.
    pub(crate) fn when_drained<U>(&mut self) -> Event<U> {
        match self.state {
            State::Open => Event::Pending,
            State::AtBarrier(barrier) => {
                self.state = State::Open;
                Event::Barrier(barrier)
            }
            State::Ended => Event::Done,
        }
    }

    pub(crate) fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
