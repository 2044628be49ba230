//! Sliding windows. As a window's end moves along, its contents change only where an element
//! enters or leaves, so a key has a pane for each such end, and each holds until the next.

use std::sync::Arc;

use super::Span;
use super::panes::{Arrange, Pane, Panes};
use crate::format::state::{maybe, unmaybe};
use crate::operators::fold::Fold;

pub(super) struct Slides<F> {
    pub(super) size: i64,
    pub(super) grace: i64,
    pub(super) fold: Arc<F>,
}

impl<F> Slides<F> {
    /// Makes sure that a pane ends at `end`, and gives its place.
    fn split_at<A: Clone>(&self, panes: &mut Panes<A>, end: i64, is_hidden: bool) -> usize {
        let place = panes.list.partition_point(|pane| pane.end < end);
        match panes.list.get_mut(place).filter(|pane| pane.end == end) {
            Some(pane) if pane.is_hidden && !is_hidden => {
                (pane.is_hidden, pane.is_changed) = (false, true);
            }
            Some(_) => {}
            None => {
                let before = place.checked_sub(1).and_then(|before| panes.list[before].sum.clone());
                let span = Span { start: end.saturating_sub(self.size), end };
                panes.list.insert(place, Pane { is_hidden, ..Pane::new(span, before) });
            }
        }
        place
    }
}

impl<V, F: Fold<V>> Arrange<V> for Slides<F> {
    type Sum = F::Sum;
    const KEEPS_LAST_CLOSED: bool = true;

    fn wait(&self) -> i64 {
        self.grace
    }

    fn add(&self, panes: &mut Panes<F::Sum>, time: i64, value: &V, open_from: i64) -> bool {
        let leaves_at = time.saturating_add(self.size).saturating_add(1);
        let is_late = time < open_from;
        if leaves_at <= open_from {
            return is_late;
        }
        self.split_at(panes, leaves_at, false);
        // A late element gets no window of its own, but those split off later must have it.
        let first = self.split_at(panes, time.max(open_from), is_late);
        for pane in panes.list.range_mut(first..).take_while(|pane| pane.end < leaves_at) {
            let mut sum = unmaybe(pane.sum.take());
            self.fold.add(&mut sum, value);
            (pane.sum, pane.is_changed) = (maybe(sum), true);
        }
        is_late
    }
}
