//! The fan-in that waits for no input in particular, and so can align barriers.

use crate::Error;
use crate::blueprint::Node;
use crate::runtime::{Barrier, Cx, Event, NO_TIME, Stage, Upstream};

/// Which input is asked first.
pub(super) enum Turns {
    /// Each in turn, for this many elements.
    Weighted(Vec<u32>),
    /// Always this one of two.
    Preferring(usize),
}

pub(super) fn node<T: 'static>(operator: &'static str, turns: Turns) -> Node {
    let (weights, preferred) = match turns {
        Turns::Weighted(weights) => (weights, None),
        Turns::Preferring(input) => (vec![1, 1], Some(input)),
    };
    Node::new(operator, move |build| {
        let input = |&weight| Input::<T> {
            upstream: build.input(),
            weight,
            watermark: NO_TIME,
            state: State::Open,
        };
        let inputs = weights.iter().map(input).collect();
        let next = preferred.unwrap_or(0);
        build.output(Merge { inputs, preferred, next, taken: 0, watermark: NO_TIME });
        Ok(())
    })
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    AtBarrier(Barrier),
    Done,
}

struct Input<T> {
    upstream: Upstream<T>,
    weight: u32,
    watermark: i64,
    state: State,
}

struct Merge<T> {
    inputs: Vec<Input<T>>,
    preferred: Option<usize>,
    next: usize,
    /// Elements taken from `next` in its present turn.
    taken: u32,
    watermark: i64,
}

impl<T: 'static> Merge<T> {
    #[inline]
    fn pass_turn(&mut self) {
        self.taken = 0;
        self.next = if self.next + 1 == self.inputs.len() { 0 } else { self.next + 1 };
    }

    fn advanced_watermark(&mut self) -> Option<i64> {
        let running = self.inputs.iter().filter(|input| input.state != State::Done);
        let earliest = running.map(|input| input.watermark).min()?;
        (earliest > self.watermark).then(|| {
            self.watermark = earliest;
            earliest
        })
    }

    /// The answer once every input has been asked in vain.
    fn when_idle<U>(&mut self) -> Event<U> {
        let mut arrived = None;
        for input in &self.inputs {
            match input.state {
                State::Open => return Event::Pending,
                State::AtBarrier(barrier) => arrived = Some(barrier),
                State::Done => {}
            }
        }
        let paused = self.inputs.iter_mut().filter(|input| input.state != State::Done);
        paused.for_each(|input| input.state = State::Open);
        arrived.map_or(Event::Done, Event::Barrier)
    }

    #[inline(always)]
    fn next_event<U>(
        &mut self,
        cx: &mut Cx,
        mut pull: impl FnMut(&mut Upstream<T>, &mut Cx) -> Event<U>,
    ) -> Event<U> {
        let mut asked = 0;
        while asked < self.inputs.len() {
            // Stopping here leaves the next turn to the input after the one that used this up.
            if cx.turn_is_over() {
                return Event::Pending;
            }
            let input = &mut self.inputs[self.next];
            let event = if input.state == State::Open {
                pull(&mut input.upstream, cx)
            } else {
                Event::Pending
            };
            match event {
                Event::Element(element) => {
                    self.taken += 1;
                    if self.taken >= input.weight {
                        self.pass_turn();
                        self.next = self.preferred.unwrap_or(self.next);
                    }
                    return Event::Element(element);
                }
                Event::Watermark(time) => input.watermark = time,
                Event::Barrier(barrier) => input.state = State::AtBarrier(barrier),
                Event::Done => {
                    input.upstream.cancel();
                    input.state = State::Done;
                }
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => {
                    asked += 1;
                    self.pass_turn();
                    continue;
                }
            }
            if let Some(time) = self.advanced_watermark() {
                return Event::Watermark(time);
            }
        }
        if !cx.turn_is_over() {
            self.next = self.preferred.unwrap_or(self.next);
        }
        self.when_idle()
    }
}

impl<T: 'static> Stage for Merge<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        self.next_event(cx, Upstream::pull)
    }

    fn pull_into(&mut self, cx: &mut Cx, slot: &mut Option<T>) -> Event<()> {
        self.next_event(cx, |upstream, cx| upstream.pull_into(cx, slot))
    }

    fn hands_slot_on(&self) -> bool {
        true
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.inputs.iter_mut().try_for_each(|input| input.upstream.progress(cx))
    }
}
