//! The start of a stream.

use std::fmt;
use std::marker::PhantomData;

use super::{Chain, Extract, Fragment, Graph, Node, Pipeline, Port, Sink};
use crate::{Error, Running};

/// A blueprint for a stream of `T`. Nothing happens until it is run, and it can be cloned and run
/// any number of times.
///
/// `M` is a handle that each run hands out at its start, such as a queue or a kill switch.
///
/// ```
/// # use millstream_core::{Sink, Source};
/// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
/// let odd = Source::from_iter(1..=9).filter(|n| n % 2 == 1);
/// assert_eq!(odd.clone().run_with(Sink::count()).await?, 5);
/// assert_eq!(odd.run_with(Sink::fold(0, |sum, n| sum + n)).await?, 25);
/// # Ok(()) }
/// ```
#[must_use = "a blueprint does nothing until it is run"]
pub struct Source<T, M = ()> {
    pub(crate) fragment: Fragment,
    pub(crate) handle: Extract<M>,
    types: PhantomData<fn() -> T>,
}

/// A source of one node, which has no input and emits `T`.
pub fn source_from_node<T>(node: Node) -> Source<T> {
    Source::of_node(node, Extract::unit())
}

/// Like [`source_from_node`], for a node that supplies the handle `M`.
pub(crate) fn source_with_handle<T, M: 'static>(node: Node) -> Source<T, M> {
    Source::of_node(node, Extract::of(0))
}

impl<T, M> Source<T, M> {
    pub(crate) fn assemble(fragment: Fragment, handle: Extract<M>) -> Self {
        Self { fragment, handle, types: PhantomData }
    }

    fn of_node(node: Node, handle: Extract<M>) -> Self {
        let mut graph = Graph::default();
        let outlet = Port::of(graph.push(node, Vec::new()));
        Self::assemble(Fragment { graph, outlet }, handle)
    }
}

impl<T: Send + 'static, M: Send + 'static> Source<T, M> {
    /// Connects this source to `sink`, keeping the source's handle.
    pub fn to<R: Send + 'static, H: Send + 'static>(self, sink: Sink<T, R, H>) -> Pipeline<R, M> {
        self.to_with(sink, |handle, _| handle)
    }

    /// Like [`to`](Self::to), making one handle from the source's and the sink's.
    pub fn to_with<R: Send + 'static, H: Send + 'static, N: Send + 'static>(
        self,
        sink: Sink<T, R, H>,
        combine: impl Fn(M, H) -> N + Send + Sync + 'static,
    ) -> Pipeline<R, N> {
        let Sink { graph, result, handle, .. } =
            sink.fed_by::<(), _, _>(self.fragment, self.handle, combine);
        Pipeline { graph, result, handle }
    }

    /// Starts a stream from this source into `sink`, on the current tokio runtime.
    pub fn run_with<R: Send + 'static, H: Send + 'static>(self, sink: Sink<T, R, H>) -> Running<R> {
        self.to(sink).run()
    }

    /// Starts a stream from this source into `sink`, and gives the sink's handle.
    ///
    /// # Errors
    /// If the blueprint makes no sense, or can run only once and already has.
    pub fn start_with<R: Send + 'static, H: Send + 'static>(
        self,
        sink: Sink<T, R, H>,
    ) -> Result<(H, Running<R>), Error> {
        self.to_with(sink, |_, handle| handle).start()
    }
}

impl<T: Send + 'static, M> Chain for Source<T, M> {
    type Item = T;
    type With<U: Send + 'static> = Source<U, M>;

    fn fragment(&mut self) -> &mut Fragment {
        &mut self.fragment
    }

    fn retype<U: Send + 'static>(self) -> Source<U, M> {
        Source::assemble(self.fragment, self.handle)
    }
}

impl<T, M> Clone for Source<T, M> {
    fn clone(&self) -> Self {
        Self::assemble(self.fragment.clone(), self.handle.clone())
    }
}

impl<T, M> fmt::Debug for Source<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.fragment.graph).finish()
    }
}
