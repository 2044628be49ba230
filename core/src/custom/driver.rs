//! Runs a custom stage, keeping the rules for stamps, watermarks and barriers on its behalf.

use super::emitter::Outbox;
use super::{BarrierRule, CustomStage, Emitter};
use crate::runtime::{Barrier, Build, Cx, Event, Guard, Keeper, Stage, Stamp, Upstream};
use crate::{BoxError, Error, ErrorKind};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Open,
    AtBarrier(Barrier),
    InputEnded,
}

type Callback<S, U> = fn(&mut S, &mut Emitter<'_, U>) -> Result<(), BoxError>;

pub(crate) struct Driver<T, S: CustomStage<T>> {
    upstream: Upstream<T>,
    stage: S,
    outbox: Outbox<S::Out>,
    phase: Phase,
    pulls_many: bool,
    keeper: Option<Box<dyn Keeper>>,
    guard: Guard,
}

impl<T: 'static, S: CustomStage<T>> Driver<T, S> {
    pub(crate) fn new(
        upstream: Upstream<T>,
        mut stage: S,
        build: &Build<'_>,
    ) -> Result<Self, Error> {
        let (mut keeper, guard) = (build.keeper()?, build.guard());
        if let Some(keeper) = &mut keeper {
            keeper.load(&mut |visit| stage.visit_state(visit))?;
        }
        let (outbox, phase) = (Outbox::new(), Phase::New);
        Ok(Self { upstream, stage, outbox, phase, pulls_many: true, keeper, guard })
    }

    #[inline(never)]
    fn save(&mut self, barrier: Barrier) {
        let Some(keeper) = &mut self.keeper else { return };
        if let Err(error) = keeper.save(barrier, &mut |visit| self.stage.visit_state(visit)) {
            self.outbox.end = Some(Err(self.guard.blame(error)));
        }
    }

    /// Makes a call that concerns no element.
    #[inline(never)]
    fn notify(&mut self, cx: &mut Cx, callback: Callback<S, S::Out>) {
        cx.stamp = Stamp::NONE;
        let mut out = Emitter { outbox: &mut self.outbox, stamp: &Stamp::NONE };
        if let Err(error) = self.guard.try_call(cx, || callback(&mut self.stage, &mut out)) {
            self.outbox.end = Some(Err(error));
        }
        self.cancel_if_ended(cx);
    }

    #[inline]
    fn cancel_if_ended(&mut self, cx: &Cx) {
        if let Some(end) = self.outbox.end.take() {
            // After a failure upstream is dropped with this stage, so that it can learn the cause.
            if end.is_ok() {
                self.upstream.cancel();
            }
            self.outbox.end = Some(end.map_err(|error| self.guard.locate(cx, &cx.stamp, error)));
        }
    }

    fn takes_input(&self) -> bool {
        self.phase == Phase::Open && !self.outbox.paused && self.outbox.end.is_none()
    }

    /// Feeds the stage until there is something to act on. Returns `false` if upstream has to wait.
    #[inline]
    fn feed(&mut self, cx: &mut Cx) -> bool {
        self.outbox.changed = false;
        loop {
            if self.pulls_many
                && let Some((elements, max)) = self.stage.room()
            {
                match self.upstream.pull_many(cx, elements, max) {
                    Ok(can) => self.pulls_many = can,
                    Err(error) => {
                        self.outbox.end = Some(Err(error));
                        return true;
                    }
                }
            }
            match self.upstream.pull(cx) {
                Event::Element(element) => {
                    let mut out = Emitter { outbox: &mut self.outbox, stamp: &cx.stamp };
                    let call = || self.stage.on_element(element, &mut out);
                    if let Err(error) = self.guard.try_call(cx, call)
                        && let Err(error) = self.guard.supervise(error)
                    {
                        self.outbox.end = Some(Err(error));
                    } else if !self.outbox.changed {
                        continue;
                    }
                    self.cancel_if_ended(cx);
                }
                Event::Watermark(time) => {
                    // An app's input never completes, but time does when it is drained.
                    if time == i64::MAX && self.keeper.is_some() {
                        self.notify(cx, S::on_complete);
                    }
                    self.outbox.holds.add_watermark(time);
                }
                Event::Barrier(barrier) => {
                    self.phase = Phase::AtBarrier(barrier);
                    if S::BARRIER == BarrierRule::Flush {
                        self.notify(cx, S::on_flush);
                    }
                    self.save(barrier);
                }
                Event::Done => {
                    self.upstream.cancel();
                    self.phase = Phase::InputEnded;
                    self.notify(cx, S::on_complete);
                }
                Event::Failed(error) => self.outbox.end = Some(Err(error)),
                Event::Pending => return false,
            }
            return true;
        }
    }

    fn start(&mut self, cx: &mut Cx) {
        self.phase = Phase::Open;
        self.notify(cx, S::on_start);
    }

    /// The answer when nothing is left to emit and no input can be taken.
    fn when_closed(&mut self) -> Event<S::Out> {
        let Outbox { end, holds, timer, .. } = &mut self.outbox;
        match (end.take(), self.phase) {
            (Some(end), _) => Event::ended(end),
            (_, Phase::AtBarrier(barrier)) if holds.is_empty() => {
                self.phase = Phase::Open;
                Event::Barrier(barrier)
            }
            (_, Phase::InputEnded) if holds.is_empty() || !timer.is_set() => Event::Done,
            _ if timer.is_set() => Event::Pending,
            _ => {
                let problem = "the stage is paused, or holds an element at a barrier, and has no \
                               timer to go on; set one, or emit what it holds in `on_flush`";
                Event::Failed(self.guard.blame(Error::new(ErrorKind::Invalid, problem)))
            }
        }
    }
}

impl<T: 'static, S: CustomStage<T>> Stage for Driver<T, S> {
    type Out = S::Out;

    fn pull(&mut self, cx: &mut Cx) -> Event<S::Out> {
        self.outbox.wanted = true;
        loop {
            if let Some((output, stamp)) = self.outbox.outputs.pop_front() {
                self.outbox.wanted = false;
                cx.stamp = if S::KEEPS_TIME { stamp } else { stamp.without_time() };
                return Event::Element(output);
            }
            // After a failure, a hold may have been dropped with an element that was never emitted.
            if !matches!(self.outbox.end, Some(Err(_)))
                && let Some(time) = self.outbox.holds.due_watermark()
            {
                return Event::Watermark(time);
            }
            if self.takes_input() {
                if !self.feed(cx) {
                    return self
                        .outbox
                        .holds
                        .due_watermark()
                        .map_or(Event::Pending, Event::Watermark);
                }
            } else if self.phase == Phase::New {
                self.start(cx);
            } else {
                return self.when_closed();
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if self.phase == Phase::New {
            self.start(cx);
            cx.pull_again();
        }
        while S::READS_AHEAD
            && self.outbox.outputs.is_empty()
            && self.takes_input()
            && self.feed(cx)
        {
            cx.pull_again();
        }
        // Waiting for the outputs to be taken bounds them, whatever the timer emits.
        if self.outbox.outputs.is_empty()
            && self.outbox.end.is_none()
            && self.outbox.timer.fired(cx)
        {
            self.notify(cx, S::on_timer);
            cx.pull_again();
        }
        match &self.outbox.end {
            Some(Err(error)) => Err(error.clone()),
            _ => self.upstream.progress(cx),
        }
    }
}
