//! Reading a stream from outside.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::stream::FusedStream;
use futures::{FutureExt, Stream, TryStreamExt};

use super::pipe::{Filler, HANDED_OVER, Reader, pipe};
use super::polled_once;
use crate::blueprint::{Extract, Node};
use crate::{Error, Pipeline, Running, Sink, Source};

/// How far a source runs ahead of the stream that it was turned into.
const READ_AHEAD_ELEMENTS: usize = 64;

impl<T: Send + 'static, M: Send + 'static> Source<T, M> {
    /// Turns this source into a `futures` stream, dropping its handle.
    ///
    /// The source starts at the first poll, and runs up to 64 elements ahead on a task of its own.
    /// A failure is the stream's last item. Dropping the stream cancels the source.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, futures::TryStreamExt};
    /// # testkit::run(async {
    /// let mut numbers = Source::from_iter(1..).into_stream();
    /// assert_eq!(numbers.try_next().await.unwrap(), Some(1));
    /// # });
    /// ```
    pub fn into_stream(self) -> SourceStream<T> {
        let sink = into_pipe("into_stream", READ_AHEAD_ELEMENTS, |reader| reader);
        SourceStream(State::New(self.to_with(sink, |_, reader| reader)))
    }

    /// Starts this source now, giving its handle and a source of its elements that can run once.
    /// That keeps a handle which `merge`, `zip` and the like would drop.
    ///
    /// - **Barrier:** refused in a durable pipeline, on both sides.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let (queue, queued) = Source::queue(8, Overflow::Backpressure).pre_start()?;
    /// assert!(queue.offer(2).await.is_accepted());
    /// queue.complete();
    /// assert_eq!(Source::single(1).concat(queued).run_with(Sink::collect()).await?, [1, 2]);
    /// # Ok::<_, Error>(()) }).unwrap();
    /// ```
    #[doc(alias = "pre_materialize")]
    pub fn pre_start(self) -> Result<(M, Source<T>), Error> {
        let sink = into_pipe("pre_start", READ_AHEAD_ELEMENTS, |reader| reader);
        let ((handle, reader), running) =
            self.to_with(sink, |ours, reader| (ours, reader)).start()?;
        let elements = SourceStream(State::Reading(reader, Some(running)));
        Ok((handle, polled_once("pre_start", elements.err_into())))
    }
}

impl<T: Send + 'static> Sink<T, (), SourceStream<T>> {
    /// Keeps up to `capacity` elements for a reader outside the stream. The handle is a `futures`
    /// stream whose last item is the failure, if there is one.
    ///
    /// - **Backpressures** while the queue is full.
    /// - **Cancels** upstream when the handle is dropped.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, futures::TryStreamExt};
    /// # testkit::run(async {
    /// let (mut queue, running) = Source::from_iter(1..).start_with(Sink::queue(8))?;
    /// assert_eq!(queue.try_next().await?, Some(1));
    /// drop(queue);
    /// running.await
    /// # }).unwrap();
    /// ```
    pub fn queue(capacity: usize) -> Self {
        into_pipe("queue", capacity, |reader| SourceStream(State::Reading(reader, None)))
    }
}

fn into_pipe<T: Send + 'static, H: Send + 'static>(
    operator: &'static str,
    capacity: usize,
    handle: fn(Reader<T>) -> H,
) -> Sink<T, (), H> {
    let node = Node::new(operator, move |build| {
        let (writer, reader) = pipe(capacity);
        let stage = Filler::new(build, writer);
        build.sink(stage);
        build.handle(handle(reader));
        Ok(())
    });
    let node = node.require(capacity > 0, "capacity must be at least 1");
    Sink::of_node(node.refused_when_durable(HANDED_OVER), Extract::unit(), Extract::of(0))
}

/// The elements of a stream, as a `futures` stream. See [`Source::into_stream`] and
/// [`Sink::queue`].
#[must_use = "a stream does nothing unless it is polled"]
pub struct SourceStream<T>(State<T>);

enum State<T> {
    New(Pipeline<(), Reader<T>>),
    Reading(Reader<T>, Option<Running>),
    /// Another branch of the run may yet fail.
    Ending(Running),
    Ended,
}

impl<T: Send + 'static> SourceStream<T> {
    fn end(&mut self, end: Result<(), Error>) -> Poll<Option<Result<T, Error>>> {
        self.0 = State::Ended;
        Poll::Ready(end.err().map(Err))
    }
}

impl<T: Send + 'static> Stream for SourceStream<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            self.0 = match &mut self.0 {
                State::New(pipeline) => match pipeline.start() {
                    Ok((reader, running)) => State::Reading(reader, Some(running)),
                    Err(error) => return self.end(Err(error)),
                },
                State::Reading(reader, running) => match ready!(reader.poll_next(task)) {
                    Ok(element) => return Poll::Ready(Some(Ok(element))),
                    Err(end) => match running.take() {
                        Some(running) => State::Ending(running),
                        None => return self.end(end),
                    },
                },
                State::Ending(running) => {
                    let end = ready!(running.poll_unpin(task));
                    return self.end(end);
                }
                State::Ended => return Poll::Ready(None),
            };
        }
    }
}

impl<T: Send + 'static> FusedStream for SourceStream<T> {
    fn is_terminated(&self) -> bool {
        matches!(self.0, State::Ended)
    }
}

impl<T> fmt::Debug for SourceStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceStream").finish_non_exhaustive()
    }
}
