//! One input feeding several outputs.

mod junction;
pub(crate) mod routes;

use crate::blueprint::{Chain, Extract, Graph, Node, Port};
use crate::bridges::pipe::{Writer, start_piped};
use crate::runtime::{Cx, Event, Stage, Upstream};
use crate::{Error, ErrorKind, Overflow, Sink};

/// How far a tap may fall behind before it loses elements: one turn's worth.
const TAP_ELEMENTS: usize = 1024;

operators!(
    /// Sends a clone of each element to `sink` as well. The stream's result waits for that sink,
    /// and its failure counts as one of the stream, which can be recovered from or restarted.
    ///
    /// - **Emits** when upstream does.
    /// - **Backpressures** when downstream or `sink` does.
    /// - **Completes** when upstream does, or when either output cancels.
    /// - **Barrier:** passes, to both outputs.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let logged = Source::from_iter(1..=3).also_to(Sink::for_each(|n| println!("saw {n}")));
    /// assert_eq!(logged.run_with(Sink::count()).await?, 3);
    /// # Ok(()) }
    /// ```
    pub fn also_to<R, H>(mut self, sink: Sink<T, R, H>) -> Self
    where
        T: Clone,
    {
        let node = self.fragment.push(routes::broadcast::<T>("also_to", 2, true));
        self.fragment.graph.append(sink.graph, Port::Output { node, output: 1 });
        self.fragment.anchor_sinks(true);
        self
    }

    /// Sends the elements for which `divert` is true to `sink` instead of downstream.
    ///
    /// - **Backpressures** when the output that an element is bound for does.
    /// - **Completes** when upstream does, or when either output cancels.
    /// - **Barrier:** passes, to both outputs.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let report = Sink::for_each(|n| eprintln!("negative: {n}"));
    /// let valid = Source::from_iter([1, -2, 3]).divert_to(report, |&n| n < 0);
    /// assert_eq!(testkit::collect(valid), [1, 3]);
    /// ```
    pub fn divert_to<R, H>(
        mut self,
        sink: Sink<T, R, H>,
        divert: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        let choose = move |element: &T| usize::from(divert(element));
        let node = self.fragment.push(routes::partition("divert_to", 2, true, choose));
        self.fragment.graph.append(sink.graph, Port::Output { node, output: 1 });
        self.fragment.anchor_sinks(true);
        self
    }

    /// Shows clones of the elements to `sink`, which can neither slow the stream nor fail it.
    ///
    /// The tap runs as a stream of its own, which the result does not wait for. If it falls 1,024
    /// elements behind, it loses the oldest. Its failure is logged.
    ///
    /// - **Barrier:** passes. The tap is outside the commit.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let stuck = Sink::for_each_async(1, |_| std::future::pending());
    /// assert_eq!(testkit::collect(Source::from_iter(0..5000).wire_tap(stuck)).len(), 5000);
    /// ```
    pub fn wire_tap<R: Send + 'static, H: Send + 'static>(self, sink: Sink<T, R, H>) -> Self
    where
        T: Clone,
    {
        self.then(Node::new("wire_tap", move |build| {
            let (tap, running) = start_piped(sink.clone(), TAP_ELEMENTS)?;
            build.run().spawn_detached(async {
                if let Err(error) = running.await
                    && error.kind() != ErrorKind::Cancelled
                {
                    tracing::warn!("a wire tap stopped: {error:#}");
                }
            });
            let stage = Tapped { upstream: build.input(), tap: tap.in_run(build.run()) };
            build.output(stage);
            Ok(())
        }))
    }
);

impl<T: Send + 'static, R: Send + 'static> Sink<T, Vec<R>> {
    /// Sends a clone of each element to every one of `sinks`, and gives their results in order.
    ///
    /// - **Backpressures** when any of them does.
    /// - **Cancels** upstream once all of them have.
    /// - **Barrier:** passes, to every output.
    ///
    /// ```
    /// # use millstream_core::{Flow, Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let large = Flow::new().filter(|&n: &u32| n > 3).to(Sink::count());
    /// let counts = Source::from_iter(1..=5).run_with(Sink::broadcast([Sink::count(), large]));
    /// assert_eq!(counts.await?, [5, 2]);
    /// # Ok(()) }
    /// ```
    pub fn broadcast(sinks: impl IntoIterator<Item = Sink<T, R>>) -> Self
    where
        T: Clone,
    {
        Self::fan_out(sinks, |outputs| routes::broadcast::<T>("broadcast", outputs, false))
    }

    /// Sends each element to one of `sinks` that is ready for it, and gives their results in order.
    ///
    /// - **Backpressures** when all of them do.
    /// - **Barrier:** passes, to every output.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let workers = Sink::balance([Sink::count(), Sink::count()]);
    /// let counts = testkit::run(async { Source::from_iter(0..10).run_with(workers).await });
    /// assert_eq!(counts.unwrap(), [5, 5]);
    /// ```
    pub fn balance(sinks: impl IntoIterator<Item = Sink<T, R>>) -> Self {
        Self::fan_out(sinks, routes::balance::<T>)
    }

    /// Sends each element to the sink whose index `choose` gives, and gives their results in order.
    ///
    /// - **Backpressures** when the chosen sink does.
    /// - **Barrier:** passes, to every output.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let by_parity = Sink::partition([Sink::collect(), Sink::collect()], |n: &usize| n % 2);
    /// let parts = testkit::run(async { Source::from_iter(0..4).run_with(by_parity).await });
    /// assert_eq!(parts.unwrap(), [[0, 2], [1, 3]]);
    /// ```
    pub fn partition(
        sinks: impl IntoIterator<Item = Sink<T, R>>,
        choose: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self::fan_out(sinks, |outputs| routes::partition("partition", outputs, false, choose))
    }

    fn fan_out(
        sinks: impl IntoIterator<Item = Sink<T, R>>,
        node: impl FnOnce(usize) -> Node,
    ) -> Self {
        let sinks: Vec<_> = sinks.into_iter().collect();
        let mut graph = Graph::default();
        let node = graph.push(node(sinks.len()), vec![Port::Inlet]);
        let attach = |(output, sink): (usize, Sink<T, R>)| {
            sink.result.moved(graph.append(sink.graph, Port::Output { node, output }))
        };
        let results: Vec<_> = sinks.into_iter().enumerate().map(attach).collect();
        let results = Extract::new(move |slots| results.iter().map(|r| r.read(slots)).collect());
        Sink::assemble(graph, results, Extract::unit())
    }
}

struct Tapped<T> {
    upstream: Upstream<T>,
    tap: Writer<T>,
}

impl<T: Clone + Send + 'static> Stage for Tapped<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let event = self.upstream.pull(cx);
        match &event {
            Event::Element(element) => {
                let clone = element.clone();
                self.tap.edit(|items, capacity| Overflow::DropHead.admit(items, capacity, clone));
            }
            Event::Done => self.tap.finish(Ok(())),
            Event::Failed(error) => self.tap.finish(Err(error.clone())),
            _ => {}
        }
        event
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx).inspect_err(|error| self.tap.finish(Err(error.clone())))
    }
}

impl<T> Drop for Tapped<T> {
    fn drop(&mut self) {
        self.tap.finish_unless_failed();
    }
}
