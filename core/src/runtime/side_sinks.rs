//! Carries the failure of a side sink to the stage that owns it, which may be on another island.

use std::sync::Arc;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::island::Terminal;
use super::{Cx, Event, Run, Stage, Upstream};
use crate::Error;

/// The side sinks of one owner.
pub(super) struct SideSinks {
    state: Mutex<State>,
    owner: Arc<AtomicWaker>,
    run: Arc<Run>,
}

#[derive(Default)]
struct State {
    /// The running sinks that the owner waits for.
    awaited: usize,
    /// The first failure, of a sink or of the stream beside them.
    failure: Option<Error>,
    is_reported: bool,
    owner_is_gone: bool,
}

impl SideSinks {
    pub(super) fn new(owner: Arc<AtomicWaker>, run: Arc<Run>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), owner, run })
    }

    /// Has `sink` report here, instead of failing the run.
    pub(super) fn adopt(self: Arc<Self>, sink: impl Terminal, is_awaited: bool) -> impl Terminal {
        self.state.lock().awaited += usize::from(is_awaited);
        SideSink { sink, is_awaited, has_failed: false, sinks: self }
    }

    /// The owner's input: `upstream`, failing when one of the sinks does.
    pub(super) fn beside<T: 'static>(self: Arc<Self>, upstream: Upstream<T>) -> Upstream<T> {
        Upstream::new(Owned { upstream, sinks: self })
    }

    /// Gives the failure back if nobody is left to tell.
    fn sink_failed(&self, error: Error) -> Result<(), Error> {
        let mut state = self.state.lock();
        match &state.failure {
            None if state.owner_is_gone => return Err(error),
            None => state.failure = Some(error),
            // A failure from before the fan-out comes down every branch.
            Some(first) if first.to_string() == error.to_string() => {}
            Some(_) => tracing::warn!("a side sink of a failed stream failed too: {error:#}"),
        }
        self.owner.wake();
        Ok(())
    }

    /// The first failure, given what the stream itself has to report.
    fn report(&self, stream: Result<(), Error>) -> Result<(), Error> {
        let mut state = self.state.lock();
        state.failure = state.failure.take().or(stream.err());
        state.is_reported = state.failure.is_some();
        state.failure.clone().map_or(Ok(()), Err)
    }
}

struct SideSink<S> {
    sink: S,
    is_awaited: bool,
    has_failed: bool,
    sinks: Arc<SideSinks>,
}

/// A sink that fails stays counted at its last barrier, so nothing later is committed.
impl<S: Terminal> Terminal for SideSink<S> {
    fn drive(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        if self.has_failed {
            return Ok(true);
        }
        self.sink.drive(cx).or_else(|error| self.sinks.sink_failed(error).map(|()| true))
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.sink.progress(cx).or_else(|error| {
            self.has_failed = true;
            cx.pull_again();
            self.sinks.sink_failed(error)
        })
    }
}

impl<S> Drop for SideSink<S> {
    fn drop(&mut self) {
        self.sinks.state.lock().awaited -= usize::from(self.is_awaited);
        self.sinks.owner.wake();
    }
}

struct Owned<T> {
    upstream: Upstream<T>,
    sinks: Arc<SideSinks>,
}

impl<T: 'static> Stage for Owned<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        match self.upstream.pull(cx) {
            Event::Failed(error) => Event::ended(self.sinks.report(Err(error))),
            Event::Done => {
                self.upstream.cancel();
                // Counted first, because a sink notes its failure before it stops counting.
                let awaited = self.sinks.state.lock().awaited;
                or_fail!(self.sinks.report(Ok(())));
                if awaited > 0 { Event::Pending } else { Event::Done }
            }
            event => event,
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.sinks.report(self.upstream.progress(cx))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let mut state = self.sinks.state.lock();
        state.owner_is_gone = true;
        if let Some(error) = state.failure.clone().filter(|_| !state.is_reported) {
            self.sinks.run.fail(error);
        }
    }
}
