//! A source that is fed from outside.

use std::fmt;
use std::sync::Arc;

use super::pipe::{Writer, pipe};
use crate::blueprint::{Node, source_with_handle};
use crate::runtime::Guard;
use crate::{BoxError, Error, ErrorKind, Overflow, Source};

impl<T: Send + 'static> Source<T, SourceQueue<T>> {
    /// Emits what is offered to its handle, keeping up to `capacity` elements meanwhile.
    ///
    /// - **Completes** after its elements, once the handle is completed or all its clones dropped.
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let source = Source::queue(8, Overflow::Backpressure);
    /// let (queue, running) = source.to(Sink::collect()).start().unwrap();
    /// assert!(queue.offer(1).await.is_accepted());
    /// queue.complete();
    /// assert_eq!(running.await.unwrap(), [1]);
    /// # });
    /// ```
    pub fn queue(capacity: usize, overflow: Overflow) -> Self {
        let node = Node::source("queue", move |build| {
            let (writer, reader) = pipe::<T>(capacity);
            let shared =
                Shared { writer, overflow, line: Default::default(), guard: build.guard() };
            build.handle(SourceQueue(Arc::new(shared)));
            Ok(reader.in_run(build.run()))
        });
        source_with_handle(node.require(capacity > 0, "capacity must be at least 1"))
    }
}

/// What became of an element that was offered to a [`SourceQueue`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the element may have been dropped"]
pub enum Offer {
    /// It is in the queue. A strategy that discards older elements may yet discard it.
    Accepted,
    /// The queue was full.
    Dropped,
    /// The queue was completed, or downstream wants no more.
    Closed,
    /// The stream has failed.
    Failed(Error),
}

impl Offer {
    /// Whether the element is in the queue.
    pub fn is_accepted(&self) -> bool {
        matches!(self, Offer::Accepted)
    }
}

/// The handle of [`Source::queue`]. Clones feed the same stream.
pub struct SourceQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    writer: Writer<T>,
    overflow: Overflow,
    /// Offers that wait for room do so in turn.
    line: tokio::sync::Mutex<()>,
    guard: Guard,
}

impl<T> SourceQueue<T> {
    /// Adds an element. Under [`Overflow::Backpressure`] it waits for room.
    pub async fn offer(&self, element: T) -> Offer {
        if self.0.overflow != Overflow::Backpressure {
            return self.try_offer(element);
        }
        let _turn = self.0.line.lock().await;
        let mut element = Some(element);
        loop {
            _ = std::future::poll_fn(|task| self.0.writer.poll_room(task)).await;
            // A `try_offer` may have taken the room.
            let added = self.0.writer.edit(|items, capacity| {
                items.extend(element.take_if(|_| items.len() < capacity));
            });
            match (added, &element) {
                (None, _) => return self.closed(),
                (Some(()), None) => return Offer::Accepted,
                (Some(()), Some(_)) => {}
            }
        }
    }

    /// Like [`offer`](Self::offer), but drops the element instead of waiting.
    pub fn try_offer(&self, element: T) -> Offer {
        let admit = |items: &mut _, capacity| self.0.overflow.admit(items, capacity, element);
        match self.0.writer.edit(admit) {
            Some(Ok(true)) => Offer::Accepted,
            Some(Ok(false)) => Offer::Dropped,
            Some(Err(error)) => {
                self.fail(error.clone());
                Offer::Failed(error)
            }
            None => self.closed(),
        }
    }

    /// Completes the stream after the elements that were accepted.
    pub fn complete(&self) {
        self.0.writer.finish(Ok(()));
    }

    /// Fails the stream.
    pub fn fail(&self, error: impl Into<BoxError>) {
        self.0.writer.finish(Err(self.0.guard.blame(error.into().into())));
    }

    fn closed(&self) -> Offer {
        self.0.writer.reader_end().and_then(Result::err).map_or(Offer::Closed, Offer::Failed)
    }
}

impl<T> Clone for SourceQueue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for SourceQueue<T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail(Error::new(ErrorKind::Panicked, "a task that fed the queue panicked"));
        }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        self.writer.finish(Ok(()));
    }
}

impl<T> fmt::Debug for SourceQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceQueue").finish_non_exhaustive()
    }
}
