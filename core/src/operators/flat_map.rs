//! Operators that turn each element into a source.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::blueprint::{Chain, Fragment, Node};
use crate::runtime::{Cx, Event, Guard, Hold, Holds, Intake, Stage, Upstream};
use crate::{Error, Source};

/// Elements taken from one ready source before the next has its turn.
const BURST_ELEMENTS: u32 = 16;

operators!(
    /// Replaces each element with the elements of the source that `f` makes of it, one source
    /// after another. They have the origin and event time of the element that they came from.
    ///
    /// - **Completes** after upstream and the last source have.
    /// - **Barrier:** waits for the running source, which must therefore be finite.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let twice = Source::from_iter([1, 2]).flat_map_concat(|n| Source::repeat(n).take(2));
    /// assert_eq!(testkit::collect(twice), [1, 1, 2, 2]);
    /// ```
    pub fn flat_map_concat<U: Send + 'static, H>(
        self,
        f: impl Fn(T) -> Source<U, H> + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(flat_map::<T, U>("flat_map_concat", 1, move |element| f(element).fragment))
    }

    /// Like [`flat_map_concat`](Self::flat_map_concat), but runs up to `breadth` sources at once
    /// and emits their elements as they come.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let raced = Source::from_iter([2, 1])
    ///     .flat_map_merge(2, |n| Source::single(n).delay(Duration::from_secs(n)));
    /// assert_eq!(testkit::collect(raced), [1, 2]);
    /// ```
    pub fn flat_map_merge<U: Send + 'static, H>(
        self,
        breadth: usize,
        f: impl Fn(T) -> Source<U, H> + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(flat_map::<T, U>("flat_map_merge", breadth, move |element| f(element).fragment))
    }
);

pub(super) fn flat_map<T: 'static, U: 'static>(
    operator: &'static str,
    breadth: usize,
    f: impl Fn(T) -> Fragment + Send + Sync + 'static,
) -> Node {
    let f: Arc<Open<T>> = Arc::new(f);
    Node::flow(operator, move |upstream, guard| FlatMap::<T, U> {
        intake: Intake::new(upstream),
        f: f.clone(),
        running: VecDeque::new(),
        breadth,
        holds: Holds::default(),
        burst: 0,
        input_had_its_turn: false,
        guard,
    })
    .require(breadth > 0, "breadth must be at least 1")
}

type Open<T> = dyn Fn(T) -> Fragment + Send + Sync;

struct FlatMap<T, U> {
    intake: Intake<T>,
    f: Arc<Open<T>>,
    /// The first is asked first.
    running: VecDeque<(Upstream<U>, Hold)>,
    breadth: usize,
    holds: Holds,
    burst: u32,
    /// Whether the input used up the last turn, and so must not go first in this one.
    input_had_its_turn: bool,
    guard: Guard,
}

impl<T: 'static, U: 'static> FlatMap<T, U> {
    fn start_sources(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while self.running.len() < self.breadth {
            match self.intake.pull(cx) {
                Event::Element(element) => match self.guard.call(cx, || (self.f)(element)) {
                    Ok(source) => {
                        let started = cx.start_source(&source);
                        let source = started.map_err(|e| self.guard.locate(cx, &cx.stamp, e))?;
                        self.running.push_back((source, self.holds.hold(cx.stamp)));
                    }
                    Err(panic) => self.guard.supervise(panic)?,
                },
                Event::Watermark(time) => self.holds.add_watermark(time),
                Event::Failed(error) => return Err(error),
                _ => {
                    self.input_had_its_turn = cx.turn_is_over();
                    break;
                }
            }
        }
        Ok(())
    }

    fn pass_turn(&mut self) {
        self.burst = 0;
        self.running.rotate_left(1);
    }

    /// The next element of any source. `Done` means that one of them has completed.
    fn pull_running(&mut self, cx: &mut Cx) -> Event<U> {
        let mut asked = 0;
        while asked < self.running.len() && !cx.turn_is_over() {
            let (source, hold) = &mut self.running[0];
            match source.pull(cx) {
                Event::Element(element) => {
                    cx.stamp = hold.stamp;
                    self.burst += 1;
                    if self.burst == BURST_ELEMENTS {
                        self.pass_turn();
                    }
                    return Event::Element(element);
                }
                // They describe the inner source's input, not ours.
                Event::Watermark(_) | Event::Barrier(_) => {}
                Event::Done => {
                    self.running.pop_front();
                    return Event::Done;
                }
                Event::Failed(error) => {
                    return Event::Failed(self.guard.locate(cx, &hold.stamp, error));
                }
                Event::Pending => {
                    asked += 1;
                    self.pass_turn();
                }
            }
        }
        Event::Pending
    }
}

impl<T: 'static, U: 'static> Stage for FlatMap<T, U> {
    type Out = U;

    fn pull(&mut self, cx: &mut Cx) -> Event<U> {
        while !cx.turn_is_over() {
            let skips_input = std::mem::take(&mut self.input_had_its_turn);
            if !skips_input {
                or_fail!(self.start_sources(cx));
            }
            if let Some(time) = self.holds.due_watermark() {
                return Event::Watermark(time);
            }
            match self.pull_running(cx) {
                Event::Done => {}
                Event::Pending if skips_input => {}
                Event::Pending if self.running.is_empty() => return self.intake.when_drained(),
                event => return event,
            }
        }
        Event::Pending
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        for (source, hold) in &mut self.running {
            source.progress(cx).map_err(|error| self.guard.locate(cx, &hold.stamp, error))?;
        }
        self.intake.progress(cx)
    }
}
