//! The stage behind every topic sink: it encodes elements into a batcher.

use std::task::Poll;

use futures::FutureExt;
use millstream_core::host::{Barrier, Cx, Event, Guard, Stage, Stamp, Upstream};
use millstream_core::{Error, or_fail};

use super::batcher::{Batcher, Outlet};
use crate::codec::{CodecError, CodecWait, Setback, record_failure};

/// Turns elements into records.
pub trait Encode: Send + 'static {
    /// The element.
    type In;
    /// What an element becomes before it is encoded, which may take several tries.
    type Prepared: Send;

    /// Converts an element.
    fn prepare(&mut self, element: Self::In) -> Self::Prepared;

    /// Pushes an element's record.
    fn encode(
        &mut self,
        element: &Self::Prepared,
        stamp: &Stamp,
        batcher: &mut Batcher,
    ) -> Result<(), CodecError>;

    /// Pushes whatever belongs before a barrier, given the watermark so far.
    fn before_barrier(&mut self, watermark: i64, batcher: &mut Batcher) -> Result<(), Error> {
        let _ = (watermark, batcher);
        Ok(())
    }
}

/// A sink that writes to one topic through an [`Outlet`].
pub struct Writer<E: Encode> {
    upstream: Upstream<E::In>,
    encoder: E,
    batcher: Batcher,
    watermark: i64,
    waiting: Option<Waiting<E::Prepared>>,
    guard: Guard,
}

enum Waiting<P> {
    Codec(CodecWait, P, Stamp),
    /// For the outlet, before forwarding this barrier or else completing.
    Flush(Option<Barrier>),
}

impl<E: Encode<In: 'static>> Writer<E> {
    /// A writer of `upstream`'s elements.
    pub fn new(
        upstream: Upstream<E::In>,
        encoder: E,
        outlet: Box<dyn Outlet>,
        guard: Guard,
    ) -> Self {
        let (batcher, watermark) = (Batcher::new(outlet), millstream_core::host::NO_TIME);
        Self { upstream, encoder, batcher, watermark, waiting: None, guard }
    }

    #[inline]
    fn write(&mut self, element: E::Prepared, cx: &Cx) -> Result<(), Error> {
        let encode = || self.encoder.encode(&element, &cx.stamp, &mut self.batcher);
        match self.guard.call(cx, encode) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(CodecError(Setback::Wait(wait)))) => {
                self.waiting = Some(Waiting::Codec(wait, element, cx.stamp));
                Ok(())
            }
            Ok(Err(CodecError(Setback::Failed(cause)))) => {
                self.guard.supervise(self.guard.locate(cx, &cx.stamp, record_failure(cause)))
            }
            Err(panic) => self.guard.supervise(panic),
        }
    }

    /// Carries on with what it was waiting for. `None` means that elements can flow again.
    #[inline(never)]
    fn resume(
        &mut self,
        waiting: Waiting<E::Prepared>,
        cx: &mut Cx,
    ) -> Result<Option<Event<()>>, Error> {
        match waiting {
            Waiting::Flush(barrier) => {
                if self.batcher.poll_flush(barrier, &mut cx.task())?.is_ready() {
                    return Ok(Some(barrier.map_or(Event::Done, Event::Barrier)));
                }
                self.waiting = Some(waiting);
            }
            Waiting::Codec(mut wait, element, stamp) => {
                // A codec may ask again and again for a wait that is already over.
                if cx.spend()
                    && let Poll::Ready(ready) = wait.poll_unpin(&mut cx.task())
                {
                    ready?;
                    cx.stamp = stamp;
                    return self.write(element, cx).map(|()| None);
                }
                self.waiting = Some(Waiting::Codec(wait, element, stamp));
            }
        }
        Ok(Some(Event::Pending))
    }
}

impl<E: Encode<In: 'static>> Stage for Writer<E> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            if self.waiting.is_some() {
                let waiting = self.waiting.take().expect("checked above");
                match or_fail!(self.resume(waiting, cx).map_err(|error| self.guard.blame(error))) {
                    Some(event) => return event,
                    None => continue,
                }
            }
            let Poll::Ready(ready) = self.batcher.poll_ready(&mut cx.task()) else {
                return Event::Pending;
            };
            or_fail!(ready.map_err(|error| self.guard.blame(error)));
            match self.upstream.pull(cx) {
                Event::Element(element) => {
                    or_fail!(match self.guard.call(cx, || self.encoder.prepare(element)) {
                        Ok(prepared) => self.write(prepared, cx),
                        Err(panic) => self.guard.supervise(panic),
                    });
                }
                Event::Watermark(watermark) => self.watermark = watermark,
                Event::Barrier(barrier) => {
                    let pushed = self.encoder.before_barrier(self.watermark, &mut self.batcher);
                    or_fail!(pushed.map_err(|error| self.guard.blame(error)));
                    self.waiting = Some(Waiting::Flush(Some(barrier)));
                }
                Event::Done => {
                    self.upstream.cancel();
                    self.waiting = Some(Waiting::Flush(None));
                }
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => return Event::Pending,
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.batcher.progress(&mut cx.task()).map_err(|error| self.guard.blame(error))?;
        self.upstream.progress(cx)
    }
}
