//! The contract between neighbouring stages.

use std::marker::PhantomData;

use super::in_place::InPlace;
use super::{Barrier, Cx, Stamp};
use crate::Error;

/// The answer to one pull. It is flat because nested enums copy large elements.
#[derive(Debug)]
pub enum Event<T> {
    /// The next element. Its stamp is in the context.
    Element(T),
    /// No later element is expected to have an event time below this.
    Watermark(i64),
    /// Every earlier element has been emitted, discarded or stored, and no later one has.
    Barrier(Barrier),
    /// Nothing more will come.
    Done,
    /// Nothing more will come, and elements held upstream are lost.
    Failed(Error),
    /// Nothing for now. The stage has arranged for the island to be polled again.
    Pending,
}

impl<T> Event<T> {
    /// `Done` or `Failed`.
    pub(crate) fn ended(end: Result<(), Error>) -> Self {
        end.map_or_else(Event::Failed, |()| Event::Done)
    }

    /// The element, or else the same event for a stage that emits `U`.
    #[inline(always)]
    pub(crate) fn into_element<U>(self) -> Result<T, Event<U>> {
        Err(match self {
            Event::Element(element) => return Ok(element),
            Event::Watermark(time) => Event::Watermark(time),
            Event::Barrier(barrier) => Event::Barrier(barrier),
            Event::Done => Event::Done,
            Event::Failed(error) => Event::Failed(error),
            Event::Pending => Event::Pending,
        })
    }
}

/// Whether an element is cheaper to return than to leave in a slot. See [`Stage::pull_into`].
pub(crate) const fn fits_registers<T>() -> bool {
    size_of::<Option<T>>() <= 2 * size_of::<usize>()
}

/// Pulls through a slot, for a stage whose `pull_into` saves more than the one move this costs.
#[inline(always)]
pub(crate) fn pull_by_slot<T>(pull_into: impl FnOnce(&mut Option<T>) -> Event<()>) -> Event<T> {
    let mut slot = None;
    match pull_into(&mut slot).into_element() {
        Ok(()) => Event::Element(slot.expect("an element was announced")),
        Err(event) => event,
    }
}

/// An event that a stage keeps for later.
#[derive(Clone)]
pub(crate) enum Item<T> {
    Element(T, Stamp),
    Watermark(i64),
    Barrier(Barrier),
}

impl<T> Item<T> {
    #[inline(always)]
    pub(crate) fn emit(self, cx: &mut Cx) -> Event<T> {
        match self {
            Item::Element(element, stamp) => {
                cx.stamp = stamp;
                Event::Element(element)
            }
            Item::Watermark(time) => Event::Watermark(time),
            Item::Barrier(barrier) => Event::Barrier(barrier),
        }
    }
}

/// Pulls an element from an [`Upstream`], or returns from the caller with whatever came instead.
#[doc(hidden)]
#[macro_export]
macro_rules! next_element {
    ($upstream:expr, $cx:expr) => {
        match $upstream.pull($cx) {
            $crate::host::Event::Element(element) => element,
            $crate::host::Event::Watermark(time) => return $crate::host::Event::Watermark(time),
            $crate::host::Event::Barrier(barrier) => return $crate::host::Event::Barrier(barrier),
            $crate::host::Event::Done => return $crate::host::Event::Done,
            $crate::host::Event::Failed(error) => return $crate::host::Event::Failed(error),
            $crate::host::Event::Pending => return $crate::host::Event::Pending,
        }
    };
}

/// `?` for [`Stage::pull`]: returns from the caller with `Event::Failed`.
#[doc(hidden)]
#[macro_export]
macro_rules! or_fail {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return $crate::host::Event::Failed(error),
        }
    };
}

/// One running operator. It owns the stages before it, so dropping it cancels them.
///
/// After it has reported `Done` or a failure, from either method, neither is called again.
pub trait Stage: Send + 'static {
    /// What it emits.
    type Out;

    /// Asks for the next event. This is the only demand there is.
    ///
    /// A stage that can emit without end and without pulling must [`Cx::spend`] on each element.
    fn pull(&mut self, cx: &mut Cx) -> Event<Self::Out>;

    /// Advances calls, timers and buffers without emitting, then does the same upstream.
    ///
    /// The island calls it before every wait, so `pull` never has to. An error is a failure
    /// that travels down without demand.
    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error>;

    /// Like `pull`, but leaves the element in `slot`, which is empty until then.
    ///
    /// A stage that keeps the element's type can hand the slot on, so that a large element is
    /// written once and not copied at every return.
    fn pull_into(&mut self, cx: &mut Cx, slot: &mut Option<Self::Out>) -> Event<()> {
        *slot = Some(match self.pull(cx).into_element() {
            Ok(element) => element,
            Err(event) => return event,
        });
        Event::Element(())
    }

    /// Whether `pull_into` does so. If not, it costs one move more than `pull`.
    fn hands_slot_on(&self) -> bool {
        false
    }

    /// A shortcut for up to `max` pulls whose stamps are not needed: appends the elements that are
    /// at hand. Returns `false` if the stage has no such shortcut.
    fn pull_many(
        &mut self,
        _: &mut Cx,
        _: &mut Vec<Self::Out>,
        _max: usize,
    ) -> Result<bool, Error> {
        Ok(false)
    }

    /// Takes over the work of the next operator, or gives it back.
    fn fuse(&mut self, step: InPlace<Self::Out>) -> Option<InPlace<Self::Out>> {
        Some(step)
    }
}

/// The stages before this one.
pub struct Upstream<T>(Box<dyn Stage<Out = T>>);

impl<T: 'static> Upstream<T> {
    /// Erases a stage's type.
    pub fn new(stage: impl Stage<Out = T>) -> Self {
        Self(Box::new(stage))
    }

    /// An input that has completed.
    pub fn finished() -> Self {
        Self::new(Finished(PhantomData))
    }

    /// See [`Stage::pull`].
    #[inline(always)]
    pub fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        self.0.pull(cx)
    }

    /// See [`Stage::progress`].
    pub fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.0.progress(cx)
    }

    #[inline(always)]
    pub(crate) fn pull_into(&mut self, cx: &mut Cx, slot: &mut Option<T>) -> Event<()> {
        self.0.pull_into(cx, slot)
    }

    /// Whether `pull_into` is faster than `pull`.
    #[inline(always)]
    pub(crate) fn prefers_slot(&self) -> bool {
        !fits_registers::<T>() && self.0.hands_slot_on()
    }

    pub(crate) fn pull_many(
        &mut self,
        cx: &mut Cx,
        into: &mut Vec<T>,
        max: usize,
    ) -> Result<bool, Error> {
        self.0.pull_many(cx, into, max)
    }

    pub(super) fn fuse(&mut self, step: InPlace<T>) -> Option<InPlace<T>> {
        self.0.fuse(step)
    }

    /// Drops the stages and answers `Done` from now on.
    ///
    /// A stage that outlives its input calls this as soon as the input ends or is not needed.
    pub fn cancel(&mut self) {
        *self = Self::finished();
    }
}

struct Finished<T>(PhantomData<fn() -> T>);

impl<T: 'static> Stage for Finished<T> {
    type Out = T;

    fn pull(&mut self, _: &mut Cx) -> Event<T> {
        Event::Done
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}
