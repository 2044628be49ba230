//! The stage behind every topic source: it takes turns among lanes and decodes their records.

use std::task::Poll;

use futures::FutureExt;
use millstream_core::host::{
    Barrier, BarrierInjector, Build, Cx, Event, Guard, NO_TIME, Stage, Stamp,
};
use millstream_core::{Error, or_fail};
use millstream_protocol::batch::RecordRef;

use super::lane::{Lane, Progress};
use super::time::Times;
use crate::codec::{CodecError, CodecWait, Setback, record_failure};

/// What an [`Assignment`] wants of its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Read the lanes.
    Reading,
    /// Emit barriers only. The assignment has arranged to be polled again.
    Paused,
    /// Complete.
    Finished,
}

/// Decides which partitions a source reads, and what becomes of its positions.
pub trait Assignment: Send + 'static {
    /// Adds, removes and bounds lanes. It is called between batches and before every wait.
    fn poll(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<Status, Error>;

    /// Whether elements must wait their turn with those of other sources. It then has one lane.
    fn takes_turns(&self) -> bool {
        false
    }

    /// Whether the element with this stamp may go now, and if so, up to what event time those
    /// after it may follow unasked. Otherwise it arranges to be asked again.
    fn admit(&mut self, stamp: &Stamp, cx: &mut Cx) -> Option<i64> {
        let _ = (stamp, cx);
        Some(i64::MAX)
    }

    /// Notes where the lanes stand as `barrier` leaves the source.
    fn at_barrier(&mut self, barrier: Barrier, lanes: &[Lane]) {
        let _ = (barrier, lanes);
    }

    /// Deals with a record that does not decode. `Ok` skips it.
    fn undecodable(&mut self, record: &RecordRef<'_>, error: Error) -> Result<(), Error> {
        let _ = record;
        Err(error)
    }

    /// Notes where the lanes stand as the source stops, for whatever reason.
    fn close(&mut self, lanes: &[Lane]) {
        let _ = lanes;
    }
}

/// Turns records into elements.
pub trait Decode: Send + 'static {
    /// The element.
    type Out: Send;

    /// Called before a run of records from `lanes[current]`.
    fn begin(&mut self, lanes: &[Lane], current: usize) {
        let _ = (lanes, current);
    }

    /// Decodes a record, or skips it with `None`. It sets the time and watermark in `stamp`, and
    /// advances the lane's `times`.
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<Self::Out>, CodecError>;
}

/// A source of the records in the lanes that an [`Assignment`] gives it.
pub struct Reader<D: Decode> {
    decoder: D,
    assignment: Box<dyn Assignment>,
    lanes: Vec<Lane>,
    /// The lane read last, and whether its run of records goes on.
    current: usize,
    in_run: bool,
    barriers: BarrierInjector,
    emitted_watermark: i64,
    codec_wait: Option<CodecWait>,
    /// Elements up to this event time may go without asking the assignment.
    admitted: i64,
    held: Option<Held<D::Out>>,
    guard: Guard,
}

/// An element that waits its turn. Its lane stands as if it had not been read.
struct Held<T> {
    element: T,
    stamp: Stamp,
    /// The lane's first watermark, and its leap, once it has gone.
    after: (i64, Option<i64>),
}

impl<D: Decode> Reader<D> {
    /// A reader with no lanes yet, for the node being built.
    pub fn new(decoder: D, assignment: Box<dyn Assignment>, build: &Build<'_>) -> Self {
        Self {
            decoder,
            assignment,
            lanes: Vec::new(),
            current: 0,
            in_run: false,
            barriers: build.barrier_injector(),
            emitted_watermark: NO_TIME,
            codec_wait: None,
            admitted: i64::MAX,
            held: None,
            guard: build.guard(),
        }
    }

    /// Takes one step in the current lane, which may or may not give an element.
    #[inline]
    fn read_record(&mut self, cx: &mut Cx) -> Result<Option<D::Out>, Error> {
        let lane = &mut self.lanes[self.current];
        let next = lane.next_record().map_err(|error| self.guard.blame(error))?;
        let (record, Progress { position, times, input, .. }) = match next {
            Some(next) => next,
            None => {
                self.in_run = false;
                lane.settle();
                return Ok(None);
            }
        };
        let mut stamp = Stamp { input: *input, offset: record.offset.0, ..Stamp::NONE };
        cx.stamp = stamp;
        let before = (times.watermarks[0], times.leap);
        let decode = || self.decoder.decode(&record, times, &mut stamp);
        let element = match self.guard.call(cx, decode) {
            Ok(Ok(Some(element))) if stamp.time > self.admitted => {
                let after = (times.watermarks[0], times.leap);
                (times.watermarks[0], times.leap) = before;
                self.held = Some(Held { element, stamp, after });
                return Ok(None);
            }
            Ok(Ok(element)) => element,
            Err(panic) => self.guard.supervise(panic).map(|()| None)?,
            Ok(Err(CodecError(Setback::Failed(cause)))) => {
                let origin = cx.run().origin(&cx.stamp).expect("a lane has an input id");
                let error = record_failure(cause).with_origin(origin);
                let unhandled = self.assignment.undecodable(&record, error);
                unhandled.or_else(|error| self.guard.supervise(self.guard.blame(error)))?;
                None
            }
            Ok(Err(CodecError(Setback::Wait(wait)))) => {
                (self.codec_wait, self.in_run) = (Some(wait), false);
                lane.rewind();
                return Ok(None);
            }
        };
        *position = record.offset + 1;
        cx.stamp = stamp;
        Ok(element)
    }

    /// The held element, if its turn has come.
    #[inline(never)]
    fn release(&mut self, cx: &mut Cx) -> Option<D::Out> {
        self.admitted = self.assignment.admit(&self.held.as_ref()?.stamp, cx)?;
        let Held { element, stamp, after: (watermark, leap) } = self.held.take()?;
        let lane = &mut self.lanes[self.current];
        let times = lane.times_mut();
        (times.watermarks[0], times.leap) = (watermark.max(times.watermarks[0]), leap);
        lane.pass(stamp.offset);
        cx.stamp = stamp;
        Some(element)
    }

    /// Finds the next lane with records, going round so that none starves.
    fn begin_run(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        self.admitted = if self.assignment.takes_turns() { NO_TIME } else { i64::MAX };
        if self.held.is_some() {
            self.in_run = true;
            return Ok(true);
        }
        if let Some(wait) = &mut self.codec_wait {
            let Poll::Ready(ready) = wait.poll_unpin(&mut cx.task()) else { return Ok(false) };
            self.codec_wait = None;
            ready?;
        }
        for step in 1..=self.lanes.len() {
            let index = (self.current + step) % self.lanes.len();
            if self.lanes[index].poll_readable(cx)?.is_ready() {
                (self.current, self.in_run) = (index, true);
                self.decoder.begin(&self.lanes, index);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn advanced_watermark(&mut self) -> Option<i64> {
        let watermarks = self.lanes.iter().flat_map(|lane| &lane.progress().times.watermarks);
        let lowest = watermarks.copied().min().filter(|&lowest| lowest > self.emitted_watermark)?;
        self.emitted_watermark = lowest;
        Some(lowest)
    }

    /// Whatever is due between runs of records, or `None` once a run has begun.
    #[inline(never)]
    fn between_runs(&mut self, cx: &mut Cx) -> Result<Option<Event<D::Out>>, Error> {
        self.in_run = false;
        let status = self.assignment.poll(&mut self.lanes, cx)?;
        if let Some(watermark) = self.advanced_watermark() {
            return Ok(Some(Event::Watermark(watermark)));
        }
        if let Some(barrier) = self.barriers.next(cx) {
            self.assignment.at_barrier(barrier, &self.lanes);
            return Ok(Some(Event::Barrier(barrier)));
        }
        let status = match status {
            Status::Reading if self.barriers.is_stopping(cx) => Status::Paused,
            Status::Reading if self.begin_run(cx)? => return Ok(None),
            // Looking for records can move a lane past markers, up to its end.
            Status::Reading => self.assignment.poll(&mut self.lanes, cx)?,
            status => status,
        };
        Ok(Some(if status == Status::Finished { Event::Done } else { Event::Pending }))
    }
}

impl<D: Decode> Drop for Reader<D> {
    fn drop(&mut self) {
        self.assignment.close(&self.lanes);
    }
}

impl<D: Decode> Stage for Reader<D> {
    type Out = D::Out;

    fn pull(&mut self, cx: &mut Cx) -> Event<D::Out> {
        while cx.spend() {
            if !cx.take_nudge() && self.in_run && !self.barriers.is_due(cx) {
                if self.held.is_some() {
                    return self.release(cx).map_or(Event::Pending, Event::Element);
                }
                if let Some(element) = or_fail!(self.read_record(cx)) {
                    return Event::Element(element);
                }
            } else {
                let due = self.between_runs(cx).map_err(|error| self.guard.blame(error));
                if let Some(event) = or_fail!(due) {
                    return event;
                }
            }
        }
        Event::Pending
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        // The assignment may pause or remove the lane being read.
        self.in_run = false;
        self.assignment.poll(&mut self.lanes, cx).map(drop).map_err(|error| self.guard.blame(error))
    }
}
