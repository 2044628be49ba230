//! Sinks into tokio channels.

use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::pipe::HANDED_OVER;
use crate::blueprint::{Node, Once, sink_from_node};
use crate::runtime::{Cx, Event, Run, Stage, Upstream};
use crate::{Error, Sink};

impl<T: Send + 'static> Sink<T> {
    /// Sends the elements to a tokio channel, and cancels upstream if its receiver is dropped. It
    /// runs once.
    ///
    /// The channel closes however the stream ends, so check the stream's result, or use
    /// [`from_result_sender`](Self::from_result_sender).
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let (sender, mut receiver) = tokio::sync::mpsc::channel(8);
    /// testkit::run(async { Source::single(1).run_with(Sink::from_sender(sender)).await }).unwrap();
    /// assert_eq!(receiver.try_recv(), Ok(1));
    /// ```
    pub fn from_sender(sender: mpsc::Sender<T>) -> Self {
        into_channel("from_sender", sender, |element| element, |_| None)
    }

    /// Like [`from_sender`](Self::from_sender), but the last item is the stream's failure, if it
    /// has one.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let (sender, mut receiver) = tokio::sync::mpsc::channel(8);
    /// Source::<u8>::failed("no luck").run_with(Sink::from_result_sender(sender)).detach();
    /// assert!(receiver.recv().await.unwrap().is_err());
    /// # });
    /// ```
    pub fn from_result_sender(sender: mpsc::Sender<Result<T, Error>>) -> Self {
        into_channel("from_result_sender", sender, Ok, |failure| Some(Err(failure)))
    }
}

fn into_channel<T: 'static, I: Send + 'static>(
    operator: &'static str,
    sender: mpsc::Sender<I>,
    item: fn(T) -> I,
    last_item: fn(Error) -> Option<I>,
) -> Sink<T> {
    let sender = Once::new(sender);
    let node = Node::new(operator, move |build| {
        let sender = sender.take()?;
        let watched = sender.clone();
        let stage = Channel {
            upstream: build.input(),
            sender: PollSender::new(sender),
            closed: async move { watched.closed().await }.boxed(),
            item,
            last_item,
            failure: None,
            run: build.run().clone(),
        };
        build.sink(stage);
        Ok(())
    });
    sink_from_node(node.refused_when_durable(HANDED_OVER))
}

struct Channel<T, I: Send + 'static> {
    upstream: Upstream<T>,
    sender: PollSender<I>,
    closed: BoxFuture<'static, ()>,
    item: fn(T) -> I,
    last_item: fn(Error) -> Option<I>,
    /// The input's, which the run does not share if another branch recovers.
    failure: Option<Error>,
    run: Arc<Run>,
}

impl<T: 'static, I: Send + 'static> Stage for Channel<T, I> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        while let Poll::Ready(room) = self.sender.poll_reserve(&mut cx.task()) {
            if room.is_err() {
                return Event::Done;
            }
            match self.upstream.pull(cx).into_element() {
                Ok(element) => drop(self.sender.send_item((self.item)(element))),
                Err(Event::Pending) => {
                    // Other senders may need the room.
                    self.sender.abort_send();
                    let closed = self.closed.poll_unpin(&mut cx.task()).is_ready();
                    return if closed { Event::Done } else { Event::Pending };
                }
                Err(Event::Failed(error)) => {
                    return Event::Failed(self.failure.insert(error).clone());
                }
                Err(other) => return other,
            }
        }
        Event::Pending
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx).map_err(|error| self.failure.insert(error).clone())
    }
}

impl<T, I: Send + 'static> Drop for Channel<T, I> {
    fn drop(&mut self) {
        let last =
            self.failure.take().or_else(|| self.run.failure().cloned()).and_then(self.last_item);
        if let Some((last, sender)) = last.zip(self.sender.get_ref().cloned()) {
            self.run.spawn_detached(async move { drop(sender.send(last).await) });
        }
    }
}
