//! Operators that gather neighbouring elements into vectors.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::blueprint::{Chain, Node};
use crate::custom::custom;
use crate::{BarrierRule, BoxError, CustomStage, Emitter, Hold};

operators!(
    /// Gathers elements into groups of `size`.
    ///
    /// - **Emits** each full group.
    /// - **Completes** after upstream does, flushing any remainder. No group is empty.
    /// - **Barrier:** emits the partial group early, then forwards the barrier.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..=3).grouped(2)), [vec![1, 2], vec![3]]);
    /// ```
    #[doc(alias = "chunks")]
    pub fn grouped(self, size: usize) -> Out![Vec<T>] {
        let node = custom("grouped", move || Grouped::<T> { size, group: Group::new() });
        self.then(node.require(size > 0, "a group needs at least 1 element"))
    }

    /// Gathers elements until their weights add up to at least `min_weight`.
    ///
    /// - **Emits** each group that is heavy enough, or that has 1,048,576 elements.
    /// - **Completes** after upstream does, flushing any remainder.
    /// - **Barrier:** emits the partial group early, then forwards the barrier.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let words = Source::from_iter(["a", "bcd", "e"]).grouped_weighted(3, |w| w.len() as u64);
    /// assert_eq!(testkit::collect(words), [vec!["a", "bcd"], vec!["e"]]);
    /// ```
    pub fn grouped_weighted(
        self,
        min_weight: u64,
        weigh: impl Fn(&T) -> u64 + Send + Sync + 'static,
    ) -> Out![Vec<T>] {
        self.then(weighted::<T, false>("grouped_weighted", min_weight, Duration::MAX, weigh))
    }

    /// Gathers up to `size` elements, waiting at most `within` from the first of them.
    ///
    /// - **Emits** a group when it is full or its time is up. No group is empty.
    /// - **Backpressures** while a finished group awaits demand. Until then it reads ahead.
    /// - **Completes** after upstream does, flushing any remainder.
    /// - **Barrier:** emits the partial group early, then forwards the barrier.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let ticks = Source::tick(Duration::from_secs(2)).take(5);
    /// let groups = ticks.grouped_within(100, Duration::from_secs(5));
    /// assert_eq!(testkit::collect(groups.map(|group| group.len())), [3, 2]);
    /// ```
    pub fn grouped_within(self, size: usize, within: Duration) -> Out![Vec<T>] {
        self.then(weighted::<T, true>("grouped_within", size as u64, within, |_| 1))
    }

    /// Like [`grouped_within`](Self::grouped_within), with groups that weigh at most `max_weight`.
    /// An element that is heavier than that forms a group of its own.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let words = Source::from_iter(["a", "bcd", "e"])
    ///     .grouped_weighted_within(3, Duration::from_secs(1), |word| word.len() as u64);
    /// assert_eq!(testkit::collect(words), [["a"], ["bcd"], ["e"]]);
    /// ```
    pub fn grouped_weighted_within(
        self,
        max_weight: u64,
        within: Duration,
        weigh: impl Fn(&T) -> u64 + Send + Sync + 'static,
    ) -> Out![Vec<T>] {
        self.then(weighted::<T, true>("grouped_weighted_within", max_weight, within, weigh))
    }

    /// Emits windows of `size` elements, each starting `step` elements after the one before.
    ///
    /// - **Completes** after upstream does, with a short window if some elements were in none.
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..=3).sliding(2, 1)), [[1, 2], [2, 3]]);
    /// ```
    pub fn sliding(self, size: usize, step: usize) -> Out![Vec<T>]
    where
        T: Clone,
    {
        let stage =
            move || Sliding::<T> { size, step, window: VecDeque::new(), gap: 0, fresh: false };
        let node = custom("sliding", stage);
        self.then(node.require(size > 0 && step > 0, "size and step must be at least 1"))
    }
);

/// Bounds a group whose elements weigh nothing.
const MAX_WEIGHTED_ELEMENTS: usize = 1 << 20;

struct Group<T> {
    elements: Vec<T>,
    first: Option<Hold>,
    /// The size of the last group: a guess that a huge limit cannot inflate.
    expected: usize,
}

impl<T> Group<T> {
    fn new() -> Self {
        Self { elements: Vec::new(), first: None, expected: 1 }
    }

    #[inline(always)]
    fn push(&mut self, element: T, out: &mut Emitter<Vec<T>>) {
        if self.elements.is_empty() {
            self.begin(out);
        }
        self.elements.push(element);
    }

    #[cold]
    fn begin(&mut self, out: &mut Emitter<Vec<T>>) {
        self.first = Some(out.hold());
        self.elements.reserve(self.expected);
    }

    fn flush(&mut self, out: &mut Emitter<Vec<T>>) {
        if let Some(first) = self.first.take() {
            self.expected = self.elements.len();
            out.emit_held(std::mem::take(&mut self.elements), first);
        }
    }
}

struct Grouped<T> {
    size: usize,
    group: Group<T>,
}

impl<T: Send + 'static> CustomStage<T> for Grouped<T> {
    type Out = Vec<T>;
    const BARRIER: BarrierRule = BarrierRule::Flush;
    const KEEPS_TIME: bool = false;

    #[inline(always)]
    fn on_element(&mut self, element: T, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        self.group.push(element, out);
        if self.group.elements.len() == self.size {
            self.group.flush(out);
        }
        Ok(())
    }

    fn on_flush(&mut self, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        self.group.flush(out);
        Ok(())
    }

    /// Only the first element of a group, and the last, need a call.
    #[inline(always)]
    fn room(&mut self) -> Option<(&mut Vec<T>, usize)> {
        let len = self.group.elements.len();
        (len > 0 && len + 1 < self.size).then(|| (&mut self.group.elements, self.size - len - 1))
    }
}

fn weighted<T: Send + 'static, const TIMED: bool>(
    operator: &'static str,
    limit: u64,
    within: Duration,
    weigh: impl Fn(&T) -> u64 + Send + Sync + 'static,
) -> Node {
    let weigh = Arc::new(weigh);
    custom(operator, move || Weighted::<T, _, TIMED> {
        limit,
        within,
        weigh: weigh.clone(),
        group: Group::new(),
        weight: 0,
    })
    .require(limit > 0, "a group's limit must be at least 1")
    .require(!within.is_zero(), "the time to wait must be more than zero")
}

/// When `TIMED`, `limit` is the most that a group may weigh; otherwise it is the least.
struct Weighted<T, F, const TIMED: bool> {
    limit: u64,
    within: Duration,
    weigh: Arc<F>,
    group: Group<T>,
    weight: u64,
}

impl<T: Send + 'static, F, const TIMED: bool> CustomStage<T> for Weighted<T, F, TIMED>
where
    F: Fn(&T) -> u64 + Send + Sync + 'static,
{
    type Out = Vec<T>;
    const BARRIER: BarrierRule = BarrierRule::Flush;
    const KEEPS_TIME: bool = false;
    const READS_AHEAD: bool = TIMED;

    fn on_element(&mut self, element: T, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        let weight = (self.weigh)(&element);
        if TIMED && self.weight.saturating_add(weight) > self.limit {
            self.on_flush(out)?;
        }
        if TIMED && self.group.elements.is_empty() {
            out.set_timer(self.within);
        }
        self.group.push(element, out);
        self.weight = self.weight.saturating_add(weight);
        let weightless = weight == 0 && self.group.elements.len() >= MAX_WEIGHTED_ELEMENTS;
        if self.weight >= self.limit || weightless { self.on_flush(out) } else { Ok(()) }
    }

    fn on_timer(&mut self, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        self.on_flush(out)
    }

    fn on_flush(&mut self, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        self.weight = 0;
        self.group.flush(out);
        out.cancel_timer();
        Ok(())
    }
}

struct Sliding<T> {
    size: usize,
    step: usize,
    window: VecDeque<T>,
    /// Elements to pass over before the next window starts.
    gap: usize,
    /// Whether the window has an element that has not been emitted.
    fresh: bool,
}

impl<T: Clone + Send + 'static> CustomStage<T> for Sliding<T> {
    type Out = Vec<T>;
    const BARRIER: BarrierRule = BarrierRule::State;
    const KEEPS_TIME: bool = false;

    fn on_element(&mut self, element: T, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        if self.gap > 0 {
            self.gap -= 1;
            return Ok(());
        }
        self.window.push_back(element);
        self.fresh = self.window.len() < self.size;
        if !self.fresh {
            out.emit(self.window.iter().cloned().collect());
            self.window.drain(..self.step.min(self.size));
            self.gap = self.step.saturating_sub(self.size);
        }
        Ok(())
    }

    fn on_complete(&mut self, out: &mut Emitter<Vec<T>>) -> Result<(), BoxError> {
        if std::mem::take(&mut self.fresh) {
            out.emit(self.window.drain(..).collect());
        }
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.window);
        visit(&mut self.gap);
        visit(&mut self.fresh);
    }
}
