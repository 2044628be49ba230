//! Operators that combine elements only while downstream is busy.

use std::sync::Arc;

use crate::Error;
use crate::blueprint::{Chain, Node, TimeEffect};
use crate::runtime::{Cx, Event, Guard, Intake, Stage, Stamp};

operators!(
    /// While downstream is busy, combines up to `max` elements into one batch: `seed` starts it,
    /// and `add` extends it. A fast consumer gets batches of one. A panic always fails the stream.
    ///
    /// - **Emits** as soon as downstream asks and there is a batch.
    /// - **Backpressures** while the batch is full.
    /// - **Barrier:** emits the batch, then forwards the barrier.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let batches = Source::from_iter(1..=4).batch(3, |n| vec![n], |batch, n| batch.push(n));
    /// let slow = batches.initial_delay(Duration::from_secs(1));
    /// assert_eq!(testkit::collect(slow), [vec![1, 2, 3], vec![4]]);
    /// ```
    pub fn batch<S: Send + 'static>(
        self,
        max: u64,
        seed: impl Fn(T) -> S + Send + Sync + 'static,
        add: impl Fn(&mut S, T) + Send + Sync + 'static,
    ) -> Out![S] {
        self.then(batching("batch", max, in_place(seed, add)))
    }

    /// While downstream is busy, combines elements with `f`, so that upstream never waits.
    /// A panic always fails the stream.
    ///
    /// - **Emits** as soon as downstream asks and there is an element.
    /// - **Barrier:** emits what it has combined, then forwards the barrier.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let latest = Source::from_iter(1..=9).conflate(|_, newer| newer);
    /// assert_eq!(testkit::collect(latest.initial_delay(Duration::from_secs(1))), [9]);
    /// ```
    pub fn conflate(self, f: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        self.then(batching("conflate", u64::MAX, move |sum, element| match sum {
            Some(sum) => f(sum, element),
            None => element,
        }))
    }

    /// Like [`conflate`](Self::conflate), into a summary of another type.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let missed = Source::from_iter('a'..='c').conflate_with_seed(|_| 1, |count, _| *count += 1);
    /// assert_eq!(testkit::collect(missed.initial_delay(Duration::from_secs(1))), [3]);
    /// ```
    pub fn conflate_with_seed<S: Send + 'static>(
        self,
        seed: impl Fn(T) -> S + Send + Sync + 'static,
        add: impl Fn(&mut S, T) + Send + Sync + 'static,
    ) -> Out![S] {
        self.then(batching("conflate_with_seed", u64::MAX, in_place(seed, add)))
    }
);

fn in_place<T, S>(seed: impl Fn(T) -> S, add: impl Fn(&mut S, T)) -> impl Fn(Option<S>, T) -> S {
    move |batch, element| match batch {
        Some(mut batch) => {
            add(&mut batch, element);
            batch
        }
        None => seed(element),
    }
}

fn batching<T: 'static, S: Send + 'static>(
    operator: &'static str,
    max: u64,
    combine: impl Fn(Option<S>, T) -> S + Send + Sync + 'static,
) -> Node {
    let combine = Arc::new(combine);
    Node::flow(operator, move |upstream, guard| Batching {
        intake: Intake::new(upstream),
        combine: combine.clone(),
        batch: None,
        len: 0,
        max,
        before: None,
        behind: None,
        guard,
    })
    .require(max > 0, "a batch needs at least 1 element")
    .with_time(TimeEffect::Clears)
}

struct Batching<T, S, F> {
    intake: Intake<T>,
    combine: Arc<F>,
    batch: Option<(S, Stamp)>,
    len: u64,
    max: u64,
    /// The watermarks that came before the batch began, and since.
    before: Option<i64>,
    behind: Option<i64>,
    guard: Guard,
}

impl<T: 'static, S, F: Fn(Option<S>, T) -> S> Batching<T, S, F> {
    /// Takes one event from upstream. Returns whether there was one.
    fn absorb(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        match self.intake.pull(cx) {
            Event::Element(element) => {
                let (batch, first) = self.batch.take().unzip();
                let batch = self.guard.call(cx, || (self.combine)(batch, element))?;
                self.batch = Some((batch, first.unwrap_or(cx.stamp.without_time())));
                self.len += 1;
            }
            Event::Watermark(time) if self.batch.is_some() => self.behind = Some(time),
            Event::Watermark(time) => self.before = Some(time),
            Event::Failed(error) => return Err(error),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl<T: 'static, S: Send + 'static, F> Stage for Batching<T, S, F>
where
    F: Fn(Option<S>, T) -> S + Send + Sync + 'static,
{
    type Out = S;

    fn pull(&mut self, cx: &mut Cx) -> Event<S> {
        loop {
            if let Some(time) = self.before.take() {
                return Event::Watermark(time);
            }
            if let Some((batch, stamp)) = self.batch.take() {
                (self.len, self.before, cx.stamp) = (0, self.behind.take(), stamp);
                return Event::Element(batch);
            }
            if !or_fail!(self.absorb(cx)) {
                return self.intake.when_drained();
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while self.len < self.max && self.absorb(cx)? {
            cx.pull_again();
        }
        self.intake.progress(cx)
    }
}
