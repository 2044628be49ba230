//! Operators that end a stream early, or skip its start.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::blueprint::Chain;
use crate::custom::custom;
use crate::{BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind};

const ENDS_THE_TASK: BarrierRule = BarrierRule::Refuse(
    "it would end the stream between two commits; read up to a bound, or use a kill switch",
);

operators!(
    /// Passes the first `count` elements.
    ///
    /// - **Completes** right after the last of them, cancelling upstream without pulling another.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..).take(3)), [1, 2, 3]);
    /// ```
    pub fn take(self, count: u64) -> Self {
        self.then(custom::<T, _>("take", move || Take { left: count }))
    }

    /// Passes elements until `keep` is false of one, which is dropped.
    ///
    /// - **Completes** at that element, cancelling upstream.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..).take_while(|&n| n < 3)), [1, 2]);
    /// ```
    pub fn take_while(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let keep = Arc::new(keep);
        self.then(custom("take_while", move || TakeWhile { keep: keep.clone(), inclusive: false }))
    }

    /// Like [`take_while`](Self::take_while), but also emits the element that ends the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let numbers = Source::from_iter(1..).take_while_inclusive(|&n| n < 3);
    /// assert_eq!(testkit::collect(numbers), [1, 2, 3]);
    /// ```
    pub fn take_while_inclusive(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let keep = Arc::new(keep);
        let stage = move || TakeWhile { keep: keep.clone(), inclusive: true };
        self.then(custom("take_while_inclusive", stage))
    }

    /// Passes elements for `duration` from the start of the stream.
    ///
    /// - **Completes** when the time is up, cancelling upstream.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let ticks = Source::tick(Duration::from_secs(2)).take_within(Duration::from_secs(5));
    /// assert_eq!(testkit::collect(ticks).len(), 3);
    /// ```
    pub fn take_within(self, duration: Duration) -> Self {
        self.then(custom::<T, _>("take_within", move || TakeWithin(duration)))
    }

    /// Fails with [`ErrorKind::LimitExceeded`] if there are more than `max` elements. Put it
    /// before a sink that collects.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let error = testkit::try_collect(Source::from_iter(1..).limit(100)).unwrap_err();
    /// assert_eq!(error.to_string(), "in limit: the stream has more than 100 elements");
    /// ```
    pub fn limit(self, max: u64) -> Self {
        self.then(custom::<T, _>("limit", move || Limit { max, seen: 0 }))
    }

    /// Discards the first `count` elements.
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..=4).drop(2)), [3, 4]);
    /// ```
    #[doc(alias = "skip")]
    pub fn drop(self, count: u64) -> Self {
        self.then(custom::<T, _>("drop", move || Skip { left: count }))
    }

    /// Discards elements until `discard` is false of one, and passes all from there on.
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter([1, 5, 2]).drop_while(|&n| n < 3)), [5, 2]);
    /// ```
    #[doc(alias = "skip_while")]
    pub fn drop_while(self, discard: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let discard = Arc::new(discard);
        let stage = move || SkipWhile { discard: discard.clone(), passing: false };
        self.then(custom("drop_while", stage))
    }
);

struct Take {
    left: u64,
}

impl<T: Send + 'static> CustomStage<T> for Take {
    type Out = T;
    const BARRIER: BarrierRule = ENDS_THE_TASK;

    fn on_start(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        if self.left == 0 {
            out.complete();
        }
        Ok(())
    }

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.emit(element);
        self.left -= 1;
        self.on_start(out)
    }
}

struct TakeWhile<F> {
    keep: Arc<F>,
    inclusive: bool,
}

impl<T: Send + 'static, F: Fn(&T) -> bool + Send + Sync + 'static> CustomStage<T> for TakeWhile<F> {
    type Out = T;
    const BARRIER: BarrierRule = ENDS_THE_TASK;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        let keep = (self.keep)(&element);
        if keep || self.inclusive {
            out.emit(element);
        }
        if !keep {
            out.complete();
        }
        Ok(())
    }
}

struct TakeWithin(Duration);

impl<T: Send + 'static> CustomStage<T> for TakeWithin {
    type Out = T;
    const BARRIER: BarrierRule = ENDS_THE_TASK;

    fn on_start(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.set_timer(self.0);
        Ok(())
    }

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.emit(element);
        Ok(())
    }

    fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        out.complete();
        Ok(())
    }
}

struct Limit {
    max: u64,
    seen: u64,
}

impl<T: Send + 'static> CustomStage<T> for Limit {
    type Out = T;
    const BARRIER: BarrierRule = ENDS_THE_TASK;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        if self.seen == self.max {
            let problem = format!("the stream has more than {} elements", self.max);
            out.fail(Error::new(ErrorKind::LimitExceeded, problem));
        } else {
            self.seen += 1;
            out.emit(element);
        }
        Ok(())
    }
}

struct Skip {
    left: u64,
}

impl<T: Send + 'static> CustomStage<T> for Skip {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::State;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        match self.left.checked_sub(1) {
            Some(left) => self.left = left,
            None => out.emit(element),
        }
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.left);
    }
}

struct SkipWhile<F> {
    discard: Arc<F>,
    passing: bool,
}

impl<T: Send + 'static, F: Fn(&T) -> bool + Send + Sync + 'static> CustomStage<T> for SkipWhile<F> {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::State;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        self.passing = self.passing || !(self.discard)(&element);
        if self.passing {
            out.emit(element);
        }
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.passing);
    }
}
