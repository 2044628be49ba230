//! Sinks made from the sinks of `futures`.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::blueprint::{Node, Once, sink_from_node};
use crate::runtime::{Barrier, Cx, Event, Guard, Stage, Upstream};
use crate::{BoxError, Error, Sink};

impl<T: Send + 'static> Sink<T> {
    /// Sends the elements to a `futures` sink, such as half of a WebSocket. It runs once.
    ///
    /// The sink is flushed whenever upstream has nothing more for now, and closed when the stream
    /// completes. If the stream fails, it is dropped without being closed.
    ///
    /// - **Backpressures** while the sink is not ready.
    /// - **Barrier:** waits for a flush. After a crash, the sink may see an element again.
    ///
    /// ```
    /// # use {millstream_core::*, futures::StreamExt};
    /// # testkit::run(async {
    /// let (sender, receiver) = futures::channel::mpsc::channel(8);
    /// Source::from_iter(1..=3).run_with(Sink::from_sink(sender)).await.unwrap();
    /// assert_eq!(receiver.collect::<Vec<_>>().await, [1, 2, 3]);
    /// # });
    /// ```
    pub fn from_sink(sink: impl futures::Sink<T, Error: Into<BoxError>> + Send + 'static) -> Self {
        let sink = Once::new(sink);
        sink_from_node(Node::new("from_sink", move |build| {
            let stage = Sending::new(build.input::<T>(), sink.take()?, build.guard());
            build.sink(stage);
            Ok(())
        }))
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Open,
    Flushing(Barrier),
    Closing,
}

/// Waits in the caller until an operation of the sink is ready.
macro_rules! wait_for {
    ($polled:expr) => {
        if or_fail!($polled).is_pending() {
            return Event::Pending;
        }
    };
}

pub(crate) struct Sending<T, S> {
    upstream: Upstream<T>,
    sink: Pin<Box<S>>,
    phase: Phase,
    unflushed: bool,
    guard: Guard,
}

impl<T, S: futures::Sink<T, Error: Into<BoxError>>> Sending<T, S> {
    pub(crate) fn new(upstream: Upstream<T>, sink: S, guard: Guard) -> Self {
        Self { upstream, sink: Box::pin(sink), phase: Phase::Open, unflushed: false, guard }
    }

    fn poll(
        &mut self,
        cx: &Cx,
        operation: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<Result<(), S::Error>>,
    ) -> Result<Poll<()>, Error> {
        let call = || operation(self.sink.as_mut(), &mut cx.task()).map_err(Into::into);
        match self.guard.call(cx, call)? {
            Poll::Ready(Err(cause)) => Err(self.guard.blame(cause.into())),
            polled => Ok(polled.map(drop)),
        }
    }

    fn flush(&mut self, cx: &Cx) -> Result<Poll<()>, Error> {
        self.unflushed = self.unflushed && self.poll(cx, S::poll_flush)?.is_pending();
        Ok(if self.unflushed { Poll::Pending } else { Poll::Ready(()) })
    }
}

impl<T: 'static, S: futures::Sink<T, Error: Into<BoxError>> + Send + 'static> Stage
    for Sending<T, S>
{
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            match self.phase {
                Phase::Open => wait_for!(self.poll(cx, S::poll_ready)),
                Phase::Flushing(barrier) => {
                    wait_for!(self.flush(cx));
                    self.phase = Phase::Open;
                    return Event::Barrier(barrier);
                }
                Phase::Closing => {
                    wait_for!(self.poll(cx, S::poll_close));
                    return Event::Done;
                }
            }
            match self.upstream.pull(cx) {
                Event::Element(element) => {
                    let send = || self.sink.as_mut().start_send(element).map_err(Into::into);
                    or_fail!(self.guard.try_call(cx, send));
                    self.unflushed = true;
                }
                Event::Watermark(_) => {}
                Event::Barrier(barrier) => self.phase = Phase::Flushing(barrier),
                Event::Done => {
                    self.upstream.cancel();
                    self.phase = Phase::Closing;
                }
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => {
                    wait_for!(self.flush(cx));
                    return Event::Pending;
                }
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
