//! Tables that are kept in state: aggregates without windows, and plain copies.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_core::Error;
use millstream_core::host::Node;
use millstream_log::host::update;
use millstream_log::{Keyed, Update};

use super::fold::Fold;
use super::{Key, Stored};
use crate::engine::{self, Layout, Logic, Scope, StoreSpec};
use crate::format::state::{Space, check_entry, is_null};
use crate::state::Cache;

pub(super) fn rows_spec<K: Key, V: Stored>(name: &str, kind: &str, layout: Layout) -> StoreSpec {
    StoreSpec::new(name, kind, layout, |key, value| check_entry::<K, V>(Space::Rows, key, value))
        .keyed_by::<K>()
}

pub(super) fn node<K: Key, V: Send + 'static, F: Fold<V>>(
    operator: &'static str,
    name: &str,
    fold: F,
) -> Node {
    let (spec, fold) = (rows_spec::<K, F::Sum>(name, "an aggregate", Layout::Rows), Arc::new(fold));
    engine::node(operator, spec, move || ByKey::<K, V, F> {
        fold: fold.clone(),
        cache: Cache::new(),
        value: PhantomData,
    })
}

struct ByKey<K, V, F: Fold<V>> {
    fold: Arc<F>,
    cache: Cache<K, F::Sum>,
    value: PhantomData<fn(V)>,
}

impl<K: Key, V: Send + 'static, F: Fold<V>> Logic for ByKey<K, V, F> {
    type In = Keyed<K, V>;
    type Out = Update<K, F::Sum>;
    const COALESCES: bool = true;

    #[inline]
    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, value) = element.into_parts();
        if is_null(&key) {
            return Ok(());
        }
        let shown = (!scope.coalesces).then(|| key.clone());
        let sum = self.cache.update(key, scope.stamp, &scope.state)?;
        self.fold.add_whole(sum, &value, scope.is_lenient);
        if let Some(key) = shown {
            scope.emit(update(key, sum.clone()));
        }
        Ok(())
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (coalesces, share_bytes) = (scope.coalesces, scope.share_bytes);
        let (state, mut emit) = scope.split();
        self.cache.flush(state, share_bytes, |key, sum, stamp| {
            if coalesces && sum.is_some() {
                emit(update(key.clone(), sum.clone()), stamp);
            }
        })
    }

    fn changed_bytes(&self) -> usize {
        self.cache.changed_bytes()
    }
}

pub(super) fn materialize<K: Key, V: Stored>(name: &str) -> Node {
    let spec = rows_spec::<K, V>(name, "a table", Layout::Rows).repeatable();
    engine::node("materialize", spec, || Materialize::<K, V>(PhantomData))
}

struct Materialize<K, V>(PhantomData<fn(K, V)>);

impl<K: Key, V: Stored> Logic for Materialize<K, V> {
    type In = Update<K, V>;
    type Out = Update<K, V>;

    fn on_element(&mut self, row: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        if !is_null(row.key()) {
            scope.state.set(Space::Rows.key(row.key())?, row.value())?;
            scope.emit(row);
        }
        Ok(())
    }
}
