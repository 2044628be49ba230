//! State that several chains of one island share, such as a broadcast's input.

use std::any::Any;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, swap};

use super::Cx;

/// A stage with several outputs. Each output is a stage of its own that holds a [`JunctionId`].
pub(crate) trait Junction: Any + Send {
    /// Like `Stage::progress`, but called once by the island, however many outputs there are.
    /// Returns `false` once no output is left, and is then dropped.
    fn progress(&mut self, cx: &mut Cx) -> bool;
}

pub(crate) struct JunctionId<J>(usize, PhantomData<fn() -> J>);

impl<J> Clone for JunctionId<J> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<J> Copy for JunctionId<J> {}

/// An island's junctions. A slot is empty while its junction is in use, or when it is free.
#[derive(Default)]
pub(super) struct Junctions {
    slots: Vec<Option<Box<dyn Junction>>>,
    free: Vec<usize>,
}

impl Junctions {
    pub(super) fn insert<J: Junction>(&mut self, junction: J) -> JunctionId<J> {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(Box::new(junction));
        JunctionId(index, PhantomData)
    }
}

/// Gives a junction back when dropped, so that the borrower's result need not be moved meanwhile.
struct Loan<'a> {
    /// It is `None` by the time the loan ends, and having nothing to drop lets `drop` be inlined.
    junction: ManuallyDrop<Option<Box<dyn Junction>>>,
    slot: usize,
    cx: &'a mut Cx,
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        swap(&mut self.cx.parts.junctions.slots[self.slot], &mut self.junction);
    }
}

impl Cx {
    /// Lends a junction out, so that it can pull its input with this same context.
    #[inline]
    pub(crate) fn with_junction<J: Junction, R>(
        &mut self,
        id: JunctionId<J>,
        action: impl FnOnce(&mut J, &mut Cx) -> R,
    ) -> R {
        let junction = ManuallyDrop::new(self.parts.junctions.slots[id.0].take());
        let mut loan = Loan { junction, slot: id.0, cx: self };
        let junction: &mut dyn Any = loan.junction.as_deref_mut().expect("graphs have no cycles");
        action(junction.downcast_mut().expect("ids are typed"), loan.cx)
    }

    pub(super) fn progress_junctions(&mut self) {
        for index in 0..self.parts.junctions.slots.len() {
            let Some(mut junction) = self.parts.junctions.slots[index].take() else { continue };
            if junction.progress(self) {
                self.parts.junctions.slots[index] = Some(junction);
            } else {
                self.parts.junctions.free.push(index);
            }
        }
    }
}
