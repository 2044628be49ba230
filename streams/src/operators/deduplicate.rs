//! Drops elements whose key has been seen at about the same event time.

use std::marker::PhantomData;

use millstream_core::Error;
use millstream_core::host::Node;
use millstream_log::Keyed;

use super::Key;
use super::aggregate::rows_spec;
use crate::engine::{self, Layout, Logic, Scope};
use crate::format::state::{Space, is_null};
use crate::state::{Prior, Timers};

pub(super) fn node<K: Key, V: Send + 'static>(name: &str, within: i64) -> Node {
    let spec = rows_spec::<K, Vec<i64>>(name, "the times of keys seen", Layout::Private);
    let logic = move || Deduplicate::<K, V> {
        within,
        expiries: Timers::new(Space::Expiries),
        types: PhantomData,
    };
    engine::node("deduplicate", spec.needing_time().repeatable(), logic)
        .require(within > 0, "duplicates must be looked for within 1 ms or more")
}

/// A key's row holds the times of the elements that were let through.
struct Deduplicate<K, V> {
    within: i64,
    expiries: Timers,
    types: PhantomData<fn(K, V)>,
}

impl<K: Key, V: Send + 'static> Logic for Deduplicate<K, V> {
    type In = Keyed<K, V>;
    type Out = Keyed<K, V>;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        if !is_null(element.key()) {
            let (time, key) = (scope.time()?, Space::Rows.key(element.key())?);
            let mut kept: Vec<i64> = scope.state.get(&key)?.unwrap_or_default();
            let prior = if kept.is_empty() { Prior::Absent } else { Prior::Unknown };
            // A time that has expired for this element stays, for inputs that are further behind.
            let mut live =
                kept.iter().filter(|it| it.saturating_add(self.within) > scope.watermark);
            if live.any(|kept| kept.abs_diff(time) < self.within.unsigned_abs()) {
                return Ok(());
            }
            kept.push(time);
            self.expiries.set(&mut scope.state, (time.saturating_add(self.within), &key), prior)?;
            scope.state.put(key, &kept, prior)?;
        }
        scope.emit(element);
        Ok(())
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        self.expiries.is_due(&scope.state, scope.watermark)
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        if let Some((_, key)) = self.expiries.pop_due(&mut scope.state, scope.watermark)? {
            let mut kept: Vec<i64> = scope.state.get(&key)?.unwrap_or_default();
            kept.retain(|kept| kept.saturating_add(self.within) > scope.watermark);
            scope.state.set(key, Some(&kept).filter(|kept| !kept.is_empty()))?;
        }
        Ok(2)
    }
}
