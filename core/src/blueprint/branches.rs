//! Graphs that fan out and in again.
//!
//! A branch is an ordinary `Source` whose first node stands for an output of the graph so far.
//! So every operator works on it, and the builder connects those nodes as it is given them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Fragment, Graph, Node, Pipeline, Port, Sink, Source, source_from_node};
use crate::operators::routes;
use crate::{Error, ErrorKind};

/// Splits sources into branches, inside the closure of `graph` or [`Sink::graph`].
///
/// A branch is a [`Source`], so `merge`, `zip` and the rest join branches again. Each must be used
/// exactly once, or the graph is refused. Fan-out moves at the pace of its slowest branch, and
/// sends barriers to all of them.
pub struct GraphBuilder {
    graph: Graph,
    branches: Vec<Arc<Branch>>,
}

struct Branch {
    port: Port,
    uses: AtomicUsize,
}

operators!(
    /// Adds a graph: `build` gets the stream so far as a source, splits it with the
    /// [`GraphBuilder`], and returns the source to go on with.
    ///
    /// If a branch into `zip` drops or groups elements, the graph deadlocks: `zip` waits for it,
    /// while the other branch holds up the broadcast. A `buffer` cures only a bounded imbalance.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let table = Source::from_iter(1..=3).graph(|graph, numbers| {
    ///     let [plain, squared] = graph.broadcast(numbers);
    ///     plain.zip(squared.map(|n| n * n))
    /// });
    /// assert_eq!(testkit::collect(table), [(1, 1), (2, 4), (3, 9)]);
    /// ```
    pub fn graph<U: Send + 'static>(
        self,
        build: impl FnOnce(&mut GraphBuilder, Source<T>) -> Source<U>,
    ) -> Out![U] {
        let mut builder = GraphBuilder { graph: self.fragment.graph, branches: Vec::new() };
        let input = builder.branch(self.fragment.outlet);
        let output = build(&mut builder, input);
        let outlet = builder.add_source(output.fragment);
        let mut fragment = Fragment { graph: builder.finish(), outlet };
        fragment.anchor_sinks(false);
        <Out![U]>::assemble(fragment, self.handle)
    }
);

impl<T: Send + 'static, R: Send + 'static, M: Send + 'static> Sink<T, R, M> {
    /// A sink made of a graph: `build` gets its input as a source, and returns the branches
    /// connected to their sinks, joined with [`Pipeline::and`].
    ///
    /// ```
    /// # use millstream_core::*;
    /// let summary = Sink::graph(|graph, numbers| {
    ///     let [all, latest] = graph.broadcast(numbers);
    ///     all.to(Sink::count()).and(latest.to(Sink::last()))
    /// });
    /// let result = testkit::run(async { Source::from_iter(5..8).run_with(summary).await });
    /// assert_eq!(result.unwrap(), (3, Some(7)));
    /// ```
    pub fn graph(build: impl FnOnce(&mut GraphBuilder, Source<T>) -> Pipeline<R, M>) -> Self {
        let mut builder = GraphBuilder { graph: Graph::default(), branches: Vec::new() };
        let input = builder.branch(Port::Inlet);
        let Pipeline { graph, result, handle } = build(&mut builder, input);
        let base = builder.add(graph);
        Sink::assemble(builder.finish(), result.moved(base), handle.moved(base))
    }
}

impl GraphBuilder {
    /// Sends a clone of each element to every branch. It cancels `source` once all of them have
    /// cancelled.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let signed = Source::from_iter(1..=2).graph(|graph, numbers| {
    ///     let [plain, negated] = graph.broadcast(numbers);
    ///     plain.zip(negated.map(|n: i32| -n))
    /// });
    /// assert_eq!(testkit::collect(signed), [(1, -1), (2, -2)]);
    /// ```
    pub fn broadcast<T: Clone + Send + 'static, const N: usize>(
        &mut self,
        source: Source<T>,
    ) -> [Source<T>; N] {
        self.fan_out(source, routes::broadcast::<T>("broadcast", N, false))
    }

    /// Like [`broadcast`](Self::broadcast), but the first branch to cancel completes the others.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let few = Source::from_iter(1..).graph(|graph, numbers| {
    ///     let [main, side] = graph.broadcast_eager(numbers);
    ///     graph.attach(side.to(Sink::ignore()));
    ///     main.take(2)
    /// });
    /// assert_eq!(testkit::collect(few), [1, 2]);
    /// ```
    pub fn broadcast_eager<T: Clone + Send + 'static, const N: usize>(
        &mut self,
        source: Source<T>,
    ) -> [Source<T>; N] {
        self.fan_out(source, routes::broadcast::<T>("broadcast_eager", N, true))
    }

    /// Sends each element to one branch that is ready for it, taking turns among those that are.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let doubled = Source::from_iter(1..=100).graph(|graph, numbers| {
    ///     let workers: [_; 4] = graph.balance(numbers);
    ///     Source::merge_all(workers.map(|worker| worker.async_boundary().map(|n| n * 2).async_boundary()))
    /// });
    /// assert_eq!(testkit::collect(doubled).iter().sum::<u32>(), 10100);
    /// ```
    pub fn balance<T: Send + 'static, const N: usize>(
        &mut self,
        source: Source<T>,
    ) -> [Source<T>; N] {
        self.fan_out(source, routes::balance::<T>(N))
    }

    /// Sends each element to the branch whose index `choose` gives. An index that is too large
    /// fails the stream, and elements for a branch that has cancelled are discarded.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let signed = Source::from_iter(1..=4).graph(|graph, numbers| {
    ///     let [even, odd] = graph.partition(numbers, |n| (n % 2) as usize);
    ///     even.merge(odd.map(|n: i32| -n))
    /// });
    /// assert_eq!(testkit::collect(signed), [-1, 2, -3, 4]);
    /// ```
    pub fn partition<T: Send + 'static, const N: usize>(
        &mut self,
        source: Source<T>,
        choose: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> [Source<T>; N] {
        self.fan_out(source, routes::partition("partition", N, false, choose))
    }

    /// Sends the halves of each pair to a branch each.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let swapped = Source::single((1, 'a')).graph(|graph, pairs| {
    ///     let (numbers, letters) = graph.unzip(pairs);
    ///     letters.zip(numbers)
    /// });
    /// assert_eq!(testkit::collect(swapped), [('a', 1)]);
    /// ```
    pub fn unzip<A: Send + 'static, B: Send + 'static>(
        &mut self,
        source: Source<(A, B)>,
    ) -> (Source<A>, Source<B>) {
        let node = self.push(source.fragment, routes::unzip::<A, B>());
        (self.branch(Port::of(node)), self.branch(Port::Output { node, output: 1 }))
    }

    /// Ends a branch in a sink whose result is not needed. The stream's result waits for it, and
    /// its failure counts as one of the graph's output.
    pub fn attach<R, M>(&mut self, side: Pipeline<R, M>) {
        self.add(side.graph);
    }

    fn fan_out<T: 'static, const N: usize>(
        &mut self,
        source: Source<T>,
        node: Node,
    ) -> [Source<T>; N] {
        let node = self.push(source.fragment, node);
        std::array::from_fn(|output| self.branch(Port::Output { node, output }))
    }

    fn branch<T: 'static>(&mut self, port: Port) -> Source<T> {
        let branch = Arc::new(Branch { port, uses: AtomicUsize::new(0) });
        self.branches.push(branch.clone());
        let node = Node::new("branch", |build| {
            if !build.has_input() {
                let problem = "a branch can be used only in the graph that made it";
                return Err(Error::new(ErrorKind::Invalid, problem));
            }
            let input = build.input::<T>();
            build.forward(input);
            Ok(())
        });
        source_from_node(node.with_extension(branch).unlisted())
    }

    fn push(&mut self, input: Fragment, node: Node) -> usize {
        let input = self.add_source(input);
        self.graph.push(node, vec![input])
    }

    fn add_source(&mut self, source: Fragment) -> Port {
        source.outlet.moved(self.add(source.graph), Port::Inlet)
    }

    /// Gives the index of the first node added.
    fn add(&mut self, graph: Graph) -> usize {
        let base = self.graph.append(graph, Port::Inlet);
        self.graph.connect(|node| {
            let wanted = node.extension::<Branch>()?;
            let ours = self.branches.iter().find(|branch| std::ptr::eq(&***branch, wanted))?;
            ours.uses.fetch_add(1, Ordering::Relaxed);
            Some(ours.port)
        });
        base
    }

    fn finish(mut self) -> Graph {
        let mut uses = self.branches.iter().map(|branch| branch.uses.load(Ordering::Relaxed));
        let problem = match uses.find(|&uses| uses != 1) {
            None => return self.graph,
            Some(0) => "a branch is not used; join it to another, or end it with `attach`",
            Some(_) => "a branch is used twice; split it with `broadcast` instead of cloning it",
        };
        self.graph.push(Node::new("graph", |_| Ok(())).require(false, problem), Vec::new());
        self.graph
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GraphBuilder").field(&self.graph).finish()
    }
}
