//! The two ends of a stream, worked by hand.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::task::AtomicWaker;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::blueprint::{Extract, Node, source_with_handle};
use crate::bridges::pipe::{End, Reader, Writer, pipe};
use crate::runtime::{Barrier, Cx, Event, Stage, Upstream};
use crate::{BoxError, Error, Flow, Running, Sink, Source};

/// How long a probe waits before it panics. In virtual time that is at once, if nothing else is due.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

async fn expect<F: Future>(what: &str, happens: F) -> F::Output {
    timeout(PATIENCE, happens)
        .await
        .unwrap_or_else(|_| panic!("expected {what}, but nothing happened"))
}

enum Signal<T> {
    Element(T),
    Barrier,
}

/// Runs `flow` between two probes.
///
/// # Panics
/// If the flow is refused.
///
/// ```
/// # use millstream_core::*;
/// testkit::run(async {
///     let (mut input, mut output, _running) = testkit::probe(Flow::new().grouped(3));
///     output.request(1);
///     input.send(1).await;
///     input.send_barrier().await;
///     assert_eq!(output.expect_element().await, [1]);
///     output.expect_barrier().await;
///     input.complete();
///     output.expect_complete().await;
/// });
/// ```
pub fn probe<In: Send + 'static, Out: Send + 'static, M: Send + 'static>(
    flow: Flow<In, Out, M>,
) -> (SourceProbe<In>, SinkProbe<Out>, Running) {
    let pipeline = source_probe().via(flow).to_with(sink_probe(), |input, output| (input, output));
    let ((input, output), running) = pipeline.start().expect("the flow should start");
    (input, output, running)
}

/// A source that emits what its handle sends.
pub fn source_probe<T: Send + 'static>() -> Source<T, SourceProbe<T>> {
    source_with_handle(Node::source("source_probe", |build| {
        let ((writer, reader), (demand, wanted)) = (pipe::<Signal<T>>(1), watch::channel(false));
        build.handle(SourceProbe { writer, wanted });
        Ok(Sent { reader: reader.in_run(build.run()), demand, barriers: 0 })
    }))
}

/// A sink that pulls only as many elements as its handle requests.
pub fn sink_probe<T: Send + 'static>() -> Sink<T, (), SinkProbe<T>> {
    let node = Node::new("sink_probe", |build| {
        // Demand bounds it.
        let (writer, reader) = pipe::<Signal<T>>(usize::MAX);
        let (demand, island) = (Arc::new(AtomicU64::new(0)), build.island_waker());
        build.handle(SinkProbe { reader, demand: demand.clone(), island });
        let stage =
            Requested { upstream: build.input(), writer: writer.in_run(build.run()), demand };
        build.sink(stage);
        Ok(())
    });
    Sink::of_node(node, Extract::unit(), Extract::of(0))
}

/// The start of a stream under test. Its methods panic when what they wait for does not happen
/// within a day of virtual time. Dropping it before `complete` fails the stream.
pub struct SourceProbe<T> {
    writer: Writer<Signal<T>>,
    wanted: watch::Receiver<bool>,
}

impl<T> SourceProbe<T> {
    /// Waits for demand, and emits `element`.
    pub async fn send(&mut self, element: T) {
        self.send_signal(Signal::Element(element)).await;
    }

    /// Waits for demand, and emits a commit barrier.
    pub async fn send_barrier(&mut self) {
        self.send_signal(Signal::Barrier).await;
    }

    /// Completes the stream.
    pub fn complete(&self) {
        self.writer.finish(Ok(()));
    }

    /// Fails the stream.
    pub fn fail(&self, error: impl Into<BoxError>) {
        self.writer.finish(Err(error.into().into()));
    }

    /// Waits until downstream has asked for an element.
    pub async fn expect_demand(&mut self) {
        assert!(expect("demand", self.demand()).await, "expected demand, but the stream stopped");
    }

    /// Checks that downstream asks for nothing for `duration`.
    pub async fn expect_no_demand(&mut self, duration: Duration) {
        assert!(timeout(duration, self.demand()).await != Ok(true), "expected no demand");
    }

    /// Waits until downstream has cancelled, or the stream has failed there.
    pub async fn expect_cancel(&mut self) {
        _ = expect("cancellation", self.wanted.wait_for(|_| false)).await;
    }

    async fn demand(&mut self) -> bool {
        // The demand on record may be what the last element is about to meet.
        poll_fn(|task| self.writer.poll_room(task)).await.is_ok()
            && self.wanted.wait_for(|&wanted| wanted).await.is_ok()
    }

    async fn send_signal(&mut self, signal: Signal<T>) {
        self.expect_demand().await;
        self.writer.push(signal);
    }
}

struct Sent<T> {
    reader: Reader<Signal<T>>,
    demand: watch::Sender<bool>,
    barriers: u64,
}

impl<T: Send + 'static> Stage for Sent<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        self.demand.send_replace(false);
        match self.reader.pull(cx).into_element() {
            Ok(Signal::Element(element)) => Event::Element(element),
            Ok(Signal::Barrier) => {
                self.barriers += 1;
                Event::Barrier(Barrier(self.barriers))
            }
            Err(event) => {
                self.demand.send_replace(matches!(event, Event::Pending));
                event
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.reader.progress(cx)
    }
}

/// The end of a stream under test. Its methods panic when something else comes than what they
/// wait for, or nothing does within a day of virtual time. Dropping it cancels upstream.
pub struct SinkProbe<T> {
    reader: Reader<Signal<T>>,
    demand: Arc<AtomicU64>,
    island: Arc<AtomicWaker>,
}

impl<T> SinkProbe<T> {
    /// Asks for `count` more elements.
    pub fn request(&self, count: u64) {
        self.demand.update(Ordering::AcqRel, Ordering::Acquire, |n| n.saturating_add(count));
        self.island.wake();
    }

    /// Waits for an element, asking for one unless some are asked for already.
    pub async fn expect_element(&mut self) -> T {
        match self.next("an element").await {
            Ok(Signal::Element(element)) => element,
            other => unexpected("an element", &other),
        }
    }

    /// Waits for a commit barrier. That takes demand, so it may leave one element asked for.
    pub async fn expect_barrier(&mut self) {
        match self.next("a barrier").await {
            Ok(Signal::Barrier) => {}
            other => unexpected("a barrier", &other),
        }
    }

    /// Waits for completion.
    pub async fn expect_complete(&mut self) {
        match self.next("completion").await {
            Err(Ok(())) => {}
            other => unexpected("completion", &other),
        }
    }

    /// Waits for a failure. It asks for nothing.
    pub async fn expect_failure(&mut self) -> Error {
        match expect("a failure", poll_fn(|task| self.reader.poll_next(task))).await {
            Err(Err(error)) => error,
            other => unexpected("a failure", &other),
        }
    }

    /// Checks that nothing comes for `duration`. It asks for nothing.
    pub async fn expect_nothing(&mut self, duration: Duration) {
        if let Ok(next) = timeout(duration, poll_fn(|task| self.reader.poll_next(task))).await {
            unexpected("nothing", &next);
        }
    }

    async fn next(&mut self, what: &str) -> Result<Signal<T>, End> {
        let next = poll_fn(|task| self.reader.poll_next(task));
        if self.reader.when_empty(|| self.demand.load(Ordering::Acquire) == 0) {
            self.request(1);
        }
        expect(what, next).await
    }
}

fn unexpected<T>(expected: &str, found: &Result<Signal<T>, End>) -> ! {
    match found {
        Ok(Signal::Element(_)) => panic!("expected {expected}, but got an element"),
        Ok(Signal::Barrier) => panic!("expected {expected}, but got a barrier"),
        Err(Ok(())) => panic!("expected {expected}, but the stream completed"),
        Err(Err(error)) => panic!("expected {expected}, but the stream failed: {error:#}"),
    }
}

struct Requested<T> {
    upstream: Upstream<T>,
    writer: Writer<Signal<T>>,
    demand: Arc<AtomicU64>,
}

impl<T: Send + 'static> Stage for Requested<T> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        while let Poll::Ready(Ok(())) = self.writer.poll_room(&cx.task()) {
            if self.demand.load(Ordering::Acquire) == 0 {
                return Event::Pending;
            }
            match self.upstream.pull(cx).into_element() {
                // Under the pipe's lock, so that whoever sees the element sees the count too.
                Ok(element) => drop(self.writer.edit(|items, _| {
                    items.push_back(Signal::Element(element));
                    self.demand.fetch_sub(1, Ordering::AcqRel)
                })),
                Err(Event::Barrier(_)) => self.writer.push(Signal::Barrier),
                Err(Event::Done) => self.writer.finish(Ok(())),
                Err(other) => return other,
            }
        }
        Event::Done
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}

impl<T> fmt::Debug for SourceProbe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceProbe").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for SinkProbe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkProbe").field("demand", &self.demand).finish_non_exhaustive()
    }
}
