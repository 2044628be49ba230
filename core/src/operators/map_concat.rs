//! Operators that turn one element into an iterator of them.

use std::sync::Arc;

use crate::blueprint::{Chain, Node};
use crate::runtime::{Cx, Event, Guard, Stage, Stamp, Upstream};
use crate::{BoxError, Error};

operators!(
    /// Replaces each element with the items of `f` of it, which are drawn only on demand.
    ///
    /// - **Backpressures** until the items of the last element are emitted.
    /// - **Completes** after upstream does and every item is emitted.
    /// - **Barrier:** follows the items of the elements before it.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let words = Source::from_iter(["a b", "c"]).map_concat(|line| line.split(' '));
    /// assert_eq!(testkit::collect(words), ["a", "b", "c"]);
    /// ```
    #[doc(alias = "flat_map")]
    pub fn map_concat<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Out![I::Item]
    where
        I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
    {
        self.then(iterating::<_, _, false>("map_concat", move |element| Ok(f(element).into_iter())))
    }

    /// Like [`map_concat`](Self::map_concat), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let counted = Source::single("3").try_map_concat(|text| Ok(0..text.parse::<u8>()?));
    /// assert_eq!(testkit::collect(counted), [0, 1, 2]);
    /// ```
    pub fn try_map_concat<I>(
        self,
        f: impl Fn(T) -> Result<I, BoxError> + Send + Sync + 'static,
    ) -> Out![I::Item]
    where
        I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
    {
        let items = move |element| f(element).map(I::into_iter);
        self.then(iterating::<_, _, false>("try_map_concat", items))
    }

    /// Feeds a fast consumer from a slow producer: emits the items of `f` of the latest element
    /// until the next element is there, and drops the rest.
    ///
    /// - **Emits** whenever downstream asks and the iterator has an item.
    /// - **Completes** when upstream does.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let slow = Source::tick(std::time::Duration::from_secs(60)).map(|_| 'a');
    /// let stale = slow.expand(|c| (0..).map(move |age| (c, age)));
    /// assert_eq!(testkit::collect(stale.take(2)), [('a', 0), ('a', 1)]);
    /// ```
    pub fn expand<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Out![I::Item]
    where
        I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
    {
        self.then(iterating::<_, _, true>("expand", move |element| Ok(f(element).into_iter())))
    }

    /// Like [`expand`](Self::expand), but emits each element itself before what `f` makes of it.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let slow = Source::tick(std::time::Duration::from_secs(60)).map(|_| 1);
    /// let guessed = slow.extrapolate(|&n| n + 1..);
    /// assert_eq!(testkit::collect(guessed.take(3)), [1, 2, 3]);
    /// ```
    pub fn extrapolate<I>(self, f: impl Fn(&T) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'static>,
    {
        self.then(iterating::<_, _, true>("extrapolate", move |element| {
            let guesses = f(&element);
            Ok(std::iter::once(element).chain(guesses))
        }))
    }
);

fn iterating<T: 'static, I: Iterator + Send + 'static, const LATEST: bool>(
    operator: &'static str,
    f: impl Fn(T) -> Result<I, BoxError> + Send + Sync + 'static,
) -> Node {
    let f = Arc::new(f);
    let node = Node::flow(operator, move |upstream, guard| Iterating::<T, I, _, LATEST> {
        upstream,
        f: f.clone(),
        current: None,
        guard,
    });
    let advice = "what it emits depends on timing; use `map_concat`";
    if LATEST { node.refused_when_durable(advice) } else { node }
}

/// When `LATEST`, a new element cuts the items of the one before short.
struct Iterating<T, I, F, const LATEST: bool> {
    upstream: Upstream<T>,
    f: Arc<F>,
    current: Option<(I, Stamp)>,
    guard: Guard,
}

impl<T: 'static, I: Iterator + Send + 'static, F, const LATEST: bool> Stage
    for Iterating<T, I, F, LATEST>
where
    F: Fn(T) -> Result<I, BoxError> + Send + Sync + 'static,
{
    type Out = I::Item;

    fn pull(&mut self, cx: &mut Cx) -> Event<I::Item> {
        loop {
            let mut is_first = false;
            if LATEST || self.current.is_none() {
                match self.upstream.pull(cx) {
                    Event::Element(element) => {
                        is_first = true;
                        self.current = match self.guard.try_call(cx, || (self.f)(element)) {
                            Ok(items) => Some((items, cx.stamp)),
                            Err(error) => or_fail!(self.guard.supervise(error).map(|()| None)),
                        };
                    }
                    Event::Pending if self.current.is_some() => {}
                    Event::Pending => return Event::Pending,
                    Event::Watermark(time) => return Event::Watermark(time),
                    Event::Barrier(barrier) => return Event::Barrier(barrier),
                    Event::Done => return Event::Done,
                    Event::Failed(error) => return Event::Failed(error),
                }
            }
            let Some((items, stamp)) = &mut self.current else { continue };
            if !is_first && !cx.spend() {
                return Event::Pending;
            }
            cx.stamp = *stamp;
            match self.guard.call(cx, || items.next()) {
                Ok(Some(item)) => return Event::Element(item),
                Ok(None) => {}
                Err(panic) => or_fail!(self.guard.supervise(panic)),
            }
            self.current = None;
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
