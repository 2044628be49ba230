//! Keeps watermarks behind the elements that a stage still holds.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Stamp;

/// Shared by the holds taken between two watermarks.
type Epoch = Arc<()>;

fn is_held(epoch: &Epoch) -> bool {
    Arc::strong_count(epoch) > 1
}

/// A custom stage's claim on an element that it has not emitted yet. It remembers the element's
/// origin and event time, and later barriers and watermarks wait for it.
///
/// Hand it to [`Emitter::emit_held`](crate::Emitter::emit_held), or drop it with the element.
#[derive(Debug)]
#[must_use = "dropping a `Hold` declares its element discarded"]
pub struct Hold {
    pub(crate) stamp: Stamp,
    _epoch: Epoch,
}

/// The holds of one stage, and the watermarks that wait for them.
#[derive(Default)]
pub(crate) struct Holds {
    current: Epoch,
    /// Earlier epochs, each with the watermark that ended it.
    closed: VecDeque<(Epoch, i64)>,
    due: Option<i64>,
}

impl Holds {
    pub(crate) fn hold(&self, stamp: Stamp) -> Hold {
        Hold { stamp, _epoch: self.current.clone() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !is_held(&self.current) && !self.closed.iter().any(|(epoch, _)| is_held(epoch))
    }

    pub(crate) fn add_watermark(&mut self, time: i64) {
        if is_held(&self.current) {
            if self.closed.len() == self.closed.capacity() {
                self.forget_released_epochs();
            }
            self.closed.push_back((std::mem::take(&mut self.current), time));
        } else {
            self.delay_behind_last_epoch(time);
        }
    }

    /// The latest watermark that has nothing held ahead of it, once.
    #[inline]
    pub(crate) fn due_watermark(&mut self) -> Option<i64> {
        while let Some((_, time)) = self.closed.pop_front_if(|(epoch, _)| !is_held(epoch)) {
            self.due = Some(time);
        }
        self.due.take()
    }

    fn delay_behind_last_epoch(&mut self, time: i64) {
        match self.closed.back_mut() {
            Some((_, last)) => *last = time,
            None => self.due = Some(time),
        }
    }

    /// Without this, one long hold would let the list grow with every watermark.
    fn forget_released_epochs(&mut self) {
        for (epoch, time) in std::mem::take(&mut self.closed) {
            if is_held(&epoch) {
                self.closed.push_back((epoch, time));
            } else {
                self.delay_behind_last_epoch(time);
            }
        }
    }
}
