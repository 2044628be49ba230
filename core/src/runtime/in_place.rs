//! Neighbouring operators that keep the element's type run as one stage, which moves nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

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
    fn apply(&self, element: T, failure: &mut Option<BoxError>, current: &mut usize) -> Option<T> {
        let mut element = self.first.by_value(element, failure)?;
        if size_of::<Option<T>>() <= 2 * size_of::<usize>() {
            for_later_steps!(step in self.steps, current, {
                element = step.apply.by_value(element, failure)?;
            });
        } else if self.steps.len() > 1 {
            let mut slot = Some(element);
            for_later_steps!(step in self.steps, current, {
                step.apply.in_place(&mut slot).map_err(|cause| *failure = Some(cause)).ok()?;
                slot.as_ref()?;
            });
            return slot;
        }
        Some(element)
    }
}

impl<T: 'static, A: Apply<T>> Stage for Fused<T, A> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        loop {
            let element = next_element!(self.upstream, cx);
            let (mut failure, mut current) = (None, 0);
            let apply = AssertUnwindSafe(|| self.apply(element, &mut failure, &mut current));
            let error = match catch_unwind(apply) {
                Ok(Some(element)) => return Event::Element(element),
                Ok(None) => match failure {
                    Some(cause) => cause.into(),
                    None => continue,
                },
                Err(panic) => Error::from_panic(panic),
            };
            let guard = &self.steps[current].guard;
            or_fail!(guard.supervise(guard.locate(cx, &cx.stamp, error)));
        }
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
