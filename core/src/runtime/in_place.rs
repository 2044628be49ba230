//! Neighbouring operators that keep the element's type run as one stage, which moves nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::stage::{fits_registers, pull_by_slot};
use super::{Build, Cx, Event, Guard, Stage, Upstream};
use crate::{BoxError, Error};

/// One operator's work on an element.
pub(crate) trait Apply<T>: Send + Sync + 'static {
    /// Changes the element in the slot, or empties the slot to discard it.
    fn in_place(&self, slot: &mut Option<T>) -> Result<(), BoxError>;

    /// The same for an element that is small enough to stay in registers.
    #[inline(always)]
    fn by_value(&self, element: T, failure: &mut Option<BoxError>) -> Option<T> {
        let mut slot = Some(element);
        if let Err(cause) = self.in_place(&mut slot) {
            *failure = Some(cause);
            return None;
        }
        slot
    }
}

impl<T, F: Fn(&mut Option<T>) -> Result<(), BoxError> + Send + Sync + 'static> Apply<T> for F {
    #[inline(always)]
    fn in_place(&self, slot: &mut Option<T>) -> Result<(), BoxError> {
        self(slot)
    }
}

/// An operator that the stage before it may take over.
pub struct InPlace<T> {
    apply: Arc<dyn Apply<T>>,
    guard: Guard,
}

impl Build<'_> {
    /// Supplies the node's output by adding `apply` to its input.
    pub(crate) fn output_in_place<T: 'static>(&mut self, apply: Arc<impl Apply<T>>) {
        let mut upstream = self.input::<T>();
        if let Some(step) = upstream.fuse(InPlace { apply: apply.clone(), guard: self.guard() }) {
            upstream = Upstream::new(Fused { upstream, first: apply, steps: vec![step] });
        }
        self.forward(upstream);
    }
}

struct Fused<T, A> {
    upstream: Upstream<T>,
    /// The first of `steps`, whose type is known, so that it is inlined.
    first: Arc<A>,
    steps: Vec<InPlace<T>>,
}

const MAX_STEPS: usize = 12;

/// Runs `$body` for each step after the first, with that step's index in `$current`. A call site
/// for each step has one target, which processors predict faster than a loop's.
macro_rules! for_later_steps {
    ($step:ident in $steps:expr, $current:ident, $body:block) => {
        for_later_steps!($step in $steps, $current, $body, 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($step:ident in $steps:expr, $current:ident, $body:block, $($index:literal)*) => {'steps: {
        const { assert!([$($index),*].len() + 1 == MAX_STEPS) };
        $(
            let Some($step) = $steps.get($index) else { break 'steps };
            *$current = $index;
            $body
        )*
    }};
}

impl<T: 'static, A: Apply<T>> Fused<T, A> {
    /// Stops at a step that discards the element or fails, and leaves its index in `current`.
    #[inline(always)]
    fn by_value(
        &self,
        element: T,
        failure: &mut Option<BoxError>,
        current: &mut usize,
    ) -> Option<T> {
        let mut element = self.first.by_value(element, failure)?;
        // A large element comes this way only when there is one step.
        if fits_registers::<T>() {
            for_later_steps!(step in self.steps, current, {
                element = step.apply.by_value(element, failure)?;
            });
        }
        Some(element)
    }

    /// The same for an element in a slot.
    #[inline(always)]
    fn in_place(&self, slot: &mut Option<T>, current: &mut usize) -> Result<(), BoxError> {
        self.first.in_place(slot)?;
        for_later_steps!(step in self.steps, current, {
            if slot.is_none() {
                return Ok(());
            }
            step.apply.in_place(slot)?;
        });
        Ok(())
    }

    #[cold]
    fn supervise(&self, step: usize, error: Error, cx: &Cx) -> Result<(), Error> {
        let guard = &self.steps[step].guard;
        guard.supervise(guard.locate(cx, &cx.stamp, error))
    }
}

impl<T: 'static, A: Apply<T>> Stage for Fused<T, A> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        if !fits_registers::<T>() && self.steps.len() > 1 {
            return pull_by_slot(|slot| self.pull_into(cx, slot));
        }
        loop {
            let element = next_element!(self.upstream, cx);
            let (mut failure, mut current) = (None, 0);
            let apply = AssertUnwindSafe(|| self.by_value(element, &mut failure, &mut current));
            let error = match catch_unwind(apply) {
                Ok(Some(element)) => return Event::Element(element),
                Ok(None) => match failure {
                    Some(cause) => cause.into(),
                    None => continue,
                },
                Err(panic) => Error::from_panic(panic),
            };
            or_fail!(self.supervise(current, error, cx));
        }
    }

    fn pull_into(&mut self, cx: &mut Cx, slot: &mut Option<T>) -> Event<()> {
        loop {
            match self.upstream.pull_into(cx, slot) {
                Event::Element(()) => {}
                event => return event,
            }
            let mut current = 0;
            let error = match catch_unwind(AssertUnwindSafe(|| self.in_place(slot, &mut current))) {
                Ok(Ok(())) if slot.is_some() => return Event::Element(()),
                Ok(Ok(())) => continue,
                Ok(Err(cause)) => cause.into(),
                Err(panic) => Error::from_panic(panic),
            };
            *slot = None;
            or_fail!(self.supervise(current, error, cx));
        }
    }

    fn hands_slot_on(&self) -> bool {
        true
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }

    fn fuse(&mut self, step: InPlace<T>) -> Option<InPlace<T>> {
        if self.steps.len() == MAX_STEPS {
            return Some(step);
        }
        self.steps.push(step);
        None
    }
}
