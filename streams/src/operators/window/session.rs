//! Session windows.

use std::sync::Arc;

use super::Span;
use super::panes::{Arrange, Pane, Panes};
use crate::format::state::{maybe, unmaybe};
use crate::operators::Shareable;
use crate::operators::fold::Fold;

pub(super) struct Sessions<F, M> {
    pub(super) gap: i64,
    pub(super) grace: i64,
    pub(super) fold: Arc<F>,
    pub(super) merge: Arc<M>,
}

impl<V, F: Fold<V>, M: Fn(F::Sum, F::Sum) -> F::Sum + Shareable> Arrange<V> for Sessions<F, M> {
    type Sum = F::Sum;
    const KEEPS_LAST_CLOSED: bool = false;

    fn wait(&self) -> i64 {
        self.gap.saturating_add(self.grace)
    }

    fn add(&self, panes: &mut Panes<F::Sum>, time: i64, value: &V, open_from: i64) -> bool {
        // A session that has closed for this element is not joined, even if it is still here.
        let reach_from = time.saturating_sub(self.gap).max(open_from);
        let mut index = panes.list.partition_point(|pane| pane.end < reach_from);
        let (mut span, mut sum) = (Span { start: time, end: time }, None);
        let mut emitted = None;
        while let Some(pane) = panes.list.get(index) {
            if pane.start > time.saturating_add(self.gap) {
                index += 1;
                continue;
            }
            let pane = panes.list.remove(index).expect("it is there");
            span = Span { start: span.start.min(pane.start), end: span.end.max(pane.end) };
            if !pane.is_new {
                panes.retracted.extend(emitted.replace(pane.span()));
            }
            sum = match (sum, unmaybe(pane.sum)) {
                (Some(earlier), Some(later)) => Some((self.merge)(earlier, later)),
                (earlier, later) => earlier.or(later),
            };
        }
        if span.end < open_from {
            return true;
        }
        self.fold.add(&mut sum, value);
        let is_new = emitted.take_if(|emitted| *emitted == span).is_none();
        panes.retracted.extend(emitted);
        let place = panes.list.partition_point(|pane| pane.end <= span.end);
        panes.list.insert(place, Pane { is_new, ..Pane::new(span, maybe(sum)) });
        false
    }
}
