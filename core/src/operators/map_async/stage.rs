//! The stage behind every operator that makes async calls.

use std::task::{Context, Poll};

use super::calls::Calls;
use super::order::{Next, Order, Outcome};
use crate::blueprint::Node;
use crate::runtime::{Cx, Event, Guard, Intake, Stage, Stamp, Upstream};
use crate::{BoxError, Error};

/// Makes one run's calls.
pub(in crate::operators) trait Caller<T>: Send + 'static {
    type Out: Send + 'static;
    type Future: Future<Output = Result<Self::Out, BoxError>> + Send + 'static;
    /// Whether `poll_ready` can be skipped.
    const ALWAYS_READY: bool = true;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, element: T, cx: &Cx) -> Self::Future;
}

pub(super) struct MapAsync<T, C: Caller<T>, O> {
    intake: Intake<T>,
    caller: C,
    /// Waits for the caller to be ready. Asking only with an element in hand means that an idle
    /// stream reserves none of a shared service's capacity.
    unsent: Option<(T, Stamp)>,
    calls: Calls<C::Future>,
    order: O,
    free_slots: usize,
    guard: Guard,
}

impl<T: Send + 'static, C: Caller<T>, O: Order<C::Out>> MapAsync<T, C, O> {
    pub(super) fn node(
        operator: &'static str,
        parallelism: usize,
        caller: impl Fn() -> C + Send + Sync + 'static,
    ) -> Node {
        Node::flow(operator, move |input, guard| Self::new(input, parallelism, caller(), guard))
            .require(parallelism > 0, "parallelism must be at least 1")
    }

    pub(super) fn new(input: Upstream<T>, parallelism: usize, caller: C, guard: Guard) -> Self {
        Self {
            intake: Intake::new(input),
            caller,
            unsent: None,
            calls: Calls::new(guard.clone()),
            order: O::default(),
            free_slots: parallelism,
            guard,
        }
    }

    /// Like `Intake::pull`, but gives an element only when it can be sent.
    #[inline(always)]
    fn next_input(&mut self, cx: &mut Cx) -> Event<T> {
        if C::ALWAYS_READY {
            return self.intake.pull(cx);
        }
        let (element, stamp) = match self.unsent.take() {
            Some(unsent) => unsent,
            None => (next_element!(self.intake, cx), cx.stamp),
        };
        cx.stamp = stamp;
        let poll = || self.caller.poll_ready(&mut cx.task()).map(|ready| ready.err());
        match or_fail!(self.guard.call(cx, poll)) {
            Poll::Ready(None) => Event::Element(element),
            Poll::Ready(Some(cause)) => Event::Failed(self.guard.blame(cause.into())),
            Poll::Pending => {
                self.unsent = Some((element, stamp));
                Event::Pending
            }
        }
    }

    /// Takes input while there is room and upstream has any. Returns whether it took some.
    fn fill_slots(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        let mut any = false;
        while self.free_slots > 0 {
            match self.next_input(cx) {
                Event::Element(element) => {
                    let polled = self.calls.start(cx, || self.caller.call(element, cx));
                    self.file(cx, polled)?;
                }
                Event::Watermark(time) => self.order.add_watermark(time),
                Event::Failed(error) => return Err(error),
                _ => break,
            }
            any = true;
        }
        Ok(any)
    }

    /// Gives a slot to the call just started.
    fn file(&mut self, cx: &Cx, polled: Poll<Result<C::Out, Error>>) -> Result<(), Error> {
        self.free_slots -= 1;
        let ticket = self.order.reserve();
        match polled {
            Poll::Ready(result) => self.order.fill(ticket, self.supervise(result, cx.stamp)?),
            Poll::Pending => self.calls.keep(ticket, cx.stamp),
        }
        Ok(())
    }

    /// Files the results of finished calls. Returns whether there were any.
    fn collect_results(&mut self, cx: &Cx) -> Result<bool, Error> {
        let mut any = false;
        while let Some((ticket, stamp, result)) = self.calls.finished(cx) {
            self.order.fill(ticket, self.supervise(result, stamp)?);
            any = true;
        }
        Ok(any)
    }

    fn supervise(
        &self,
        result: Result<C::Out, Error>,
        stamp: Stamp,
    ) -> Result<Outcome<C::Out>, Error> {
        match result {
            Ok(output) => Ok(Some((output, stamp))),
            Err(error) => self.guard.supervise(error).map(|()| None),
        }
    }

    #[inline(never)]
    fn pull_queued(&mut self, cx: &mut Cx) -> Event<C::Out> {
        loop {
            match self.order.pop() {
                Some(Next::Watermark(time)) => return Event::Watermark(time),
                Some(Next::Finished(outcome)) => {
                    self.free_slots += 1;
                    if let Some((output, stamp)) = outcome {
                        cx.stamp = stamp;
                        return Event::Element(output);
                    }
                }
                None if or_fail!(self.fill_slots(cx)) || or_fail!(self.collect_results(cx)) => {}
                None if self.order.is_empty() => return self.intake.when_drained(),
                None => return Event::Pending,
            }
        }
    }
}

impl<T: Send + 'static, C: Caller<T>, O: Order<C::Out>> Stage for MapAsync<T, C, O> {
    type Out = C::Out;

    fn pull(&mut self, cx: &mut Cx) -> Event<C::Out> {
        // A result that is ready at once, with nothing ahead of it, skips the queue.
        if self.order.is_empty() {
            match self.next_input(cx) {
                Event::Element(element) => {
                    match self.calls.start(cx, || self.caller.call(element, cx)) {
                        Poll::Ready(Ok(output)) => return Event::Element(output),
                        polled => or_fail!(self.file(cx, polled)),
                    }
                }
                Event::Watermark(time) => return Event::Watermark(time),
                Event::Failed(error) => return Event::Failed(error),
                _ => return self.intake.when_drained(),
            }
        }
        self.pull_queued(cx)
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if self.fill_slots(cx)? | self.collect_results(cx)? {
            cx.pull_again();
        }
        self.intake.progress(cx)
    }
}
