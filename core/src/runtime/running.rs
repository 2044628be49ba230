//! Starting a graph, and the future of its result.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::build::materialize;
use super::{Hosts, Run};
use crate::Error;
use crate::blueprint::{Extract, Graph, Slot};

/// A stream that has been started: a future of its result.
///
/// The stream runs on the tokio runtime whether or not this is awaited. It resolves once every
/// stage has stopped and released what it held. Dropping it cancels the stream.
#[must_use = "dropping a `Running` cancels its stream; await it, or call `detach()`"]
pub struct Running<R = ()> {
    /// Never locked: it only lets this be kept in shared state.
    result: Mutex<BoxFuture<'static, Result<R, Error>>>,
    run: Option<Arc<Run>>,
}

impl<R: Send + 'static> Running<R> {
    pub(crate) fn refused(error: Error) -> Self {
        Self { result: Mutex::new(std::future::ready(Err(error)).boxed()), run: None }
    }

    /// Lets the stream run to its end unobserved. A failure is logged through `tracing`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn detach(self) {
        tokio::spawn(async {
            if let Err(error) = self.await {
                tracing::error!("a detached stream failed: {error:#}");
            }
        });
    }
}

impl<R> Future for Running<R> {
    type Output = Result<R, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = std::task::ready!(self.result.get_mut().poll_unpin(cx));
        self.run = None;
        Poll::Ready(result)
    }
}

impl<R> Drop for Running<R> {
    fn drop(&mut self) {
        if let Some(run) = &self.run {
            run.cancel();
        }
    }
}

impl<R> fmt::Debug for Running<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").finish_non_exhaustive()
    }
}

/// Starts `graph`, giving its nodes' handles and the future of its result.
pub(crate) fn start<R: Send + 'static>(
    graph: &Graph,
    result: Extract<R>,
) -> Result<(Vec<Slot>, Running<R>), Error> {
    let run = Run::new(Hosts::default(), graph.commits_offsets(), graph.nodes().len())?;
    launch(graph, run, result)
}

/// Starts `graph` as a durable pipeline whose barriers the caller requests and commits.
pub fn start_hosted(graph: &Graph, hosts: Hosts) -> Result<(Arc<Run>, Running), Error> {
    let run = Run::new(hosts, true, graph.nodes().len())?;
    let (_, running) = launch(graph, run.clone(), Extract::unit())?;
    Ok((run, running))
}

fn launch<R: Send + 'static>(
    graph: &Graph,
    run: Arc<Run>,
    result: Extract<R>,
) -> Result<(Vec<Slot>, Running<R>), Error> {
    let handles = materialize(graph, &run).inspect_err(|error| run.fail(error.clone()))?;
    let awaited = run.clone();
    let result = async move {
        awaited.finished().await?;
        Ok(result.read(&mut awaited.results.lock()))
    };
    Ok((handles, Running { result: Mutex::new(result.boxed()), run: Some(run) }))
}
