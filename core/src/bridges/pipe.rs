//! A bounded channel between one writer and one reader that says how either side ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::blueprint::{Node, Once, source_from_node};
use crate::runtime::{Build, Cx, Event, Run, Stage, Upstream};
use crate::{Error, ErrorKind, Running, Sink, Source};

/// Why an element that has only been handed over cannot be committed.
pub(crate) const HANDED_OVER: &str = "an element that is handed over has not been processed yet; \
                                      use `Sink::for_each_async`, or write to a topic";

/// How one side ended.
pub(crate) type End = Result<(), Error>;

struct State<T> {
    items: VecDeque<T>,
    capacity: usize,
    written: Option<End>,
    read: Option<End>,
    polled: bool,
    writer: Option<Waker>,
    reader: Option<Waker>,
}

pub(crate) fn pipe<T>(capacity: usize) -> (Writer<T>, Reader<T>) {
    let (items, written, read, polled, writer, reader) = Default::default();
    let state =
        Arc::new(Mutex::new(State { items, capacity, written, read, polled, writer, reader }));
    (Writer { state: state.clone(), run: None }, Reader { state, run: None })
}

fn register(slot: &mut Option<Waker>, task: &Context<'_>) {
    match slot {
        Some(waker) => waker.clone_from(task.waker()),
        None => *slot = Some(task.waker().clone()),
    }
}

fn wake(slot: &mut Option<Waker>) {
    if let Some(waker) = slot.take() {
        waker.wake();
    }
}

/// What the other side is told when a stage of `run` is dropped before the end of its input.
pub(crate) fn interruption(run: Option<&Arc<Run>>) -> Error {
    let cancelled = || Error::new(ErrorKind::Cancelled, "the stream was cancelled before its end");
    run.and_then(|run| run.failure().cloned()).unwrap_or_else(cancelled)
}

/// Dropping it without [`finish`](Self::finish) fails the reader.
pub(crate) struct Writer<T> {
    state: Arc<Mutex<State<T>>>,
    run: Option<Arc<Run>>,
}

impl<T> Writer<T> {
    /// Has the reader told of `run`'s failure.
    pub(crate) fn in_run(mut self, run: &Arc<Run>) -> Self {
        self.run = Some(run.clone());
        self
    }

    /// Waits for room. An `Err` says how the pipe ended; the task is woken for that too.
    pub(crate) fn poll_room(&self, task: &Context<'_>) -> Poll<Result<(), End>> {
        let mut state = self.state.lock();
        if let Some(end) = &state.read {
            return Poll::Ready(Err(end.clone()));
        }
        if let Some(end) = &state.written {
            return Poll::Ready(Err(end.clone()));
        }
        register(&mut state.writer, task);
        if state.items.len() < state.capacity { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// From now on, there is room only once every item has been read.
    fn drain(&self) {
        self.state.lock().capacity = 1;
    }

    /// Adds an item, after `poll_room` found room.
    pub(crate) fn push(&self, item: T) {
        self.edit(|items, _| items.push_back(item));
    }

    /// Changes the items, given the capacity, unless either side has ended.
    pub(crate) fn edit<R>(&self, edit: impl FnOnce(&mut VecDeque<T>, usize) -> R) -> Option<R> {
        let state = &mut *self.state.lock();
        if state.read.is_some() || state.written.is_some() {
            return None;
        }
        wake(&mut state.reader);
        Some(edit(&mut state.items, state.capacity))
    }

    /// How the reader ended, if it has.
    pub(crate) fn reader_end(&self) -> Option<End> {
        self.state.lock().read.clone()
    }

    /// Whether the reader has ever been polled.
    pub(crate) fn is_read(&self) -> bool {
        self.state.lock().polled
    }

    /// Completes the reader, unless the run has failed.
    pub(crate) fn finish_unless_failed(&self) {
        self.finish(self.run.as_ref().map_or(Ok(()), |run| run.outcome()));
    }

    /// The first call counts.
    pub(crate) fn finish(&self, end: End) {
        let mut state = self.state.lock();
        state.written.get_or_insert(end);
        wake(&mut state.writer);
        wake(&mut state.reader);
    }
}

impl<T> Drop for Writer<T> {
    fn drop(&mut self) {
        if self.state.lock().written.is_none() {
            self.finish(Err(interruption(self.run.as_ref())));
        }
    }
}

/// It is also a source stage.
pub(crate) struct Reader<T> {
    state: Arc<Mutex<State<T>>>,
    run: Option<Arc<Run>>,
}

impl<T> Reader<T> {
    /// Has the writer told of `run`'s failure.
    pub(crate) fn in_run(mut self, run: &Arc<Run>) -> Self {
        self.run = Some(run.clone());
        self
    }

    /// The next item or, after the last, how the writer ended.
    pub(crate) fn poll_next(&self, task: &Context<'_>) -> Poll<Result<T, End>> {
        let mut state = self.state.lock();
        state.polled = true;
        if state.items.len() >= state.capacity {
            wake(&mut state.writer);
        }
        if let Some(item) = state.items.pop_front() {
            return Poll::Ready(Ok(item));
        }
        register(&mut state.reader, task);
        state.written.clone().map_or(Poll::Pending, |end| Poll::Ready(Err(end)))
    }

    /// How the writer ended, if it has. The task is woken when it does.
    pub(crate) fn writer_end(&self, task: &Context<'_>) -> Option<End> {
        let mut state = self.state.lock();
        state.polled = true;
        register(&mut state.reader, task);
        state.written.clone()
    }

    /// Whether the pipe is empty and, at that same moment, `holds` is true.
    #[cfg(feature = "testkit")]
    pub(crate) fn when_empty(&self, holds: impl FnOnce() -> bool) -> bool {
        let state = self.state.lock();
        state.items.is_empty() && holds()
    }

    /// Stops reading, and tells the writer why.
    pub(crate) fn close(self, end: End) {
        self.state.lock().read = Some(end);
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        let end = self.run.as_ref().map_or(Ok(()), |run| run.outcome());
        let mut state = self.state.lock();
        state.read.get_or_insert(end);
        wake(&mut state.writer);
        // An item's own `Drop` must not run under the lock.
        let unread = std::mem::take(&mut state.items);
        drop(state);
        drop(unread);
    }
}

impl<T: Send + 'static> Stage for Reader<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        cx.poll_source(|cx| match self.poll_next(&cx.task()) {
            Poll::Ready(next) => next.map_or_else(Event::ended, Event::Element),
            Poll::Pending => Event::Pending,
        })
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.writer_end(&cx.task()).unwrap_or(Ok(()))
    }
}

impl<T: Send + 'static> Reader<T> {
    /// A source that can run once.
    pub(crate) fn into_source(self, operator: &'static str) -> Source<T> {
        let reader = Once::new(self);
        source_from_node(Node::source(operator, move |build| {
            Ok(reader.take()?.in_run(build.run()))
        }))
    }
}

/// Starts `sink` as a stream of its own, fed through a pipe.
pub(crate) fn start_piped<T: Send + 'static, R: Send + 'static, H: Send + 'static>(
    sink: Sink<T, R, H>,
    capacity: usize,
) -> Result<(Writer<T>, Running), Error> {
    let (writer, reader) = pipe(capacity);
    let (_, running) = reader.into_source("input").start_with(sink.map_result(drop))?;
    Ok((writer, running))
}

/// The sink stage that fills a pipe. It ends as the reader does.
pub(crate) struct Filler<T> {
    upstream: Upstream<T>,
    writer: Writer<T>,
    must_drain: bool,
}

impl<T: 'static> Filler<T> {
    /// Takes the node's input. It completes when that does.
    pub(crate) fn new(build: &mut Build<'_>, writer: Writer<T>) -> Self {
        Self { upstream: build.input(), writer: writer.in_run(build.run()), must_drain: false }
    }

    /// Completes only once every element has been read.
    pub(crate) fn until_drained(self) -> Self {
        Self { must_drain: true, ..self }
    }

    /// The run does not share the failure if another branch recovers, so it is passed on here.
    fn fail(&self, error: Error) -> Error {
        self.writer.finish(Err(error.clone()));
        error
    }
}

impl<T: Send + 'static> Stage for Filler<T> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            match self.writer.poll_room(&cx.task()) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(end)) => return Event::ended(end),
                Poll::Pending => return Event::Pending,
            }
            match self.upstream.pull(cx).into_element() {
                Ok(element) => self.writer.push(element),
                Err(Event::Failed(error)) => return Event::Failed(self.fail(error)),
                Err(Event::Done) if std::mem::take(&mut self.must_drain) => {
                    self.upstream.cancel();
                    self.writer.drain();
                }
                Err(Event::Done) => {
                    self.writer.finish(Ok(()));
                    return Event::Done;
                }
                Err(other) => return other,
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx).map_err(|error| self.fail(error))
    }
}
