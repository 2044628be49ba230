//! Neighbouring operators that keep the element's type run as one stage, which moves nothing.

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

impl<T: 'static> Stage for Fused<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        'elements: loop {
            let mut slot = Some(next_element!(self.upstream, cx));
            for InPlace { apply, guard } in &self.steps {
                if let Err(error) = guard.try_call(cx, || apply(&mut slot)) {
                    or_fail!(guard.supervise(error));
                    continue 'elements;
                }
                if slot.is_none() {
                    continue 'elements;
                }
            }
            if let Some(element) = slot {
                return Event::Element(element);
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }

    fn fuse(&mut self, step: InPlace<T>) -> Option<InPlace<T>> {
        self.steps.push(step);
        None
    }
}
