//! Sources made from futures and streams.

use std::pin::Pin;
use std::task::Poll;

use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc;

use crate::blueprint::{Node, Once, source_from_node};
use crate::runtime::{Cx, Event, Guard, Stage};
use crate::{BoxError, Error, Source};

impl<T: Send + 'static> Source<T> {
    /// Emits the items of a `futures` stream, such as an `async_stream` block. It runs once.
    ///
    /// - **Emits** on demand: the stream is polled only while downstream asks.
    /// - **Completes** when the stream ends.
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let letters = Source::from_stream(async_stream::stream! {
    ///     yield 'a';
    ///     yield 'b';
    /// });
    /// assert_eq!(testkit::collect(letters), ['a', 'b']);
    /// ```
    pub fn from_stream(stream: impl Stream<Item = T> + Send + 'static) -> Self {
        polled_once("from_stream", stream.map(Ok))
    }

    /// Like [`from_stream`](Self::from_stream), but the first error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let parsed = futures::stream::iter(["1", "x"].map(str::parse::<u8>));
    /// assert!(testkit::try_collect(Source::try_from_stream(parsed)).is_err());
    /// ```
    pub fn try_from_stream<E: Into<BoxError>>(
        stream: impl Stream<Item = Result<T, E>> + Send + 'static,
    ) -> Self {
        polled_once("try_from_stream", stream.map(|item| item.map_err(Into::into)))
    }

    /// Emits what arrives on a tokio channel. It runs once.
    ///
    /// - **Completes** once every sender is dropped, for whatever reason. To tell a failed sender
    ///   from a finished one, use [`Source::queue`].
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let (sender, receiver) = tokio::sync::mpsc::channel(8);
    /// sender.try_send(1).unwrap();
    /// drop(sender);
    /// assert_eq!(testkit::collect(Source::from_receiver(receiver)), [1]);
    /// ```
    pub fn from_receiver(mut receiver: mpsc::Receiver<T>) -> Self {
        polled_once("from_receiver", stream::poll_fn(move |task| receiver.poll_recv(task)).map(Ok))
    }

    /// Emits the output of `future`, or fails with its error. It runs once.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::try_from_future(async { Ok("7".parse::<u8>()?) })), [7]);
    /// ```
    pub fn try_from_future(
        future: impl Future<Output = Result<T, BoxError>> + Send + 'static,
    ) -> Self {
        polled_once("try_from_future", stream::once(future))
    }

    /// Fails with `error` when it is first pulled.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let error = testkit::try_collect(Source::<u8>::failed("no luck")).unwrap_err();
    /// assert_eq!(error.to_string(), "in failed: no luck");
    /// ```
    pub fn failed(error: impl Into<BoxError>) -> Self {
        let error = Error::from(error.into());
        polled("failed", move || Ok(stream::once(std::future::ready(Err(error.clone().into())))))
    }

    /// Never emits and never completes.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let silence = Source::<u8>::never().take_within(Duration::from_secs(60));
    /// assert!(testkit::collect(silence).is_empty());
    /// ```
    pub fn never() -> Self {
        polled("never", || Ok(stream::pending()))
    }

    /// Like [`unfold`](Self::unfold), with a step that can wait and fail.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let pages = Source::try_unfold_async(1, |page| async move {
    ///     Ok((page <= 2).then(|| (page + 1, format!("page {page}"))))
    /// });
    /// assert_eq!(testkit::collect(pages), ["page 1", "page 2"]);
    /// ```
    pub fn try_unfold_async<S: Clone + Send + Sync + 'static, Fut>(
        initial: S,
        next: impl FnOnce(S) -> Fut + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Option<(S, T)>, BoxError>> + Send + 'static,
    {
        polled("try_unfold_async", move || {
            let next = next.clone();
            Ok(stream::try_unfold(initial.clone(), move |state| {
                let step = next.clone()(state);
                async { Ok(step.await?.map(|(state, element)| (element, state))) }
            }))
        })
    }
}

/// A source that gives each run a new stream.
pub(crate) fn polled<T, S: Stream<Item = Result<T, BoxError>> + Send + 'static>(
    operator: &'static str,
    stream: impl Fn() -> Result<S, Error> + Send + Sync + 'static,
) -> Source<T> {
    source_from_node(polled_node(operator, stream))
}

/// The node of a source that gives each run a new stream. Supervision does not hide its errors.
pub fn polled_node<T, S: Stream<Item = Result<T, BoxError>> + Send + 'static>(
    operator: &'static str,
    stream: impl Fn() -> Result<S, Error> + Send + Sync + 'static,
) -> Node {
    Node::source(operator, move |build| Ok(Polled::new(stream()?, build.guard())))
}

pub(crate) fn polled_once<T>(
    operator: &'static str,
    stream: impl Stream<Item = Result<T, BoxError>> + Send + 'static,
) -> Source<T> {
    let stream = Once::new(stream);
    polled(operator, move || stream.take())
}

pub(crate) struct Polled<S> {
    stream: Pin<Box<S>>,
    guard: Guard,
}

impl<S> Polled<S> {
    pub(crate) fn new<T>(stream: S, guard: Guard) -> Self
    where
        S: Stream<Item = Result<T, BoxError>>,
    {
        Self { stream: Box::pin(stream), guard }
    }
}

impl<T, S: Stream<Item = Result<T, BoxError>> + Send + 'static> Stage for Polled<S> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        cx.poll_source(|cx| {
            match or_fail!(self.guard.call(cx, || self.stream.as_mut().poll_next(&mut cx.task()))) {
                Poll::Ready(Some(Ok(element))) => Event::Element(element),
                Poll::Ready(Some(Err(cause))) => Event::Failed(self.guard.blame(cause.into())),
                Poll::Ready(None) => Event::Done,
                Poll::Pending => Event::Pending,
            }
        })
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}
