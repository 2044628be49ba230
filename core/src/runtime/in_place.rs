//! Neighbouring operators that keep the element's type run as one stage, which moves nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Build, Cx, Event, Guard, Stage, Upstream};
use crate::{BoxError, Error};

/// Changes the element in the slot, or empties the slot to discard it.
type Apply<T> = Box<dyn Fn(&mut Option<T>) -> Result<(), BoxError> + Send>;

/// One operator's work on an element.
pub struct InPlace<T> {
    apply: Apply<T>,
    guard: Guard,
}

impl Build<'_> {
    /// Supplies the node's output by adding `apply` to its input.
    pub(crate) fn output_in_place<T: 'static>(&mut self, apply: Apply<T>) {
        let mut upstream = self.input::<T>();
        if let Some(step) = upstream.fuse(InPlace { apply, guard: self.guard() }) {
            upstream = Upstream::new(Fused { upstream, steps: vec![step] });
        }
        self.forward(upstream);
    }
}

struct Fused<T> {
    upstream: Upstream<T>,
    steps: Vec<InPlace<T>>,
}

const MAX_STEPS: usize = 12;

impl<T> Fused<T> {
    /// Stops at a step that empties the slot or fails, and leaves that step's index in `current`.
    #[inline(always)]
    fn apply(&self, slot: &mut Option<T>, current: &mut usize) -> Result<(), BoxError> {
        // A call site for each step has one target, which processors predict faster than a loop's.
        macro_rules! unrolled {
            ($($index:literal)*) => {$(
                let Some(step) = self.steps.get($index) else { return Ok(()) };
                *current = $index;
                (step.apply)(slot)?;
                if slot.is_none() {
                    return Ok(());
                }
            )*
                const { assert!([$($index),*].len() == MAX_STEPS) };
            };
        }
        unrolled!(0 1 2 3 4 5 6 7 8 9 10 11);
        Ok(())
    }
}

impl<T: 'static> Stage for Fused<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        loop {
            let (mut slot, mut current) = (Some(next_element!(self.upstream, cx)), 0);
            let error = match catch_unwind(AssertUnwindSafe(|| self.apply(&mut slot, &mut current)))
            {
                Ok(Ok(())) => match slot {
                    Some(element) => return Event::Element(element),
                    None => continue,
                },
                Ok(Err(cause)) => cause.into(),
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
