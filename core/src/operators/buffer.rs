//! A bounded queue between a producer and a consumer of different speeds.

use std::collections::VecDeque;

use crate::blueprint::{Chain, Node};
use crate::runtime::{Cx, Event, Guard, Intake, NO_TIME, Stage, Stamp};
use crate::{Error, ErrorKind};

/// What a full buffer or queue does about one more element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Makes the producer wait. Nothing is lost.
    Backpressure,
    /// Discards the oldest element.
    DropHead,
    /// Discards the newest element that it already has.
    DropTail,
    /// Discards the arriving element.
    DropNew,
    /// Discards everything that it already has.
    DropBuffer,
    /// Fails the stream with [`ErrorKind::LimitExceeded`].
    Fail,
}

impl Overflow {
    /// Returns whether `item` was added. Under `Backpressure` it is not, unless there is room.
    pub(crate) fn admit<E>(
        self,
        items: &mut VecDeque<E>,
        capacity: usize,
        item: E,
    ) -> Result<bool, Error> {
        if items.len() >= capacity {
            match self {
                Overflow::Backpressure | Overflow::DropNew => return Ok(false),
                Overflow::DropHead => drop(items.pop_front()),
                Overflow::DropTail => drop(items.pop_back()),
                Overflow::DropBuffer => items.clear(),
                Overflow::Fail => {
                    let problem = format!("more than {capacity} elements were waiting");
                    return Err(Error::new(ErrorKind::LimitExceeded, problem));
                }
            }
        }
        items.push_back(item);
        Ok(true)
    }
}

operators!(
    /// Keeps pulling while downstream is busy, holding up to `capacity` elements.
    ///
    /// - **Backpressures** only under [`Overflow::Backpressure`], when it is full.
    /// - **Completes** after upstream does and it is empty. A failure does not wait.
    /// - **Barrier:** follows the elements before it. The strategies that discard are refused in
    ///   a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let newest = Source::from_iter(1..=9).buffer(2, Overflow::DropHead);
    /// assert_eq!(testkit::collect(newest.initial_delay(Duration::from_secs(1))), [8, 9]);
    /// ```
    pub fn buffer(self, capacity: usize, overflow: Overflow) -> Self {
        let node = Node::flow("buffer", move |upstream, guard| Buffer::<T> {
            intake: Intake::new(upstream),
            held: VecDeque::new(),
            capacity,
            overflow,
            received_watermark: NO_TIME,
            emitted_watermark: NO_TIME,
            guard,
        });
        let node = node.require(capacity > 0, "capacity must be at least 1");
        self.then(match overflow {
            Overflow::Backpressure | Overflow::Fail => node,
            _ => node.refused_when_durable(
                "it would commit the elements that it discards; use `Overflow::Backpressure`",
            ),
        })
    }
);

struct Held<T> {
    element: T,
    stamp: Stamp,
    /// The last watermark before it. Later elements repeat it, so discarding this one loses none.
    watermark: i64,
}

struct Buffer<T> {
    intake: Intake<T>,
    held: VecDeque<Held<T>>,
    capacity: usize,
    overflow: Overflow,
    received_watermark: i64,
    emitted_watermark: i64,
    guard: Guard,
}

impl<T: Send + 'static> Stage for Buffer<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let due = self.held.front().map_or(self.received_watermark, |first| first.watermark);
        if due > self.emitted_watermark {
            self.emitted_watermark = due;
            return Event::Watermark(due);
        }
        if let Some(Held { element, stamp, .. }) = self.held.pop_front() {
            cx.stamp = stamp;
            return Event::Element(element);
        }
        match self.intake.pull(cx) {
            Event::Pending => self.intake.when_drained(),
            event => event,
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while self.held.len() < self.capacity || self.overflow != Overflow::Backpressure {
            match self.intake.pull(cx) {
                Event::Element(element) => {
                    let held =
                        Held { element, stamp: cx.stamp, watermark: self.received_watermark };
                    let admitted = self.overflow.admit(&mut self.held, self.capacity, held);
                    admitted.map_err(|error| self.guard.locate(cx, &cx.stamp, error))?;
                }
                Event::Watermark(time) => self.received_watermark = time,
                Event::Failed(error) => return Err(error),
                _ => break,
            }
            cx.pull_again();
        }
        self.intake.progress(cx)
    }
}
