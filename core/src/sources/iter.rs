//! Sources of elements that are at hand.

use super::NOT_REPLAYABLE;
use crate::blueprint::{Node, TimeEffect, source_from_node};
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
        let node = Node::new("from_iter", move |build| {
            build.output(Iterate { items: items.clone().into_iter(), guard: build.guard() });
            Ok(())
        });
        source_from_node(node.refused_when_durable(NOT_REPLAYABLE).with_time(TimeEffect::Clears))
    }
}

struct Iterate<I> {
    items: I,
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

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}
