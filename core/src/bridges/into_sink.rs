//! Writing to a sink from outside.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::MaybeDone;

use super::pipe::{End, Writer, start_piped};
use crate::{Error, ErrorKind, Running, Sink};

/// How far the writer may run ahead of the sink.
const WRITE_AHEAD_ELEMENTS: usize = 64;

impl<T: Send + 'static, R: Send + 'static, M: Send + 'static> Sink<T, R, M> {
    /// Starts this sink as a stream of its own, and gives a `futures` sink that feeds it. The
    /// handle and the result are dropped; to keep them, use [`Source::queue`](crate::Source::queue).
    ///
    /// ```
    /// # use {millstream_core::*, futures::SinkExt};
    /// # testkit::run(async {
    /// let mut input = Sink::for_each(|n| println!("{n}")).into_sink()?;
    /// input.send(1).await?;
    /// input.close().await
    /// # }).unwrap();
    /// ```
    pub fn into_sink(self) -> Result<SinkInput<T>, Error> {
        let (writer, running) = start_piped(self, WRITE_AHEAD_ELEMENTS)?;
        Ok(SinkInput { writer, running: MaybeDone::Future(running) })
    }
}

/// A `futures` sink that feeds a running [`Sink`], up to 64 elements ahead of it.
///
/// Only closing it waits for the elements to be processed. Dropping it unclosed cancels the sink.
#[must_use = "dropping it cancels the sink; close it"]
pub struct SinkInput<T> {
    writer: Writer<T>,
    running: MaybeDone<Running>,
}

impl<T> SinkInput<T> {
    fn poll_end(&mut self, task: &mut Context<'_>) -> Poll<End> {
        ready!(self.running.poll_unpin(task));
        Poll::Ready(Pin::new(&mut self.running).output_mut().cloned().expect("it is never taken"))
    }
}

impl<T> futures::Sink<T> for SinkInput<T> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<End> {
        if ready!(self.writer.poll_room(task)).is_ok() {
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_end(task))?;
        Poll::Ready(Err(Error::new(ErrorKind::Cancelled, "the sink takes no more elements")))
    }

    fn start_send(self: Pin<&mut Self>, element: T) -> End {
        self.writer.push(element);
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<End> {
        Poll::Ready(self.writer.reader_end().unwrap_or(Ok(())))
    }

    fn poll_close(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<End> {
        self.writer.finish(Ok(()));
        self.poll_end(task)
    }
}

impl<T> fmt::Debug for SinkInput<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkInput").finish_non_exhaustive()
    }
}
