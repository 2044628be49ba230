//! Async calls whose results keep the order of their inputs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;

use super::calls::Calls;
use crate::blueprint::{Chain, Node};
use crate::runtime::{Barrier, Cx, Event, Guard, Stage, Stamp, Upstream};
use crate::{BoxError, Error};

operators!(
    /// Calls `f` on up to `parallelism` elements at once, and emits the results in input order.
    ///
    /// The calls run on the stream's own task, and keep running while downstream is busy. A result
    /// that waits behind a slower one still takes up its slot.
    ///
    /// - **Emits** when the oldest call has finished.
    /// - **Backpressures** while all slots are taken.
    /// - **Completes** after upstream does and every result is emitted.
    /// - **Barrier:** finishes and emits the earlier calls, then forwards the barrier.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let waited = Source::from_iter([3, 1, 2]).map_async(3, |millis| async move {
    ///     tokio::time::sleep(Duration::from_millis(millis)).await;
    ///     millis
    /// });
    /// assert_eq!(waited.run_with(Sink::collect()).await?, [3, 1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn map_async<U: Send + 'static, Fut: Future<Output = U> + Send + 'static>(
        self,
        parallelism: usize,
        f: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(ordered("map_async", parallelism, move |element| f(element).map(Ok)))
    }

    /// Like [`map_async`](Self::map_async), but an error fails the stream, at once and without
    /// waiting its turn.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() {
    /// let files = Source::from_iter(["no/such/file"])
    ///     .try_map_async(4, |path| async move { Ok(tokio::fs::read(path).await?) });
    /// assert!(files.run_with(Sink::ignore()).await.is_err());
    /// # }
    /// ```
    pub fn try_map_async<U, Fut>(
        self,
        parallelism: usize,
        f: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> Out![U]
    where
        U: Send + 'static,
        Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        self.then(ordered("try_map_async", parallelism, f))
    }
);

fn ordered<T: 'static, U: Send + 'static, Fut>(
    operator: &'static str,
    parallelism: usize,
    f: impl Fn(T) -> Fut + Send + Sync + 'static,
) -> Node
where
    Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
{
    let f = Arc::new(f);
    Node::flow(operator, move |upstream, guard: Guard| MapAsync {
        upstream,
        f: f.clone(),
        calls: Calls::new(guard.clone()),
        guard,
        queue: VecDeque::new(),
        first_ticket: 0,
        free_slots: parallelism,
        intake: Intake::Open,
    })
    .require(parallelism > 0, "parallelism must be at least 1")
}

enum Held<U> {
    Running,
    Ready(U, Stamp),
    /// Failed under `Supervision::Resume`.
    Dropped,
    Watermark(i64),
}

enum Intake {
    Open,
    Draining(Barrier),
    Ended,
}

struct MapAsync<T, U, F, Fut> {
    upstream: Upstream<T>,
    f: Arc<F>,
    guard: Guard,
    /// Tagged by ticket: `first_ticket` plus the call's place in `queue`.
    calls: Calls<u64, Fut>,
    queue: VecDeque<Held<U>>,
    first_ticket: u64,
    free_slots: usize,
    intake: Intake,
}

impl<T: 'static, U, F, Fut> MapAsync<T, U, F, Fut>
where
    F: Fn(T) -> Fut,
    Fut: Future<Output = Result<U, BoxError>>,
{
    /// Takes one event from upstream, if there is room and it has one.
    #[inline]
    fn take_input(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        if self.free_slots == 0 || !matches!(self.intake, Intake::Open) {
            return Ok(false);
        }
        match self.upstream.pull(cx) {
            Event::Element(element) => {
                self.free_slots -= 1;
                let ticket = self.first_ticket + self.queue.len() as u64;
                let held = match self.calls.start(cx, ticket, || (self.f)(element)) {
                    Poll::Ready(result) => self.hold(result, cx.stamp)?,
                    Poll::Pending => Held::Running,
                };
                self.queue.push_back(held);
            }
            Event::Watermark(time) => match self.queue.back_mut() {
                Some(Held::Watermark(earlier)) => *earlier = time,
                _ => self.queue.push_back(Held::Watermark(time)),
            },
            Event::Barrier(barrier) => self.intake = Intake::Draining(barrier),
            Event::Done => {
                self.upstream.cancel();
                self.intake = Intake::Ended;
            }
            Event::Failed(error) => return Err(error),
            Event::Pending => return Ok(false),
        }
        Ok(true)
    }

    /// Files the results of finished calls. Returns whether there were any.
    fn collect_results(&mut self, cx: &Cx) -> Result<bool, Error> {
        let mut any = false;
        while let Some((ticket, stamp, result)) = self.calls.finished(cx) {
            self.queue[(ticket - self.first_ticket) as usize] = self.hold(result, stamp)?;
            any = true;
        }
        Ok(any)
    }

    #[inline]
    fn hold(&self, result: Result<U, Error>, stamp: Stamp) -> Result<Held<U>, Error> {
        match result {
            Ok(output) => Ok(Held::Ready(output, stamp)),
            Err(error) => self.guard.supervise(error).map(|()| Held::Dropped),
        }
    }
}

impl<T: 'static, U: Send + 'static, F, Fut> Stage for MapAsync<T, U, F, Fut>
where
    F: Fn(T) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
{
    type Out = U;

    fn pull(&mut self, cx: &mut Cx) -> Event<U> {
        loop {
            if let Some(held) = self.queue.pop_front_if(|held| !matches!(held, Held::Running)) {
                self.first_ticket += 1;
                if let Held::Watermark(time) = held {
                    return Event::Watermark(time);
                }
                self.free_slots += 1;
                if let Held::Ready(output, stamp) = held {
                    cx.stamp = stamp;
                    return Event::Element(output);
                }
                continue;
            }
            match self.intake {
                Intake::Draining(barrier) if self.queue.is_empty() => {
                    self.intake = Intake::Open;
                    return Event::Barrier(barrier);
                }
                Intake::Ended if self.queue.is_empty() => return Event::Done,
                _ => {}
            }
            if !or_fail!(self.take_input(cx)) && !or_fail!(self.collect_results(cx)) {
                return Event::Pending;
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while self.take_input(cx)? {
            cx.pull_again();
        }
        if self.collect_results(cx)? {
            cx.pull_again();
        }
        self.upstream.progress(cx)
    }
}
