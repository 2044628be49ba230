//! Holds elements back, to emit them in order of event time.

use std::marker::PhantomData;

use millstream_core::Error;
use millstream_core::host::Node;
use millstream_log::Keyed;
use millstream_log::host::keyed;

use super::aggregate::rows_spec;
use super::{Key, Stored};
use crate::engine::{self, Layout, Logic, Scope};
use crate::format::state::Space;
use crate::state::{Prior, Timers};

pub(super) fn node<K: Key, V: Stored>(name: &str, grace: i64) -> Node {
    let spec = rows_spec::<u64, (K, V)>(name, "elements that wait for their time", Layout::Private);
    engine::node("in_time_order", spec.needing_time(), move || TimeOrder::<K, V> {
        grace,
        times: Timers::new(Space::EventTimers),
        types: PhantomData,
    })
}

/// Each element is a row under a new number, with a timer for its own time.
struct TimeOrder<K, V> {
    grace: i64,
    times: Timers,
    types: PhantomData<fn(K, V)>,
}

impl<K, V> TimeOrder<K, V> {
    /// The latest time that nothing can come before or at any more.
    fn complete_up_to(&self, watermark: i64) -> i64 {
        match watermark {
            i64::MAX => i64::MAX,
            _ => watermark.saturating_sub(self.grace).saturating_sub(1),
        }
    }
}

impl<K: Key, V: Stored> Logic for TimeOrder<K, V> {
    type In = Keyed<K, V>;
    type Out = Keyed<K, V>;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let time = scope.time()?;
        if time <= self.complete_up_to(scope.watermark) {
            scope.emit(element);
            return Ok(());
        }
        let place = Space::Rows.key(&scope.next_number())?;
        scope.state.put(place.clone(), &element.into_parts(), Prior::Absent)?;
        self.times.set(&mut scope.state, (time, &place), Prior::Absent)
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        self.times.is_due(&scope.state, self.complete_up_to(scope.watermark))
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        let now = self.complete_up_to(scope.watermark);
        if let Some((time, place)) = self.times.pop_due(&mut scope.state, now)?
            && let Some((key, value)) = scope.state.get(&place)?
        {
            scope.state.delete(place);
            scope.emit_at(keyed(key, value), time);
        }
        Ok(2)
    }

    fn hold_back(&self) -> i64 {
        self.grace
    }
}
