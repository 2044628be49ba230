//! The end of a stream.

use std::fmt;
use std::marker::PhantomData;

use super::{Extract, Fragment, Graph, Node, Port};
use crate::Supervision;

/// A blueprint for consuming a stream of `T`, with the final result `R`.
///
/// `M` is a handle that each run hands out at its start, such as a queue to read from.
#[must_use = "a blueprint does nothing until it is run"]
pub struct Sink<T, R = (), M = ()> {
    pub(crate) graph: Graph,
    pub(crate) result: Extract<R>,
    pub(crate) handle: Extract<M>,
    types: PhantomData<fn(T)>,
}

/// A sink of one node, which takes `T` and has no result.
pub fn sink_from_node<T>(node: Node) -> Sink<T> {
    Sink::of_node(node, Extract::unit(), Extract::unit())
}

impl<T, R, M> Sink<T, R, M> {
    pub(crate) fn assemble(graph: Graph, result: Extract<R>, handle: Extract<M>) -> Self {
        Self { graph, result, handle, types: PhantomData }
    }

    pub(crate) fn of_node(mut node: Node, result: Extract<R>, handle: Extract<M>) -> Self {
        node.is_sink = true;
        let mut graph = Graph::default();
        graph.push(node, vec![Port::Inlet]);
        Self::assemble(graph, result, handle)
    }
}

impl<T, R: Send + 'static, M: Send + 'static> Sink<T, R, M> {
    /// Changes the result.
    pub fn map_result<S: 'static>(
        self,
        f: impl Fn(R) -> S + Send + Sync + 'static,
    ) -> Sink<T, S, M> {
        Sink::assemble(self.graph, self.result.map(f), self.handle)
    }

    /// Names every stage of this sink that has no name yet. Errors quote it.
    pub fn named(mut self, name: &str) -> Self {
        self.graph.name_unnamed(name);
        self
    }

    /// Says what happens when a closure fails or panics on an element, for every stage of this
    /// sink that has not been told yet.
    pub fn supervise(mut self, supervision: Supervision) -> Self {
        self.graph.supervise_unsupervised(supervision);
        self
    }

    pub(super) fn fed_by<In, H: 'static, N: 'static>(
        self,
        Fragment { mut graph, outlet }: Fragment,
        handle: Extract<H>,
        combine: impl Fn(H, M) -> N + Send + Sync + 'static,
    ) -> Sink<In, R, N> {
        let base = graph.append(self.graph, outlet);
        let handle = handle.combine(self.handle.moved(base), combine);
        Sink::assemble(graph, self.result.moved(base), handle)
    }
}

impl<T, R, M> Clone for Sink<T, R, M> {
    fn clone(&self) -> Self {
        Self::assemble(self.graph.clone(), self.result.clone(), self.handle.clone())
    }
}

impl<T, R, M> fmt::Debug for Sink<T, R, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sink").field(&self.graph).finish()
    }
}
