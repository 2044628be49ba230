//! Table-table joins.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_core::host::{Chain, Fragment};
use millstream_core::{Error, Source};
use millstream_log::Update;
use millstream_log::host::update;

use super::{debug_by_name, fragment_of};
use crate::engine::{self, Layout, Logic, Scope, Side, Sides};
use crate::format::state::{Maybe, is_null, maybe};
use crate::operators::aggregate::rows_spec;
use crate::operators::{Key, Shareable, Stored};
use crate::state::Cache;

/// Two tables, to be joined where their keys are equal. `name` names the state that holds both.
///
/// - **Emits** a key's new result when either row changes, and a deletion when it ceases to exist.
/// - **Completes** when both tables have.
#[must_use = "call `inner`, `left` or `outer` on it"]
pub struct TableJoin<C, R> {
    chain: C,
    other: Fragment,
    row: PhantomData<fn() -> R>,
}

debug_by_name!(TableJoin<C, R>);

impl<C: Chain<Item = Update<K, L>>, K: Key, L: Stored, R: Stored> TableJoin<C, R> {
    pub(crate) fn new<H>(chain: C, other: Source<Update<K, R>, H>) -> Self {
        Self { chain, other: fragment_of(other), row: PhantomData }
    }

    /// A row of `f` for each key that both tables have.
    pub fn inner<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, &R) -> U + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        self.join(name, |left, right| left && right, move |l, r| Some(f(l?, r?)))
    }

    /// A row of `f` for each key of this table.
    pub fn left<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, Option<&R>) -> U + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        self.join(name, |left, _| left, move |l, r| Some(f(l?, r)))
    }

    /// A row of `f` for each key of either table.
    pub fn outer<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(Option<&L>, Option<&R>) -> U + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        self.join(name, |left, right| left || right, move |l, r| Some(f(l, r)))
    }

    fn join<U: Send + 'static>(
        mut self,
        name: &str,
        has_result: fn(bool, bool) -> bool,
        f: impl Fn(Option<&L>, Option<&R>) -> Option<U> + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        let (spec, f) =
            (rows_spec::<K, Pair<L, R>>(name, "two tables", Layout::Private), Arc::new(f));
        let logic = move || Pairs::<K, L, R, _> { f: f.clone(), has_result, rows: Cache::new() };
        self.chain
            .fragment()
            .join([self.other], engine::pair_node("join", spec, Sides::Tables, logic));
        self.chain.retype()
    }
}

type Pair<L, R> = (Maybe<L>, Maybe<R>);

struct Pairs<K, L, R, F> {
    f: Arc<F>,
    /// Whether a key has a result, given which sides have it.
    has_result: fn(bool, bool) -> bool,
    rows: Cache<K, Pair<L, R>>,
}

impl<K: Key, L: Stored, R: Stored, U: Send + 'static, F> Logic for Pairs<K, L, R, F>
where
    F: Fn(Option<&L>, Option<&R>) -> Option<U> + Shareable,
{
    type In = Side<Update<K, L>, Update<K, R>>;
    type Out = Update<K, U>;

    fn on_element(&mut self, change: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, change) = match change {
            Side::Left(row) => (row.key().clone(), Side::Left(row.into_parts().1)),
            Side::Right(row) => (row.key().clone(), Side::Right(row.into_parts().1)),
        };
        if is_null(&key) {
            return Ok(());
        }
        let row = self.rows.update(key.clone(), scope.stamp, &scope.state)?;
        let left = row.as_ref().and_then(|(left, _)| Some(&left.as_ref()?.0));
        let right = row.as_ref().and_then(|(_, right)| Some(&right.as_ref()?.0));
        let had_result = (self.has_result)(left.is_some(), right.is_some());
        let (left, right) = match &change {
            Side::Left(left) => (left.as_ref(), right),
            Side::Right(right) => (left, right.as_ref()),
        };
        let has_result = (self.has_result)(left.is_some(), right.is_some());
        if has_result || had_result {
            scope.emit(update(key, has_result.then(|| (self.f)(left, right)).flatten()));
        }
        let pair = row.get_or_insert((None, None));
        match change {
            Side::Left(left) => pair.0 = maybe(left),
            Side::Right(right) => pair.1 = maybe(right),
        }
        row.take_if(|pair| matches!(pair, (None, None)));
        Ok(())
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        self.rows.flush(&mut scope.state, scope.share_bytes, |_, _, _| ())
    }

    fn changed_bytes(&self) -> usize {
        self.rows.changed_bytes()
    }
}
