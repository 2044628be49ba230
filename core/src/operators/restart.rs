//! Sources, flows and sinks that are made when needed, and made again when they stop.

use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::recover::LOSES_ELEMENTS;
use crate::blueprint::{Chain, Fragment, Node, TimeEffect, sink_from_node, source_from_node};
use crate::bridges::pipe::{End, Writer, start_piped};
use crate::runtime::{Cx, Event, Guard, Stage, Timer, Upstream};
use crate::{Backoff, Error, Flow, Running, Sink, Source};

impl<T: Send + 'static> Source<T> {
    /// Calls `make` when a run is first asked for an element, and emits the elements of its
    /// source. That lets a blueprint wrap a new stream or connection each time.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let fresh = Source::lazy_source(|| Source::from_stream(futures::stream::iter([1])));
    /// assert_eq!(testkit::collect(fresh.clone().concat(fresh)), [1, 1]);
    /// ```
    pub fn lazy_source<H>(make: impl Fn() -> Source<T, H> + Send + Sync + 'static) -> Self {
        restarting_source("lazy_source", Policy::Never, make)
    }

    /// Runs a source from `make`, and a new one after a delay whenever it fails or completes.
    /// Elements inside the stopped source are lost. When `backoff` gives up, the last end counts.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30)).max_retries(2);
    /// assert_eq!(testkit::collect(Source::restart_source(backoff, || Source::single(7))), [7; 3]);
    /// ```
    pub fn restart_source<H>(
        backoff: Backoff,
        make: impl Fn() -> Source<T, H> + Send + Sync + 'static,
    ) -> Self {
        restarting_source("restart_source", Policy::Always(backoff), make)
    }

    /// Like [`restart_source`](Self::restart_source), but it completes when the source does.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    /// let flaky = || Source::single(7).concat(Source::failed("dropped"));
    /// assert_eq!(testkit::collect(Source::restart_source_on_failure(backoff, flaky).take(2)), [7; 2]);
    /// ```
    pub fn restart_source_on_failure<H>(
        backoff: Backoff,
        make: impl Fn() -> Source<T, H> + Send + Sync + 'static,
    ) -> Self {
        restarting_source("restart_source_on_failure", Policy::OnFailure(backoff), make)
    }
}

impl<In: Send + 'static, Out: Send + 'static> Flow<In, Out> {
    /// Runs a flow from `make`, and a new one after a delay whenever it fails or completes before
    /// its input has ended. Elements inside the stopped flow are lost. A failure of the input is
    /// passed on.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    /// let in_pairs = Flow::restart_flow(backoff, || Flow::new().take(2).zip_with_index());
    /// let numbered = Source::from_iter('a'..='c').via(in_pairs);
    /// assert_eq!(testkit::collect(numbered), [('a', 0), ('b', 1), ('c', 0)]);
    /// ```
    pub fn restart_flow<H>(
        backoff: Backoff,
        make: impl Fn() -> Flow<In, Out, H> + Send + Sync + 'static,
    ) -> Self {
        restarting_flow("restart_flow", Policy::Always(backoff), make)
    }

    /// Like [`restart_flow`](Self::restart_flow), but it completes when the flow does.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    /// let parse = || Flow::new().try_map(|text: &str| Ok(text.parse::<u8>()?));
    /// let numbers = Source::from_iter(["1", "x", "3"]).via(Flow::restart_flow_on_failure(backoff, parse));
    /// assert_eq!(testkit::collect(numbers), [1, 3]);
    /// ```
    pub fn restart_flow_on_failure<H>(
        backoff: Backoff,
        make: impl Fn() -> Flow<In, Out, H> + Send + Sync + 'static,
    ) -> Self {
        restarting_flow("restart_flow_on_failure", Policy::OnFailure(backoff), make)
    }
}

impl<T: Send + 'static> Sink<T> {
    /// Runs a sink from `make`, and a new one after a delay whenever it fails or cancels before
    /// its input has ended. Elements inside the stopped sink are lost, and so may the next one be.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    /// let picky = || Sink::try_for_each(|n: u8| if n == 2 { Err("not 2".into()) } else { Ok(()) });
    /// let sink = Sink::restart_sink(backoff, picky);
    /// testkit::run(async { Source::from_iter(1..=9).run_with(sink).await }).unwrap();
    /// ```
    pub fn restart_sink<R: Send + 'static, H: Send + 'static>(
        backoff: Backoff,
        make: impl Fn() -> Sink<T, R, H> + Send + Sync + 'static,
    ) -> Self {
        let start: Arc<StartSink<T>> = Arc::new(move || start_piped(make(), 1));
        let policy = Policy::Always(backoff);
        sink_from_node(policy.check(Node::sink("restart_sink", move |upstream, guard| {
            RestartSink {
                upstream,
                start: start.clone(),
                current: None,
                input_ended: false,
                schedule: Schedule::new(policy),
                guard,
            }
        })))
    }
}

#[derive(Clone, Copy)]
enum Policy {
    Never,
    OnFailure(Backoff),
    Always(Backoff),
}

impl Policy {
    fn check(self, node: Node) -> Node {
        match self {
            Policy::Never => node,
            Policy::OnFailure(backoff) | Policy::Always(backoff) => {
                backoff.check(node).refused_when_durable(LOSES_ELEMENTS)
            }
        }
    }
}

struct Schedule {
    policy: Policy,
    restarts: u32,
    started_at: Instant,
    timer: Timer,
}

impl Schedule {
    fn new(policy: Policy) -> Self {
        Self { policy, restarts: 0, started_at: Instant::now(), timer: Timer::default() }
    }

    /// Whether to start now.
    fn is_due(&mut self, cx: &Cx) -> bool {
        self.started_at = Instant::now();
        !self.timer.is_set() || self.timer.fired(cx)
    }

    /// Plans a restart after `end`, or gives it back as the final one.
    fn stopped(&mut self, end: End) -> Option<End> {
        let ((Policy::Always(backoff), _) | (Policy::OnFailure(backoff), Err(_))) =
            (self.policy, &end)
        else {
            return Some(end);
        };
        if self.started_at.elapsed() > backoff.reset_after {
            self.restarts = 0;
        }
        let Some(delay) = backoff.delay(self.restarts) else { return Some(end) };
        if let Err(error) = end {
            tracing::warn!("restarting in {delay:?}: {error:#}");
        }
        self.restarts = self.restarts.saturating_add(1);
        self.timer.set_after(delay);
        None
    }
}

type Make = dyn Fn() -> Fragment + Send + Sync;

fn restarting_source<T: 'static, H>(
    operator: &'static str,
    policy: Policy,
    make: impl Fn() -> Source<T, H> + Send + Sync + 'static,
) -> Source<T> {
    let make: Arc<Make> = Arc::new(move || make().fragment);
    source_from_node(policy.check(Node::source(operator, move |build| {
        Ok(Restart::<(), T>::new(Upstream::finished(), make.clone(), policy, build.guard()))
    })))
}

fn restarting_flow<In: Send + 'static, Out: Send + 'static, H>(
    operator: &'static str,
    policy: Policy,
    make: impl Fn() -> Flow<In, Out, H> + Send + Sync + 'static,
) -> Flow<In, Out> {
    let make: Arc<Make> = Arc::new(move || make().fragment);
    let stage = move |input, guard| Restart::<In, Out>::new(input, make.clone(), policy, guard);
    Flow::<In, In>::new()
        .then(policy.check(Node::flow(operator, stage)).with_time(TimeEffect::Clears))
}

/// The input that one flow after another reads. Only one task ever takes the lock.
struct Feed<T>(Arc<Mutex<(Upstream<T>, Option<End>)>>);

impl<T: 'static> Feed<T> {
    fn new(input: Upstream<T>) -> Self {
        Self(Arc::new(Mutex::new((input, None))))
    }

    /// Takes the input away from a stopped flow, whose side sinks may still be reading. Gives how
    /// the input ended, if it has.
    fn withdraw(&mut self, cx: &mut Cx) -> Option<End> {
        let (input, end) = std::mem::replace(&mut *self.0.lock(), (Upstream::finished(), None));
        *self = Self::new(input);
        cx.pull_again();
        end
    }
}

impl<T: 'static> Stage for Feed<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let (upstream, end) = &mut *self.0.lock();
        let event = upstream.pull(cx);
        match &event {
            Event::Done => end.get_or_insert(Ok(())),
            Event::Failed(error) => end.insert(Err(error.clone())),
            _ => return event,
        };
        upstream.cancel();
        event
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}

struct Restart<In, Out> {
    feed: Feed<In>,
    make: Arc<Make>,
    current: Option<Upstream<Out>>,
    schedule: Schedule,
    guard: Guard,
}

impl<In: 'static, Out: 'static> Restart<In, Out> {
    fn new(input: Upstream<In>, make: Arc<Make>, policy: Policy, guard: Guard) -> Self {
        Self { feed: Feed::new(input), make, current: None, schedule: Schedule::new(policy), guard }
    }

    /// Plans a restart, or gives the final end.
    fn stopped(&mut self, end: End, cx: &mut Cx) -> Option<End> {
        self.current = None;
        match self.feed.withdraw(cx) {
            Some(input) => Some(input.and(end)),
            None => self.schedule.stopped(end),
        }
    }
}

impl<In: 'static, Out: 'static> Stage for Restart<In, Out> {
    type Out = Out;

    fn pull(&mut self, cx: &mut Cx) -> Event<Out> {
        loop {
            let end = match self.current.as_mut().map(|current| current.pull(cx)) {
                Some(Event::Element(element)) => {
                    // Event time would go back at a restart.
                    cx.stamp = cx.stamp.without_time();
                    return Event::Element(element);
                }
                Some(Event::Watermark(_) | Event::Barrier(_)) => continue,
                Some(Event::Done) => Ok(()),
                Some(Event::Failed(error)) => Err(error),
                None if self.schedule.is_due(cx) => match self.guard.call(cx, &*self.make) {
                    Ok(flow) => {
                        // A blueprint that is refused once would be refused every time.
                        let input = Upstream::new(Feed(self.feed.0.clone()));
                        self.current = Some(or_fail!(cx.start_flow(&flow, input)));
                        continue;
                    }
                    Err(panic) => Err(panic),
                },
                Some(Event::Pending) | None => return Event::Pending,
            };
            if let Some(end) = self.stopped(end, cx) {
                return Event::ended(end);
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if let Some(Err(error)) = self.current.as_mut().map(|current| current.progress(cx)) {
            self.stopped(Err(error), cx).unwrap_or(Ok(()))?;
        }
        self.feed.0.lock().0.progress(cx)
    }
}

type StartSink<T> = dyn Fn() -> Result<(Writer<T>, Running), Error> + Send + Sync;

/// Each sink is a run of its own, so that its failure stops nothing else.
struct RestartSink<T> {
    upstream: Upstream<T>,
    start: Arc<StartSink<T>>,
    current: Option<(Writer<T>, Running)>,
    input_ended: bool,
    schedule: Schedule,
    guard: Guard,
}

impl<T: Send + 'static> Stage for RestartSink<T> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            let Some((input, running)) = &mut self.current else {
                if !self.schedule.is_due(cx) {
                    return Event::Pending;
                }
                self.current = Some(or_fail!(self.guard.call(cx, &*self.start).flatten()));
                continue;
            };
            if let Poll::Ready(end) = running.poll_unpin(&mut cx.task()) {
                self.current = None;
                let last = if self.input_ended { Some(end) } else { self.schedule.stopped(end) };
                let Some(end) = last else { continue };
                return Event::ended(end);
            }
            if self.input_ended || !matches!(input.poll_room(&cx.task()), Poll::Ready(Ok(()))) {
                return Event::Pending;
            }
            match self.upstream.pull(cx).into_element() {
                Ok(element) => input.push(element),
                Err(Event::Done) => {
                    self.upstream.cancel();
                    self.input_ended = true;
                    input.finish(Ok(()));
                }
                Err(other) => return other,
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
