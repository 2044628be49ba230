//! Aggregates over a table's rows, which take back what a row added when it changes.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_core::Error;
use millstream_core::host::{Chain, Guard};
use millstream_log::Update;
use millstream_log::host::update;
use serde::{Deserialize, Serialize};

use super::aggregate::rows_spec;
use super::exchange::{self, Route};
use super::{Key, Shareable, Stored};
use crate::engine::{self, Layout, Logic, Scope};
use crate::format::state::{Maybe, Space, is_null, maybe, unmaybe};
use crate::state::Cache;

/// What a row's change means for one group.
#[derive(Serialize, Deserialize)]
pub(super) struct Delta<V> {
    old: Maybe<V>,
    new: Maybe<V>,
}

/// A table whose rows have been sorted into groups. See
/// [`regroup`](crate::TableOperators::regroup).
#[derive(Debug)]
#[must_use = "call `aggregate` or `count` on it"]
pub struct Regrouped<C, G, V> {
    /// It emits groups with their deltas, whatever its type says.
    chain: C,
    types: PhantomData<fn() -> (G, V)>,
}

pub(super) fn regroup<C: Chain, K: Key, V: Send + 'static, G: Key, U: Stored>(
    mut chain: C,
    name: &str,
    select: impl Fn(&K, V) -> (G, U) + Send + Sync + 'static,
) -> Regrouped<C, G, U> {
    let spec = rows_spec::<K, (G, U)>(name, "the groups of a table's rows", Layout::Private);
    let select = Arc::new(select);
    let deltas = engine::node("regroup", spec, move || Deltas(select.clone(), PhantomData));
    let pair = |group: G, delta: Delta<U>| (group, delta);
    chain.fragment().push(deltas);
    chain.fragment().push(exchange::node(("regroup", name), Route::ByKey, |it| it, pair));
    Regrouped { chain, types: PhantomData }
}

impl<C: Chain, G: Key, V: Stored> Regrouped<C, G, V> {
    /// Keeps a value for each group that starts as `initial()`. When a row changes, its old value
    /// goes to `subtract` and its new one to `add`. A group without rows is deleted.
    ///
    /// A panic always stops the stream, since a value that was skipped here would still be
    /// subtracted later. Filter the table before `regroup` instead.
    ///
    /// - **Emits** as [`aggregate_by_key`](crate::KeyedOperators::aggregate_by_key) does.
    pub fn aggregate<A: Stored + Clone>(
        self,
        name: &str,
        initial: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
        subtract: impl Fn(&mut A, &V) + Send + Sync + 'static,
    ) -> C::With<Update<G, A>> {
        let apply = Arc::new(move |group: &mut Option<(u64, A)>, Delta { old, new }: Delta<V>| {
            if let (Some(old), Some((rows, sum))) = (unmaybe(old), group.as_mut()) {
                subtract(sum, &old);
                *rows -= 1;
            }
            if let Some(new) = unmaybe(new) {
                let (rows, sum) = group.get_or_insert_with(|| (0, initial()));
                add(sum, &new);
                *rows += 1;
            }
            group.take_if(|(rows, _)| *rows == 0);
        });
        let spec = rows_spec::<G, (u64, A)>(name, "an aggregate of rows", Layout::CountedRows);
        self.chain.then(engine::node("aggregate", spec, move || Groups::<G, V, A, _> {
            apply: apply.clone(),
            cache: Cache::new(),
            value: PhantomData,
        }))
    }

    /// Counts the rows in each group.
    pub fn count(self, name: &str) -> C::With<Update<G, u64>> {
        self.aggregate(name, || 0, |rows, _| *rows += 1, |rows, _| *rows -= 1).part_of("count")
    }
}

/// Remembers what each row last added to which group.
struct Deltas<K, V, F>(Arc<F>, PhantomData<fn(K, V)>);

impl<K: Key, V: Send + 'static, G: Key, U: Stored, F> Logic for Deltas<K, V, F>
where
    F: Fn(&K, V) -> (G, U) + Shareable,
{
    type In = Update<K, V>;
    type Out = (G, Delta<U>);

    fn on_element(&mut self, row: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, value) = row.into_parts();
        if is_null(&key) {
            return Ok(());
        }
        let new = value.map(|value| (self.0)(&key, value)).filter(|(group, _)| !is_null(group));
        let key = Space::Rows.key(&key)?;
        let mut old: Option<(G, U)> = scope.state.get(&key)?;
        scope.state.set(key, new.as_ref())?;
        let stays = |(before, _): &mut (G, U)| new.as_ref().is_some_and(|(now, _)| now == before);
        let replaced = old.take_if(stays).map(|(_, value)| value);
        if let Some((group, value)) = old {
            scope.emit((group, Delta { old: maybe(Some(value)), new: None }));
        }
        if let Some((group, value)) = new {
            scope.emit((group, Delta { old: maybe(replaced), new: maybe(Some(value)) }));
        }
        Ok(())
    }
}

struct Groups<G, V, A, F> {
    apply: Arc<F>,
    /// With the number of rows in each.
    cache: Cache<G, (u64, A)>,
    value: PhantomData<fn(V)>,
}

impl<G: Key, V: Stored, A: Stored + Clone, F> Logic for Groups<G, V, A, F>
where
    F: Fn(&mut Option<(u64, A)>, Delta<V>) + Shareable,
{
    type In = (G, Delta<V>);
    type Out = Update<G, A>;
    const COALESCES: bool = true;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, delta) = element;
        let shown = (!scope.coalesces).then(|| key.clone());
        let group = self.cache.update(key, scope.stamp, &scope.state)?;
        Guard::catch(|| (self.apply)(group, delta)).map_err(|panic| scope.state.fail(panic))?;
        if let Some(key) = shown {
            scope.emit(update(key, group.clone().map(|(_, sum)| sum)));
        }
        Ok(())
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (coalesces, share_bytes) = (scope.coalesces, scope.share_bytes);
        let (state, mut emit) = scope.split();
        self.cache.flush(state, share_bytes, |key, group, stamp| {
            if coalesces {
                emit(update(key.clone(), group.clone().map(|(_, sum)| sum)), stamp);
            }
        })
    }

    fn changed_bytes(&self) -> usize {
        self.cache.changed_bytes()
    }
}
