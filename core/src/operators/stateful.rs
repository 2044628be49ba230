//! Operators that remember earlier elements.

use std::any::Any;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use super::map_async::{Calling, one_at_a_time};
use crate::blueprint::{Chain, Node};
use crate::custom::{Driver, STATE_IS_LOST, custom};
use crate::{BarrierRule, BoxError, CustomStage, Emitter};

operators!(
    /// Maps each element with a state that `f` may change. Each run starts from a clone of
    /// `initial`. To emit something at the end too, write a [`CustomStage`].
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let steps = Source::from_iter([1, 4, 9]).stateful_map(0, |last, n| n - std::mem::replace(last, n));
    /// assert_eq!(testkit::collect(steps), [1, 3, 5]);
    /// ```
    pub fn stateful_map<S: Clone + Send + Sync + 'static, U: Send + 'static>(
        self,
        initial: S,
        f: impl Fn(&mut S, T) -> U + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(stateful("stateful_map", initial, |_| None, move |state, x| Ok(f(state, x))))
    }

    /// Like [`stateful_map`](Self::stateful_map), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sums = Source::from_iter([200u8, 100]).try_stateful_map(0u8, |sum, n| {
    ///     *sum = sum.checked_add(n).ok_or("overflow")?;
    ///     Ok(*sum)
    /// });
    /// assert!(testkit::try_collect(sums).is_err());
    /// ```
    pub fn try_stateful_map<S: Clone + Send + Sync + 'static, U: Send + 'static>(
        self,
        initial: S,
        f: impl Fn(&mut S, T) -> Result<U, BoxError> + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(stateful("try_stateful_map", initial, |_| None, f))
    }

    /// Pairs each element with its position, from 0.
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(['a', 'b']).zip_with_index()), [('a', 0), ('b', 1)]);
    /// ```
    #[doc(alias = "enumerate")]
    pub fn zip_with_index(self) -> Out![(T, u64)] {
        let number = |next: &mut u64, element: T| Ok((element, std::mem::replace(next, *next + 1)));
        self.then(stateful("zip_with_index", 0, |_| None, number))
    }

    /// Emits `initial`, and then each running result of `f`.
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..=3).scan(0, |sum, n| sum + n)), [0, 1, 3, 6]);
    /// ```
    pub fn scan<S: Clone + Send + Sync + 'static>(
        self,
        initial: S,
        f: impl Fn(S, T) -> S + Send + Sync + 'static,
    ) -> Out![S] {
        self.then(stateful(
            "scan",
            initial,
            |state| Some(state.clone()),
            move |state: &mut S, x| {
                *state = f(state.clone(), x);
                Ok(state.clone())
            },
        ))
    }

    /// Like [`scan`](Self::scan), with a step that can wait and fail. One runs at a time.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sums = Source::from_iter(1..=2).try_scan_async(0, |sum, n| async move { Ok(sum + n) });
    /// assert_eq!(testkit::collect(sums), [0, 1, 3]);
    /// ```
    pub fn try_scan_async<S: Clone + Send + Sync + 'static, Fut>(
        self,
        initial: S,
        f: impl FnOnce(S, T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![S]
    where
        Fut: Future<Output = Result<S, BoxError>> + Send + 'static,
    {
        let node = Node::new("try_scan_async", move |build| {
            let state = Arc::new(Mutex::new(initial.clone()));
            let (f, shared) = (f.clone(), state.clone());
            let step = Calling(Arc::new(move |element: T| {
                let (before, state) = (shared.lock().clone(), shared.clone());
                f.clone()(before, element)
                    .map(move |step| step.inspect(|s| state.lock().clone_from(s)))
            }));
            let steps = one_at_a_time(build.input(), step, build.guard());
            let driver = Driver::new(steps, Steps { state, has_started: false }, build)?;
            build.output(driver);
            Ok(())
        });
        self.then(node.refused_when_durable(STATE_IS_LOST))
    }

    /// Combines all elements, starting from a clone of `initial`, and emits the result at the end.
    /// A panic always fails the stream.
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(1..=3).fold(0, |sum, n| sum + n)), [6]);
    /// ```
    pub fn fold<S: Clone + Send + Sync + 'static>(
        self,
        initial: S,
        f: impl Fn(S, T) -> S + Send + Sync + 'static,
    ) -> Out![S] {
        let f = Arc::new(move |sum: Option<S>, element| sum.map(|sum| f(sum, element)));
        self.then(custom("fold", move || Fold::new(Some(initial.clone()), f.clone())))
    }

    /// Like [`fold`](Self::fold), starting from the first element. An empty stream stays empty.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter([2, 9, 4]).reduce(i32::max)), [9]);
    /// ```
    pub fn reduce(self, f: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let f = Arc::new(move |sum: Option<T>, element| match sum {
            Some(sum) => Some(f(sum, element)),
            None => Some(element),
        });
        self.then(custom("reduce", move || Fold::new(None, f.clone())))
    }

    /// Puts a clone of `separator` between neighbouring elements.
    ///
    /// - **Barrier:** keeps state; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_iter(["a", "b"]).intersperse(",")), ["a", ",", "b"]);
    /// ```
    pub fn intersperse(self, separator: T) -> Self
    where
        T: Clone + Sync,
    {
        self.then(custom("intersperse", move || Intersperse {
            separator: separator.clone(),
            state: false,
        }))
    }
);

/// `first` gives what to emit before any element.
fn stateful<T: 'static, S: Clone + Send + Sync + 'static, U: Send + 'static>(
    operator: &'static str,
    initial: S,
    first: fn(&S) -> Option<U>,
    f: impl Fn(&mut S, T) -> Result<U, BoxError> + Send + Sync + 'static,
) -> Node {
    let f = Arc::new(f);
    custom(operator, move || Stateful {
        state: initial.clone(),
        has_started: false,
        first,
        f: f.clone(),
    })
}

struct Stateful<S, U, F> {
    state: S,
    has_started: bool,
    first: fn(&S) -> Option<U>,
    f: Arc<F>,
}

impl<T, S: Send + 'static, U: Send + 'static, F> CustomStage<T> for Stateful<S, U, F>
where
    F: Fn(&mut S, T) -> Result<U, BoxError> + Send + Sync + 'static,
{
    type Out = U;
    const BARRIER: BarrierRule = BarrierRule::State;

    fn on_start(&mut self, out: &mut Emitter<U>) -> Result<(), BoxError> {
        if !std::mem::replace(&mut self.has_started, true) {
            (self.first)(&self.state).into_iter().for_each(|first| out.emit(first));
        }
        Ok(())
    }

    fn on_element(&mut self, element: T, out: &mut Emitter<U>) -> Result<(), BoxError> {
        out.emit((self.f)(&mut self.state, element)?);
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.state);
        visit(&mut self.has_started);
    }
}

/// Puts the first state before those that `try_scan_async` has computed.
struct Steps<S> {
    state: Arc<Mutex<S>>,
    has_started: bool,
}

impl<S: Clone + Send + 'static> CustomStage<S> for Steps<S> {
    type Out = S;
    const BARRIER: BarrierRule = BarrierRule::State;

    fn on_start(&mut self, out: &mut Emitter<S>) -> Result<(), BoxError> {
        if !std::mem::replace(&mut self.has_started, true) {
            out.emit(self.state.lock().clone());
        }
        Ok(())
    }

    fn on_element(&mut self, state: S, out: &mut Emitter<S>) -> Result<(), BoxError> {
        out.emit(state);
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut *self.state.lock());
        visit(&mut self.has_started);
    }
}

struct Fold<S, F> {
    state: Option<S>,
    f: Arc<F>,
}

impl<S, F> Fold<S, F> {
    fn new(state: Option<S>, f: Arc<F>) -> Self {
        Self { state, f }
    }
}

impl<T, S: Send + 'static, F> CustomStage<T> for Fold<S, F>
where
    F: Fn(Option<S>, T) -> Option<S> + Send + Sync + 'static,
{
    type Out = S;
    const BARRIER: BarrierRule = BarrierRule::State;
    const KEEPS_TIME: bool = false;

    fn on_element(&mut self, element: T, out: &mut Emitter<S>) -> Result<(), BoxError> {
        // A panic takes the state with it, so there would be nothing to resume from.
        let step = std::panic::AssertUnwindSafe(|| (self.f)(self.state.take(), element));
        match std::panic::catch_unwind(step) {
            Ok(state) => self.state = state,
            Err(panic) => out.fail(crate::Error::from_panic(panic)),
        }
        Ok(())
    }

    fn on_complete(&mut self, out: &mut Emitter<S>) -> Result<(), BoxError> {
        self.state.take().into_iter().for_each(|result| out.emit(result));
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.state);
    }
}

struct Intersperse<T> {
    separator: T,
    /// Whether an element has passed.
    state: bool,
}

impl<T: Clone + Send + 'static> CustomStage<T> for Intersperse<T> {
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::State;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        if std::mem::replace(&mut self.state, true) {
            out.emit(self.separator.clone());
        }
        out.emit(element);
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.state);
    }
}
