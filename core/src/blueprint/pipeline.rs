//! A blueprint with no open end.

use std::fmt;

use super::{Extract, Graph, Port};
use crate::{Error, Running, runtime};

/// A source connected to a sink, ready to run any number of times. `R` is its result, and `M` the
/// handle that each run hands out at its start.
#[must_use = "a blueprint does nothing until it is run"]
pub struct Pipeline<R = (), M = ()> {
    pub(crate) graph: Graph,
    pub(crate) result: Extract<R>,
    pub(crate) handle: Extract<M>,
}

/// The graph behind a pipeline.
pub fn pipeline_graph<R, M>(pipeline: Pipeline<R, M>) -> Graph {
    pipeline.graph
}

impl<R: Send + 'static, M: Send + 'static> Pipeline<R, M> {
    /// Starts the stream on the current tokio runtime, dropping its handle.
    pub fn run(&self) -> Running<R> {
        self.start().map_or_else(Running::refused, |(_, running)| running)
    }

    /// Starts the stream on the current tokio runtime, and gives its handle.
    ///
    /// # Errors
    /// If the blueprint makes no sense, or can run only once and already has.
    pub fn start(&self) -> Result<(M, Running<R>), Error> {
        let (mut handles, running) = runtime::start(&self.graph, self.result.clone())?;
        Ok((self.handle.read(&mut handles), running))
    }

    /// Runs `other` as part of the same stream, giving both results and keeping this handle. If
    /// either fails, both stop.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let count = |n| Source::from_iter(0..n).to(Sink::count());
    /// assert_eq!(testkit::run(async { count(2).and(count(3)).run().await }).unwrap(), (2, 3));
    /// ```
    pub fn and<S: 'static, H>(mut self, other: Pipeline<S, H>) -> Pipeline<(R, S), M> {
        let base = self.graph.append(other.graph, Port::Inlet);
        let result = self.result.combine(other.result.moved(base), |ours, theirs| (ours, theirs));
        Pipeline { graph: self.graph, result, handle: self.handle }
    }
}

impl<R, M> Clone for Pipeline<R, M> {
    fn clone(&self) -> Self {
        Self { graph: self.graph.clone(), result: self.result.clone(), handle: self.handle.clone() }
    }
}

impl<R, M> fmt::Debug for Pipeline<R, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.graph).finish()
    }
}
