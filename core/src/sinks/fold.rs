//! Sinks that hand each element to a closure.

use std::sync::Arc;

use crate::blueprint::{Extract, Node};
use crate::runtime::{Cx, Event, Guard, Stage, Upstream, pull_by_slot};
use crate::{BoxError, Error, Flow, Sink};

const RESULT_IS_LOST: &str =
    "its result would be lost in a crash; write to a topic, or use `Sink::for_each`";

impl<T: Send + 'static> Sink<T> {
    /// Discards every element.
    ///
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::*;
    /// testkit::run(async { Source::from_iter(1..=3).run_with(Sink::ignore()).await }).unwrap();
    /// ```
    pub fn ignore() -> Self {
        Self::folding(fold("ignore", || (), |(), _: T| ()))
    }

    /// Calls `f` on every element. It must not block.
    ///
    /// - **Barrier:** passes. After a crash, `f` may see an element again.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// Source::from_iter(1..=3).run_with(Sink::for_each(|n| println!("{n}"))).await?;
    /// # Ok(()) }
    /// ```
    pub fn for_each(f: impl Fn(T) + Send + Sync + 'static) -> Self {
        Self::effect(Flow::new().map(f), "for_each")
    }

    /// Like [`for_each`](Self::for_each), but an error fails the stream.
    ///
    /// ```
    /// # use {millstream_core::*, std::io::Write};
    /// let print = Sink::try_for_each(|n| Ok(writeln!(std::io::stdout(), "{n}")?));
    /// testkit::run(async { Source::from_iter(1..=3).run_with(print).await }).unwrap();
    /// ```
    pub fn try_for_each(f: impl Fn(T) -> Result<(), BoxError> + Send + Sync + 'static) -> Self {
        Self::effect(Flow::new().try_map(f), "try_for_each")
    }

    /// Calls `f` on up to `parallelism` elements at once.
    ///
    /// - **Backpressures** while that many calls are running.
    /// - **Barrier:** waits for the earlier calls. After a crash, `f` may see an element again.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let print = Sink::for_each_async(4, |n| async move { println!("{n}") });
    /// testkit::run(async { Source::from_iter(1..=3).run_with(print).await }).unwrap();
    /// ```
    pub fn for_each_async<Fut: Future<Output = ()> + Send + 'static>(
        parallelism: usize,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::effect(Flow::new().map_async_unordered(parallelism, f), "for_each_async")
    }

    /// Like [`for_each_async`](Self::for_each_async), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let remove = Sink::try_for_each_async(4, |path| async move {
    ///     Ok(tokio::fs::remove_file(path).await?)
    /// });
    /// assert!(testkit::run(async { Source::single("no/such").run_with(remove).await }).is_err());
    /// ```
    pub fn try_for_each_async<Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        parallelism: usize,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::effect(Flow::new().try_map_async_unordered(parallelism, f), "try_for_each_async")
    }

    /// Runs a flow of one operator for its effect, under the sink's own name.
    fn effect(mut flow: Flow<T, ()>, operator: &'static str) -> Self {
        flow.fragment.graph.rename_last(operator);
        flow.to(Sink::folding(fold(operator, || (), |(), ()| ()).unlisted()))
    }
}

impl<T: Send + 'static> Sink<T, u64> {
    /// Counts the elements.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let count = testkit::run(async { Source::from_iter(1..=3).run_with(Sink::count()).await });
    /// assert_eq!(count.unwrap(), 3);
    /// ```
    pub fn count() -> Self {
        let node = fold("count", || 0, |count: u64, _: T| count + 1);
        Self::folding(node.refused_when_durable(RESULT_IS_LOST))
    }
}

impl<T: Send + 'static> Sink<T, Vec<T>> {
    /// Gathers the elements in memory, so the stream must be finite.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let all = testkit::run(async { Source::from_iter(1..=2).run_with(Sink::collect()).await });
    /// assert_eq!(all.unwrap(), [1, 2]);
    /// ```
    pub fn collect() -> Self {
        let node = fold("collect", Vec::new, |mut elements, element: T| {
            elements.push(element);
            elements
        });
        Self::folding(node.refused_when_durable(RESULT_IS_LOST))
    }
}

impl<T: Send + 'static> Sink<T, Option<T>> {
    /// Gives the first element, if there is one, and cancels upstream.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let first = testkit::run(async { Source::from_iter(1..).run_with(Sink::head()).await });
    /// assert_eq!(first.unwrap(), Some(1));
    /// ```
    #[doc(alias = "first")]
    pub fn head() -> Self {
        let mut first = Flow::new().take(1);
        first.fragment.graph.rename_last("head");
        first.to(Self::folding(fold("head", || None, |_, element: T| Some(element)).unlisted()))
    }

    /// Gives the last element, if there is one.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let last = testkit::run(async { Source::from_iter(1..=3).run_with(Sink::last()).await });
    /// assert_eq!(last.unwrap(), Some(3));
    /// ```
    pub fn last() -> Self {
        let node = fold("last", || None, |_, element: T| Some(element));
        Self::folding(node.refused_when_durable(RESULT_IS_LOST))
    }
}

impl<T: Send + 'static, R: Send + 'static> Sink<T, R> {
    /// Combines the elements into one result, starting each run from a clone of `initial`.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// assert_eq!(Source::from_iter(1..=4).run_with(Sink::fold(1, |a, n| a * n)).await?, 24);
    /// # Ok(()) }
    /// ```
    pub fn fold(initial: R, f: impl Fn(R, T) -> R + Send + Sync + 'static) -> Self
    where
        R: Clone + Sync,
    {
        Self::folding(fold("fold", move || initial.clone(), f).refused_when_durable(RESULT_IS_LOST))
    }

    fn folding(node: Node) -> Self {
        Sink::of_node(node, Extract::of(0), Extract::unit())
    }
}

fn fold<T: 'static, R: Send + 'static>(
    operator: &'static str,
    initial: impl Fn() -> R + Send + Sync + 'static,
    f: impl Fn(R, T) -> R + Send + Sync + 'static,
) -> Node {
    let f = Arc::new(f);
    Node::sink(operator, move |upstream, guard| Fold {
        upstream,
        f: f.clone(),
        result: Some(initial()),
        guard,
    })
}

struct Fold<T, R, F> {
    upstream: Upstream<T>,
    f: Arc<F>,
    result: Option<R>,
    guard: Guard,
}

impl<T, R, F: Fn(R, T) -> R> Fold<T, R, F> {
    fn fold(
        &mut self,
        cx: &mut Cx,
        pull: impl Fn(&mut Upstream<T>, &mut Cx) -> Event<T>,
    ) -> Event<R> {
        let Some(mut result) = self.result.take() else { return Event::Done };
        let event = loop {
            match pull(&mut self.upstream, cx) {
                Event::Element(element) => {
                    result = or_fail!(self.guard.call(cx, || (self.f)(result, element)));
                }
                Event::Watermark(_) => {}
                Event::Barrier(barrier) => break Event::Barrier(barrier),
                Event::Pending => break Event::Pending,
                Event::Done => return Event::Element(result),
                Event::Failed(error) => return Event::Failed(error),
            }
        };
        self.result = Some(result);
        event
    }
}

impl<T: 'static, R: Send + 'static, F: Fn(R, T) -> R + Send + Sync + 'static> Stage
    for Fold<T, R, F>
{
    type Out = R;

    fn pull(&mut self, cx: &mut Cx) -> Event<R> {
        if self.upstream.prefers_slot() {
            self.fold(cx, |upstream, cx| pull_by_slot(|slot| upstream.pull_into(cx, slot)))
        } else {
            self.fold(cx, Upstream::pull)
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
