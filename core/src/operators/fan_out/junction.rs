//! The junction behind every fan-out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::task::AtomicWaker;

use crate::Error;
use crate::runtime::{
    Barrier, Build, Cx, Event, Guard, Junction, JunctionId, Stage, Stamp, Upstream, pull_by_slot,
};

/// Decides which outputs get an element.
pub(super) trait Route<T>: Send + 'static {
    /// Leaves what is bound for other outputs in their lanes. What stays in `slot` is for `puller`.
    fn route(
        &mut self,
        slot: &mut Option<T>,
        puller: usize,
        lanes: &mut [Lane<T>],
        guard: &Guard,
        cx: &mut Cx,
    ) -> Result<(), Error>;

    /// Whether `puller` should let the other outputs ask first.
    fn gives_way(&mut self, _puller: usize) -> bool {
        false
    }
}

/// What one output has yet to take.
pub(super) struct Lane<T> {
    /// It comes before the rest, and never holds the other outputs up.
    watermark: Option<i64>,
    /// There is never both an element and a barrier. Kept apart, an element leaves in one move.
    element: Option<T>,
    stamp: Stamp,
    barrier: Option<Barrier>,
    cancelled: Arc<AtomicBool>,
}

impl<T> Lane<T> {
    fn new() -> Self {
        let cancelled = Arc::default();
        Self { watermark: None, element: None, stamp: Stamp::NONE, barrier: None, cancelled }
    }

    fn holds_others_up(&self) -> bool {
        (self.element.is_some() || self.barrier.is_some()) && self.is_open()
    }

    fn is_open(&self) -> bool {
        !self.cancelled.load(Ordering::Relaxed)
    }

    /// Leaves an element with the stamp in `cx`, unless the output has cancelled.
    #[inline]
    pub(super) fn leave(&mut self, cx: &mut Cx, element: impl FnOnce() -> T) {
        if self.is_open() {
            self.element = Some(element());
            self.stamp = cx.stamp;
            cx.pull_again();
        }
    }
}

pub(super) struct FanOut<T, R> {
    upstream: Upstream<T>,
    route: R,
    lanes: Vec<Lane<T>>,
    /// Whether one output's cancellation ends them all.
    eager: bool,
    end: Option<Result<(), Error>>,
    guard: Guard,
}

impl<T: Send + 'static, R: Route<T>> FanOut<T, R> {
    /// Gives the stages of the node's outputs.
    pub(super) fn build(
        build: &mut Build<'_>,
        upstream: Upstream<T>,
        route: R,
        outputs: usize,
        eager: bool,
    ) -> Vec<Output<T, R>> {
        let lanes: Vec<_> = (0..outputs).map(|_| Lane::new()).collect();
        let flags: Vec<_> = lanes.iter().map(|lane| lane.cancelled.clone()).collect();
        // Going on without a branch would commit elements that it never saw.
        let eager = eager || build.carries_barriers();
        let guard = build.guard();
        let junction = build.junction(Self { upstream, route, lanes, eager, end: None, guard });
        let island = build.island_waker();
        let output =
            |(lane, cancelled)| Output { junction, lane, cancelled, island: island.clone() };
        flags.into_iter().enumerate().map(output).collect()
    }

    #[inline(always)]
    fn pull_into(&mut self, lane: usize, cx: &mut Cx, slot: &mut Option<T>) -> Event<()> {
        loop {
            let own = &mut self.lanes[lane];
            if let Some(time) = own.watermark.take() {
                return Event::Watermark(time);
            }
            // Another output may be waiting for this lane to clear.
            if own.element.is_some() {
                cx.pull_again();
                cx.stamp = own.stamp;
                *slot = Some(own.element.take().expect("it is there"));
                return Event::Element(());
            }
            if let Some(barrier) = own.barrier.take() {
                cx.pull_again();
                return Event::Barrier(barrier);
            }
            self.end_if_cancelled(cx);
            if let Some(end) = &self.end {
                return Event::ended(end.clone());
            }
            if self.lanes.iter().any(Lane::holds_others_up) {
                return Event::Pending;
            }
            if self.route.gives_way(lane) {
                cx.pull_again();
                return Event::Pending;
            }
            match self.upstream.pull_into(cx, slot) {
                Event::Element(()) => {
                    match self.route.route(slot, lane, &mut self.lanes, &self.guard, cx) {
                        Ok(()) if slot.is_some() => return Event::Element(()),
                        Ok(()) => continue,
                        Err(error) => {
                            *slot = None;
                            self.end = self.guard.supervise(error).err().map(Err);
                        }
                    }
                }
                Event::Watermark(time) => {
                    self.lanes.iter_mut().for_each(|lane| lane.watermark = Some(time));
                }
                Event::Barrier(id) => {
                    self.lanes.iter_mut().for_each(|lane| lane.barrier = Some(id));
                }
                Event::Done => self.finish(Ok(()), cx),
                Event::Failed(error) => self.finish(Err(error), cx),
                Event::Pending => return Event::Pending,
            }
            cx.pull_again();
        }
    }

    #[inline]
    fn end_if_cancelled(&mut self, cx: &mut Cx) {
        if self.eager && self.end.is_none() && !self.lanes.iter().all(Lane::is_open) {
            self.finish(Ok(()), cx);
        }
    }

    fn finish(&mut self, end: Result<(), Error>, cx: &mut Cx) {
        self.upstream.cancel();
        self.end = Some(end);
        cx.pull_again();
    }
}

impl<T: Send + 'static, R: Route<T>> Junction for FanOut<T, R> {
    fn progress(&mut self, cx: &mut Cx) -> bool {
        if !self.lanes.iter().any(Lane::is_open) {
            return false;
        }
        self.end_if_cancelled(cx);
        if self.end.is_none()
            && let Err(error) = self.upstream.progress(cx)
        {
            self.finish(Err(error), cx);
        }
        true
    }
}

pub(super) struct Output<T, R> {
    junction: JunctionId<FanOut<T, R>>,
    lane: usize,
    cancelled: Arc<AtomicBool>,
    island: Arc<AtomicWaker>,
}

impl<T: Send + 'static, R: Route<T>> Stage for Output<T, R> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        pull_by_slot(|slot| self.pull_into(cx, slot))
    }

    #[inline(always)]
    fn pull_into(&mut self, cx: &mut Cx, slot: &mut Option<T>) -> Event<()> {
        cx.with_junction(self.junction, |fan_out, cx| fan_out.pull_into(self.lane, cx, slot))
    }

    fn hands_slot_on(&self) -> bool {
        true
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        cx.with_junction(self.junction, |fan_out, _| fan_out.end.clone().unwrap_or(Ok(())))
    }
}

impl<T, R> Drop for Output<T, R> {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        // The other outputs may be waiting for this one.
        self.island.wake();
    }
}
