//! The async calls that a stage has in flight.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::runtime::{Cx, Guard, Stamp};
use crate::{BoxError, Error};

/// What a call returned, or its panic.
type Outcome<U> = std::thread::Result<Result<U, BoxError>>;

/// Calls in flight, each known by a ticket of the stage's choosing.
pub(super) struct Calls<Fut> {
    /// Where a call is polled first, so that one which is ready at once costs no allocation.
    first_poll: Pin<Box<Option<Fut>>>,
    waiting: FuturesUnordered<Call<Fut>>,
    guard: Guard,
}

impl<U, Fut: Future<Output = Result<U, BoxError>>> Calls<Fut> {
    pub(super) fn new(guard: Guard) -> Self {
        Self { first_poll: Box::pin(None), waiting: FuturesUnordered::new(), guard }
    }

    /// Makes a call for the element whose stamp is in `cx`. Unless it is ready at once, it must be
    /// [kept](Self::keep).
    #[inline(always)]
    pub(super) fn start(&mut self, cx: &Cx, call: impl FnOnce() -> Fut) -> Poll<Result<U, Error>> {
        self.first_poll.set(Some(self.guard.call(cx, call)?));
        // The set polls it again, with a waker of its own.
        let polled = poll_call(self.first_poll.as_mut(), &mut Context::from_waker(Waker::noop()));
        polled.map(|outcome| self.locate(cx, &cx.stamp, outcome))
    }

    /// Keeps the call just started. Its result comes from [`finished`](Self::finished), which must
    /// be called before the stage waits.
    pub(super) fn keep(&mut self, ticket: u64, stamp: Stamp) {
        let future = std::mem::replace(&mut self.first_poll, Box::pin(None));
        self.waiting.push(Call { ticket, stamp, future });
    }

    /// The next call to have finished, with its element's stamp.
    pub(super) fn finished(&mut self, cx: &Cx) -> Option<(u64, Stamp, Result<U, Error>)> {
        if self.waiting.is_empty() {
            return None;
        }
        let Poll::Ready(next) = self.waiting.poll_next_unpin(&mut cx.task()) else { return None };
        next.map(|(ticket, stamp, outcome)| (ticket, stamp, self.locate(cx, &stamp, outcome)))
    }

    #[inline]
    fn locate(&self, cx: &Cx, stamp: &Stamp, outcome: Outcome<U>) -> Result<U, Error> {
        match outcome {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(cause)) => Err(self.guard.locate(cx, stamp, cause.into())),
            Err(panic) => Err(self.guard.panicked(cx, stamp, panic)),
        }
    }
}

#[inline]
fn poll_call<Fut: Future>(
    mut place: Pin<&mut Option<Fut>>,
    task: &mut Context<'_>,
) -> Poll<std::thread::Result<Fut::Output>> {
    let future = place.as_mut().as_pin_mut().expect("a finished call is not polled");
    let polled = catch_unwind(AssertUnwindSafe(|| future.poll(task)));
    let polled = polled.map_or_else(|panic| Poll::Ready(Err(panic)), |polled| polled.map(Ok));
    if polled.is_ready() {
        place.set(None);
    }
    polled
}

struct Call<Fut> {
    ticket: u64,
    stamp: Stamp,
    future: Pin<Box<Option<Fut>>>,
}

impl<Fut: Future> Future for Call<Fut> {
    type Output = (u64, Stamp, std::thread::Result<Fut::Output>);

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        poll_call(self.future.as_mut(), task).map(|outcome| (self.ticket, self.stamp, outcome))
    }
}
