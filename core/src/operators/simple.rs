//! Operators that look at one element at a time and hold nothing.

use std::any::{Any, TypeId};
use std::sync::Arc;

use crate::blueprint::{Chain, Node};
use crate::runtime::{Cx, Event, Guard, Stage, Upstream};
use crate::{BoxError, Error};

operators!(
    /// Replaces each element with `f` of it.
    ///
    /// - **Emits** when upstream does.
    /// - **Backpressures** when downstream does.
    /// - **Completes** when upstream does.
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let squares = Source::from_iter(1..=3).map(|n| n * n);
    /// assert_eq!(squares.run_with(Sink::collect()).await?, [1, 4, 9]);
    /// # Ok(()) }
    /// ```
    pub fn map<U: Send + 'static>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Out![U] {
        self.then(transform("map", move |element| Step::Emit(f(element))))
    }

    /// Like [`map`](Self::map), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let numbers = Source::from_iter(["1", "2"]).try_map(|text| Ok(text.parse::<u8>()?));
    /// assert_eq!(numbers.run_with(Sink::collect()).await?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn try_map<U: Send + 'static>(
        self,
        f: impl Fn(T) -> Result<U, BoxError> + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(transform("try_map", move |element| {
            f(element).map_or_else(Step::Fail, Step::Emit)
        }))
    }

    /// Keeps the elements for which `keep` is true.
    ///
    /// - **Emits** each element that is kept.
    /// - **Backpressures** when downstream does.
    /// - **Completes** when upstream does.
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let even = Source::from_iter(1..=4).filter(|n| n % 2 == 0);
    /// assert_eq!(even.run_with(Sink::collect()).await?, [2, 4]);
    /// # Ok(()) }
    /// ```
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.then(retain("filter", move |element| Ok(keep(element))))
    }

    /// Like [`filter`](Self::filter), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let large = Source::from_iter(["1", "20"]).try_filter(|text| Ok(text.parse::<u8>()? > 9));
    /// assert_eq!(testkit::collect(large), ["20"]);
    /// ```
    pub fn try_filter(
        self,
        keep: impl Fn(&T) -> Result<bool, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.then(retain("try_filter", keep))
    }

    /// Shows each element to `f`, and passes it on.
    ///
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single(1).inspect(|n| println!("{n}"))), [1]);
    /// ```
    pub fn inspect(self, f: impl Fn(&T) + Send + Sync + 'static) -> Self {
        self.then(retain("inspect", move |element| {
            f(element);
            Ok(true)
        }))
    }

    /// Filters and maps at once: keeps what `f` returns in a `Some`.
    ///
    /// - **Emits** each `Some`.
    /// - **Backpressures** when downstream does.
    /// - **Completes** when upstream does.
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let numbers = Source::from_iter(["1", "x", "3"]).filter_map(|text| text.parse::<u8>().ok());
    /// assert_eq!(numbers.run_with(Sink::collect()).await?, [1, 3]);
    /// # Ok(()) }
    /// ```
    pub fn filter_map<U: Send + 'static>(
        self,
        f: impl Fn(T) -> Option<U> + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(transform("filter_map", move |element| f(element).map_or(Step::Skip, Step::Emit)))
    }
);

enum Step<U> {
    Emit(U),
    Skip,
    Fail(BoxError),
}

fn transform<T: 'static, U: 'static>(
    operator: &'static str,
    step: impl Fn(T) -> Step<U> + Send + Sync + 'static,
) -> Node {
    if TypeId::of::<T>() != TypeId::of::<U>() {
        let step = Arc::new(step);
        let stage = move |upstream, guard| Transform { upstream, step: step.clone(), guard };
        return Node::flow(operator, stage);
    }
    in_place(operator, move |slot: &mut Option<T>| {
        match slot.take().map_or(Step::Skip, &step) {
            Step::Emit(output) => {
                let slot: &mut dyn Any = slot;
                *slot.downcast_mut().expect("the types are the same") = Some(output);
            }
            Step::Skip => {}
            Step::Fail(cause) => return Err(cause),
        }
        Ok(())
    })
}

/// A node that discards the elements of which `keep` is false, and moves none.
fn retain<T: 'static>(
    operator: &'static str,
    keep: impl Fn(&T) -> Result<bool, BoxError> + Send + Sync + 'static,
) -> Node {
    in_place(operator, move |slot: &mut Option<T>| {
        if let Some(element) = slot
            && !keep(element)?
        {
            *slot = None;
        }
        Ok(())
    })
}

fn in_place<T: 'static>(
    operator: &'static str,
    apply: impl Fn(&mut Option<T>) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Node {
    let apply = Arc::new(apply);
    Node::new(operator, move |build| {
        build.output_in_place::<T>(apply.clone());
        Ok(())
    })
}

struct Transform<T, F> {
    upstream: Upstream<T>,
    step: Arc<F>,
    guard: Guard,
}

impl<T: 'static, U, F: Fn(T) -> Step<U> + Send + Sync + 'static> Stage for Transform<T, F> {
    type Out = U;

    fn pull(&mut self, cx: &mut Cx) -> Event<U> {
        loop {
            let element = next_element!(self.upstream, cx);
            let error = match self.guard.call(cx, || (self.step)(element)) {
                Ok(Step::Emit(output)) => return Event::Element(output),
                Ok(Step::Skip) => continue,
                Ok(Step::Fail(cause)) => self.guard.locate(cx, &cx.stamp, cause.into()),
                Err(panic) => panic,
            };
            or_fail!(self.guard.supervise(error));
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
