//! Stream-table joins.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use millstream_core::host::{Chain, Fragment, NO_TIME};
use millstream_core::{Error, Sink, Source};
use millstream_log::host::{keyed, millis};
use millstream_log::{Keyed, Update};

use super::{debug_by_name, fragment_of};
use crate::engine::{self, Layout, Logic, Scope, Side, Sides, StoreSpec, Turn, divert_late};
use crate::format::state::{
    Maybe, Space, decode_value, is_null, maybe, read_key, starting_with, unmaybe,
};
use crate::operators::aggregate::rows_spec;
use crate::operators::{Key, Shareable, Stored};
use crate::state::{Cache, Prior, Timers};

/// A keyed stream with a table to look its keys up in. `name` names the state that holds the table.
///
/// In an app the two are read in order of event time, the table first on ties, so an element sees
/// the row as it was unless either side is out of order. A plain stream does not wait for a side
/// that has nothing at hand.
///
/// - **Emits** for each element of the stream, at once.
/// - **Completes** when the stream does.
///
/// ```
/// # use {millstream_core::*, millstream_log::*, millstream_streams::*};
/// # fn label(orders: Source<Keyed<u64, u32>>, names: Source<Update<u64, String>>) {
/// let labelled = orders.join_table(names).inner("names", |cents, name| format!("{name}: {cents}"));
/// # }
/// ```
#[must_use = "call `inner` or `left` on it"]
pub struct TableLookup<C: Chain, T> {
    chain: C,
    table: Fragment,
    history: Option<i64>,
    late: Option<Sink<C::Item>>,
    row: PhantomData<fn() -> T>,
}

debug_by_name!(TableLookup<C: Chain, T>);

impl<C: Chain<Item = Keyed<K, V>>, K: Key, V: Send + 'static, T: Stored> TableLookup<C, T> {
    pub(crate) fn new<H>(chain: C, table: Source<Update<K, T>, H>) -> Self {
        Self { chain, table: fragment_of(table), history: None, late: None, row: PhantomData }
    }

    /// Keeps each row's versions, so that an element sees the one that was valid at its own event
    /// time. An element that is more than `history` behind the stream's watermark is late.
    ///
    /// A change that an aggregate or a join has computed, or a tombstone without a time, is never
    /// older than the row that it replaces.
    ///
    /// It does not wait for versions that have yet to reach the log. To give them time, put
    /// [`in_time_order`](crate::KeyedOperators::in_time_order) before it.
    pub fn as_of(self, history: Duration) -> Self {
        Self { history: Some(millis(history)), ..self }
    }

    /// Sends the elements that are too late for [`as_of`](Self::as_of) to `sink`.
    pub fn late_to(self, sink: Sink<Keyed<K, V>>) -> Self {
        Self { late: Some(sink), ..self }
    }

    /// Emits `f` of each element and its row, and drops the elements that have none.
    pub fn inner<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(V, &T) -> U + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        self.join(name, move |value, row| Some(f(value, row?)))
    }

    /// Emits `f` of each element and its row, if it has one.
    pub fn left<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(V, Option<&T>) -> U + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        self.join(name, move |value, row| Some(f(value, row)))
    }

    fn join<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(V, Option<&T>) -> Option<U> + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        let (Self { mut chain, table, history, late, .. }, f) = (self, Arc::new(f));
        let node =
            match history {
                None => {
                    let spec = rows_spec::<K, T>(name, "a table", Layout::Rows).repeatable();
                    engine::pair_node("join_table", spec, Sides::Lookup(Turn::Table), move || {
                        Current::<K, V, T, _> {
                            f: f.clone(),
                            rows: Cache::new(),
                            value: PhantomData,
                        }
                    })
                }
                Some(history) => {
                    let kind = "the versions of a table";
                    let specs = table.graph.nodes().iter().filter_map(|it| it.node().extension());
                    let is_computed = specs.rev().find_map(StoreSpec::computes_table) == Some(true);
                    let spec = rows_spec::<(K, i64), Maybe<T>>(name, kind, Layout::Private);
                    let (spec, sides) =
                        (spec.needing_time().repeatable(), Sides::Lookup(Turn::Versions));
                    engine::pair_node("join_table", spec, sides, move || Versions::<K, V, T, _> {
                        f: f.clone(),
                        history,
                        is_computed,
                        expiries: Timers::new(Space::Expiries),
                        deletions: Timers::new(Space::EventTimers),
                        table_watermark: NO_TIME,
                        types: PhantomData,
                    })
                }
            };
        chain.fragment().join([table], node);
        divert_late(chain, late)
    }
}

type In<K, V, T> = Side<Keyed<K, V>, Update<K, T>>;
type Out<K, V, U> = Result<Keyed<K, U>, Keyed<K, V>>;

struct Current<K, V, T, F> {
    f: Arc<F>,
    rows: Cache<K, T>,
    value: PhantomData<fn(V)>,
}

impl<K: Key, V: Send + 'static, T: Stored, U: Send + 'static, F> Logic for Current<K, V, T, F>
where
    F: Fn(V, Option<&T>) -> Option<U> + Shareable,
{
    type In = In<K, V, T>;
    type Out = Out<K, V, U>;

    #[inline]
    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        match element {
            Side::Left(element) => {
                let (key, value) = element.into_parts();
                if let Some(joined) = (self.f)(value, self.rows.get(&key, &scope.state)?) {
                    scope.emit(Ok(keyed(key, joined)));
                }
            }
            Side::Right(row) if is_null(row.key()) => {}
            Side::Right(row) => {
                let (key, value) = row.into_parts();
                self.rows.set(key, value, scope.stamp);
            }
        }
        Ok(())
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        self.rows.flush(&mut scope.state, scope.share_bytes, |_, _, _| ())
    }

    fn changed_bytes(&self) -> usize {
        self.rows.changed_bytes()
    }
}

/// A version's key is its row's and then its time, inverted so that the latest comes first.
struct Versions<K, V, T, F> {
    f: Arc<F>,
    history: i64,
    /// Whether each change builds on those before it, whatever their times.
    is_computed: bool,
    /// Each version makes those before it useless, once no element can be older than it.
    expiries: Timers,
    /// A deletion must also outlast the older versions that the table may still bring.
    deletions: Timers,
    table_watermark: i64,
    types: PhantomData<fn(K, V, T)>,
}

/// The keys of a row's versions from `time` back.
fn versions_up_to(row: Vec<u8>, time: i64) -> std::ops::Range<Vec<u8>> {
    let first = [&row[..], &(!time ^ i64::MIN).to_be_bytes()].concat();
    first..starting_with(row).end
}

impl<K: Key, V: Send + 'static, T: Stored, U: Send + 'static, F> Logic for Versions<K, V, T, F>
where
    F: Fn(V, Option<&T>) -> Option<U> + Shareable,
{
    type In = In<K, V, T>;
    type Out = Out<K, V, U>;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        match element {
            Side::Left(element) if scope.time()?.saturating_add(self.history) < scope.watermark => {
                scope.late(element);
            }
            Side::Left(element) => {
                let (key, value) = element.into_parts();
                let versions = versions_up_to(Space::Rows.key(&key)?, scope.stamp.time);
                let row = scope.state.page(&versions, 1, |_, row| decode_value(row))?.pop();
                if let Some(joined) = (self.f)(value, row.and_then(unmaybe).as_ref()) {
                    scope.emit(Ok(keyed(key, joined)));
                }
            }
            Side::Right(row) if is_null(row.key()) => {}
            Side::Right(row) => {
                self.table_watermark = self.table_watermark.max(scope.stamp.watermark);
                let key = Space::Rows.key(row.key())?;
                let is_timeless = row.value().is_none() && scope.stamp.watermark == NO_TIME;
                if self.is_computed || is_timeless {
                    let time_of = |at: &[u8], _: &[u8]| Ok(!read_key::<i64>(&at[key.len()..])?);
                    let newest = scope.state.page(&starting_with(key.clone()), 1, time_of)?.pop();
                    scope.stamp.time = scope.stamp.time.max(newest.unwrap_or(NO_TIME));
                }
                // A tombstone that comes before any row has no time, and nothing to delete.
                let time = if row.value().is_some() { scope.time()? } else { scope.stamp.time };
                let version = versions_up_to(key.clone(), time).start;
                scope.state.put(version, &maybe(row.value()), Prior::Unknown)?;
                let expiry = time.saturating_add(self.history);
                self.expiries.set(&mut scope.state, (expiry, &key), Prior::Unknown)?;
            }
        }
        Ok(())
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        Ok(self.expiries.is_due(&scope.state, scope.watermark)?
            || self.deletions.is_due(&scope.state, self.table_watermark)?)
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        let (time, row) = match self.expiries.pop_due(&mut scope.state, scope.watermark)? {
            Some((expiry, row)) => (expiry.saturating_sub(self.history), row),
            None => match self.deletions.pop_due(&mut scope.state, self.table_watermark)? {
                Some(deletion) => deletion,
                None => return Ok(0),
            },
        };
        let old = versions_up_to(row.clone(), time);
        let read = |key: &[u8], row: &[u8]| {
            Ok((key.to_vec(), decode_value::<Maybe<serde::de::IgnoredAny>>(row)?.is_some()))
        };
        let old = scope.state.page(&old, usize::MAX, read)?;
        let (count, mut kept) = (old.len(), old.first().is_some_and(|&(_, has_row)| has_row));
        if count > 0 && !kept && time > self.table_watermark {
            self.deletions.set(&mut scope.state, (time, &row), Prior::Unknown)?;
            kept = true;
        }
        old.into_iter().skip(kept.into()).for_each(|(key, _)| scope.state.delete(key));
        Ok(count)
    }
}
