//! Sources of elements that are at hand.

use std::sync::Arc;

use crate::blueprint::{Node, source_from_node};
use crate::runtime::{Cx, Event, Guard, Stage, Stamp};
use crate::{Error, Source};

impl<T: Send + 'static> Source<T> {
    /// Emits the items of a collection or iterator. Each run iterates over a clone of it.
    ///
    /// - **Emits** on demand.
    /// - **Completes** after the last item.
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// assert_eq!(Source::from_iter(1..=3).run_with(Sink::collect()).await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    #[expect(clippy::should_implement_trait, reason = "`FromIterator` would have to collect")]
    pub fn from_iter<I>(items: I) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: Send> + Clone + Send + Sync + 'static,
    {
        iterate("from_iter", move || items.clone().into_iter())
    }

    /// Emits one element, and completes.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single("one")), ["one"]);
    /// ```
    pub fn single(element: T) -> Self
    where
        T: Clone + Sync,
    {
        iterate("single", move || std::iter::once(element.clone()))
    }

    /// Completes without an element.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert!(testkit::collect(Source::<u8>::empty()).is_empty());
    /// ```
    pub fn empty() -> Self {
        iterate("empty", std::iter::empty)
    }

    /// Emits clones of `element` without end.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::repeat(7).take(2)), [7, 7]);
    /// ```
    pub fn repeat(element: T) -> Self
    where
        T: Clone + Sync,
    {
        iterate("repeat", move || std::iter::repeat(element.clone()))
    }

    /// Emits what `next` makes of a state, along with the state after it, until it gives `None`.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let fibonacci = Source::unfold((0, 1), |(a, b)| (a < 6).then_some(((b, a + b), a)));
    /// assert_eq!(testkit::collect(fibonacci), [0, 1, 1, 2, 3, 5]);
    /// ```
    pub fn unfold<S: Clone + Send + Sync + 'static>(
        initial: S,
        next: impl Fn(S) -> Option<(S, T)> + Send + Sync + 'static,
    ) -> Self {
        let next = Arc::new(next);
        iterate("unfold", move || {
            let (mut state, next) = (Some(initial.clone()), next.clone());
            std::iter::from_fn(move || {
                let (after, element) = next(state.take()?)?;
                state = Some(after);
                Some(element)
            })
        })
    }
}

fn iterate<I: Iterator + Send + 'static>(
    operator: &'static str,
    items: impl Fn() -> I + Send + Sync + 'static,
) -> Source<I::Item> {
    source_from_node(Node::source(operator, move |build| {
        Ok(Iterate { items: items().fuse(), guard: build.guard() })
    }))
}

struct Iterate<I> {
    /// Fused, because only `pull` reports the end that `pull_many` may have met.
    items: std::iter::Fuse<I>,
    guard: Guard,
}

impl<I: Iterator + Send + 'static> Stage for Iterate<I> {
    type Out = I::Item;

    fn pull(&mut self, cx: &mut Cx) -> Event<I::Item> {
        if !cx.spend() {
            return Event::Pending;
        }
        cx.stamp = Stamp::NONE;
        or_fail!(self.guard.call(cx, || self.items.next())).map_or(Event::Done, Event::Element)
    }

    fn pull_many(
        &mut self,
        cx: &mut Cx,
        into: &mut Vec<I::Item>,
        max: usize,
    ) -> Result<bool, Error> {
        let granted = cx.spend_up_to(max);
        self.guard.call(cx, || into.extend(self.items.by_ref().take(granted))).map(|()| true)
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}
