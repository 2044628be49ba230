//! Connections that behave as TCP's do: in order and lossless, but as late as the network likes.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::Site;

/// One direction of a connection.
pub(super) struct Pipe {
    pub(super) from: Site,
    pub(super) to: Site,
    pub(super) max_delay_ms: u64,
    is_cut: bool,
    is_closed: bool,
    /// Each piece with when it arrives. An empty one is the end of the stream.
    in_flight: VecDeque<(Instant, Bytes)>,
    reader: Option<Waker>,
}

pub(super) type SharedPipe = Arc<Mutex<Pipe>>;

impl Pipe {
    pub(super) fn new(from: Site, to: Site) -> SharedPipe {
        let (max_delay_ms, is_cut, is_closed, in_flight, reader) = Default::default();
        Arc::new(Mutex::new(Self { from, to, max_delay_ms, is_cut, is_closed, in_flight, reader }))
    }

    fn send(&mut self, bytes: Bytes) {
        if !self.is_closed {
            let delay = Duration::from_millis(fastrand::u64(..=self.max_delay_ms));
            self.in_flight.push_back((Instant::now() + delay, bytes));
            self.wake_reader();
        }
    }

    /// What was sent before still arrives.
    pub(super) fn close(&mut self) {
        self.send(Bytes::new());
        self.is_closed = true;
    }

    /// What was sent before is lost.
    pub(super) fn reset(&mut self) {
        self.in_flight.clear();
        self.is_closed = false;
        self.close();
    }

    pub(super) fn set_cut(&mut self, is_cut: bool) {
        if std::mem::replace(&mut self.is_cut, is_cut)
            && !is_cut
            && let Some((arrival, _)) = self.in_flight.front_mut()
        {
            // The sender has backed off, so an old request can arrive after much newer ones.
            let backoff_ms = fastrand::u64(..super::any_of(&[10, 200, 200, 6000]));
            *arrival = Instant::now() + Duration::from_millis(backoff_ms);
            self.wake_reader();
        }
    }

    fn wake_reader(&mut self) {
        self.reader.take().inspect(|reader| reader.wake_by_ref());
    }
}

/// One end of a connection. Writing never waits.
pub(super) struct Socket {
    incoming: SharedPipe,
    outgoing: SharedPipe,
    timer: Pin<Box<Sleep>>,
}

impl Socket {
    pub(super) fn new(incoming: SharedPipe, outgoing: SharedPipe) -> Self {
        Self { incoming, outgoing, timer: Box::pin(sleep(Duration::ZERO)) }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { incoming, timer, .. } = self.get_mut();
        let Pipe { in_flight, is_cut, reader, .. } = &mut *incoming.lock();
        let Some((arrival, bytes)) = in_flight.front_mut().filter(|_| !*is_cut) else {
            *reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if *arrival > Instant::now() {
            timer.as_mut().reset(*arrival);
            ready!(timer.as_mut().poll(cx));
        }
        if !bytes.is_empty() {
            buffer.put_slice(&bytes.split_to(bytes.len().min(buffer.remaining())));
            in_flight.pop_front_if(|(_, rest)| rest.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.outgoing.lock().send(Bytes::copy_from_slice(bytes));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().close();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.lock().close();
    }
}
