//! The middle of a stream.

use std::fmt;
use std::marker::PhantomData;

use super::{Chain, Extract, Fragment, Graph, Port, Sink, Source};

/// A blueprint for the steps that turn a stream of `In` into a stream of `Out`. It has the same
/// operators as [`Source`], and fits into one with `via`.
///
/// `M` is a handle that each run hands out at its start, such as a kill switch.
#[must_use = "a blueprint does nothing until it is run"]
pub struct Flow<In, Out, M = ()> {
    pub(crate) fragment: Fragment,
    pub(crate) handle: Extract<M>,
    types: PhantomData<fn(In) -> Out>,
}

impl<T> Flow<T, T> {
    /// The flow that changes nothing, to add operators to.
    pub fn new() -> Self {
        Self::assemble(Fragment { graph: Graph::default(), outlet: Port::Inlet }, Extract::unit())
    }
}

impl<T> Default for Flow<T, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<In, Out, M> Flow<In, Out, M> {
    pub(crate) fn assemble(fragment: Fragment, handle: Extract<M>) -> Self {
        Self { fragment, handle, types: PhantomData }
    }
}

impl<In: Send + 'static, Out: Send + 'static, M: Send + 'static> Flow<In, Out, M> {
    /// A flow whose input goes to `sink`, and whose output comes from `source`. The two are not
    /// coupled: each ends on its own.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let mock = Flow::from_sink_and_source(Sink::ignore(), Source::single("pong"));
    /// assert_eq!(testkit::collect(Source::single("ping").via(mock)), ["pong"]);
    /// ```
    pub fn from_sink_and_source<R, H>(sink: Sink<In, R, H>, source: Source<Out, M>) -> Self {
        let Source { mut fragment, handle, .. } = source;
        fragment.graph.append(sink.graph, Port::Inlet);
        fragment.anchor_sinks(false);
        Self::assemble(fragment, handle)
    }

    /// Puts this flow in front of `sink`, keeping the flow's handle.
    pub fn to<R: Send + 'static, H: Send + 'static>(self, sink: Sink<Out, R, H>) -> Sink<In, R, M> {
        self.to_with(sink, |handle, _| handle)
    }

    /// Like [`to`](Self::to), making one handle from the flow's and the sink's.
    pub fn to_with<R: Send + 'static, H: Send + 'static, N: Send + 'static>(
        self,
        sink: Sink<Out, R, H>,
        combine: impl Fn(M, H) -> N + Send + Sync + 'static,
    ) -> Sink<In, R, N> {
        sink.fed_by(self.fragment, self.handle, combine)
    }
}

impl<In, Out: Send + 'static, M> Chain for Flow<In, Out, M> {
    type Item = Out;
    type With<U: Send + 'static> = Flow<In, U, M>;

    fn fragment(&mut self) -> &mut Fragment {
        &mut self.fragment
    }

    fn retype<U: Send + 'static>(self) -> Flow<In, U, M> {
        Flow::assemble(self.fragment, self.handle)
    }
}

impl<In, Out, M> Clone for Flow<In, Out, M> {
    fn clone(&self) -> Self {
        Self::assemble(self.fragment.clone(), self.handle.clone())
    }
}

impl<In, Out, M> fmt::Debug for Flow<In, Out, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Flow").field(&self.fragment.graph).finish()
    }
}
