//! Foreign-key joins, in three steps. *Subscribe* numbers each version of a left row and tells the
//! task of its foreign key. There, *match* answers with the right row, now and whenever it changes.
//! Back in the first task, *resolve* joins the answers that are for the current version.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_core::host::{Chain, Fragment, Node, Port};
use millstream_core::{Error, Flow, Source};
use millstream_log::Update;
use millstream_log::host::update;
use serde::{Deserialize, Serialize};

use super::{debug_by_name, fragment_of};
use crate::engine::{self, Layout, Logic, Scope, Side, Sides, StoreSpec, unlisted};
use crate::format::state::{
    Maybe, Space, check_entry, decode_value, is_null, just_after, maybe, read_key, starting_with,
    take_key, unmaybe,
};
use crate::operators::aggregate::rows_spec;
use crate::operators::exchange::{self, Route};
use crate::operators::{Key, Shareable, Stored};
use crate::state::{Prior, Timers};

const SUBSCRIBERS_AT_A_TIME: usize = 256;

type ForeignKey<L, F> = dyn Fn(&L) -> Option<F> + Send + Sync;

/// A table whose rows name rows of another.
///
/// `name` names the state that holds the result's rows. The join also has the states `<name>-keys`
/// and `<name>-subscribers`, and the repartition topics `<name>-questions` and `<name>-answers`.
///
/// - **Emits** a row's new result when it or the row it names changes, and a deletion when it
///   ceases to exist. In an app that takes two commits, and results in between can be skipped.
/// - **Completes** when both tables have.
#[must_use = "call `inner` or `left` on it"]
pub struct ForeignJoin<C, L, F, R> {
    chain: C,
    other: Fragment,
    foreign_key: Arc<ForeignKey<L, F>>,
    row: PhantomData<fn() -> R>,
}

debug_by_name!(ForeignJoin<C, L, F, R>);

impl<C, K: Key, L: Stored, F: Key, R: Stored + Clone> ForeignJoin<C, L, F, R>
where
    C: Chain<Item = Update<K, L>>,
{
    pub(crate) fn new<H>(
        chain: C,
        other: Source<Update<F, R>, H>,
        foreign_key: impl Fn(&L) -> Option<F> + Send + Sync + 'static,
    ) -> Self {
        Self {
            chain,
            other: fragment_of(other),
            foreign_key: Arc::new(foreign_key),
            row: PhantomData,
        }
    }

    /// A row of `f` for each row of this table that names one of the other.
    pub fn inner<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, &R) -> U + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        self.join(name, move |left, right| Some(f(left, right?)))
    }

    /// A row of `f` for each row of this table.
    pub fn left<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, Option<&R>) -> U + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        self.join(name, move |left, right| Some(f(left, right)))
    }

    fn join<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, Option<&R>) -> Option<U> + Send + Sync + 'static,
    ) -> C::With<Update<K, U>> {
        const OPERATOR: &str = "join_foreign";
        let (Self { mut chain, other, foreign_key, .. }, f) = (self, Arc::new(f));
        let part = |part| format!("{name}-{part}");

        let spec = rows_spec::<K, F>(&part("keys"), "the foreign keys of a table", Layout::Private);
        let subscribe = move || Subscribe::<K, L, F>(foreign_key.clone(), PhantomData);
        let fragment = chain.fragment();
        fragment.push(engine::node(OPERATOR, spec, subscribe));
        let [versions, questions] = split::<Version<K, L>, (F, Question<K>)>(fragment);

        fragment.outlet = questions;
        let as_is = |key: F, question: Question<K>| (key, question);
        fragment.push(exchange::node(
            (OPERATOR, &part("questions")),
            Route::Questions,
            |it| it,
            as_is,
        ));
        let (store, kind) = (part("subscribers"), "a table and its subscribers");
        let spec = StoreSpec::new(&store, kind, Layout::Private, |key, value| {
            check_entry::<F, R>(Space::Rows, key, value)?;
            check_entry::<(F, K), Subscriber>(Space::OtherRows, key, value)
        });
        let matching = || Match::<K, F, R>(Timers::new(Space::EventTimers), PhantomData);
        fragment.join([other], engine::pair_node(OPERATOR, spec, Sides::Tables, matching));
        let route = Route::Answers(|answer: &Answer<R>| answer.to.task);
        let as_is = |key: K, answer: Answer<R>| (key, answer);
        fragment.push(exchange::node((OPERATOR, &part("answers")), route, |it| it, as_is));

        let spec = rows_spec::<K, Resolved<L>>(name, "a table with foreign keys", Layout::Private);
        let resolve = move || Resolve::<K, L, R, _>(f.clone(), PhantomData);
        let resolve = engine::pair_node(OPERATOR, spec, Sides::Answers, resolve);
        fragment.outlet = Port::of(fragment.graph.push(resolve, vec![versions, fragment.outlet]));
        chain.retype()
    }
}

/// Parts the fragment's `Side`s, giving the ports of the left and the right ones.
fn split<A: Send + 'static, B: Send + 'static>(fragment: &mut Fragment) -> [Port; 2] {
    let is_right = |side: &Side<A, B>| usize::from(matches!(side, Side::Right(_)));
    let node =
        fragment.push(Node::unlisted(millstream_core::host::partition("split", 2, true, is_right)));
    let lefts = unlisted(Flow::<Side<A, B>, _>::new().filter_map(Side::left)).fragment().clone();
    let rights = unlisted(Flow::<Side<A, B>, _>::new().filter_map(Side::right)).fragment().clone();
    [(0, lefts), (1, rights)].map(|(output, flow)| {
        fragment.outlet = Port::Output { node, output };
        fragment.append(flow);
        fragment.outlet
    })
}

/// Where answers go, and which version of the left row they are for.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Subscriber {
    task: u32,
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Question<K> {
    key: K,
    /// `None` ends the subscription.
    subscriber: Option<Subscriber>,
}

#[derive(Serialize, Deserialize)]
struct Answer<R> {
    to: Subscriber,
    row: Maybe<R>,
}

/// A change to a left row, with its number if an answer will come for it.
type Version<K, L> = (Update<K, L>, Option<u64>);

/// Its rows are the foreign keys that the left rows have subscribed to.
struct Subscribe<K, L, F>(Arc<ForeignKey<L, F>>, PhantomData<fn(K)>);

impl<K: Key, L: Stored, F: Key> Logic for Subscribe<K, L, F> {
    type In = Update<K, L>;
    type Out = Side<Version<K, L>, (F, Question<K>)>;

    fn on_element(&mut self, row: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        if is_null(row.key()) {
            return Ok(());
        }
        let new = row.value().and_then(&*self.0).filter(|foreign| !is_null(foreign));
        let (key, stored_key) = (row.key().clone(), Space::Rows.key(row.key())?);
        let old = scope.state.get::<F>(&stored_key)?;
        // It is written even if it is the same, so that the counter is committed too.
        scope.state.set(stored_key, new.as_ref())?;
        let subscriber = Subscriber { task: scope.partition, version: scope.next_number() };
        scope.emit(Side::Left((row, new.as_ref().map(|_| subscriber.version))));
        if let Some(old) = old.filter(|old| Some(old) != new.as_ref()) {
            scope.emit(Side::Right((old, Question { key: key.clone(), subscriber: None })));
        }
        if let Some(new) = new {
            scope.emit(Side::Right((new, Question { key, subscriber: Some(subscriber) })));
        }
        Ok(())
    }
}

/// Its rows are the right table, and its other rows the subscribers by foreign key and key.
///
/// A row can have more subscribers than a commit can tell. The rest wait behind a timer that is
/// always due, whose subject is the change's time and the first of them.
struct Match<K, F, R>(Timers, PhantomData<fn(K, F, R)>);

const AT_ONCE: i64 = i64::MIN;

impl<K: Key, F: Key, R: Stored + Clone> Match<K, F, R> {
    /// Tells some of the subscribers to `foreign`, from the one with the stored key `first`.
    fn tell(
        &mut self,
        (foreign, row): (&F, Option<R>),
        first: Option<Vec<u8>>,
        scope: &mut Scope<(K, Answer<R>)>,
    ) -> Result<usize, Error> {
        let all = starting_with(Space::OtherRows.key(foreign)?);
        let (prefix, mut last) = (all.start.len(), Vec::new());
        let rest = first.unwrap_or(all.start)..all.end;
        let page = scope.state.page(&rest, SUBSCRIBERS_AT_A_TIME, |key, subscriber| {
            key.clone_into(&mut last);
            Ok((read_key(&key[prefix..])?, decode_value(subscriber)?))
        })?;
        let count = page.len();
        if count == SUBSCRIBERS_AT_A_TIME {
            let subject =
                [&(scope.stamp.time ^ i64::MIN).to_be_bytes()[..], &just_after(last)].concat();
            self.0.set(&mut scope.state, (AT_ONCE, &subject), Prior::Unknown)?;
            scope.needs_attention = true;
        }
        for (key, to) in page {
            scope.emit((key, Answer { to, row: maybe(row.clone()) }));
        }
        Ok(count)
    }
}

impl<K: Key, F: Key, R: Stored + Clone> Logic for Match<K, F, R> {
    type In = Side<(F, Question<K>), Update<F, R>>;
    type Out = (K, Answer<R>);

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        match element {
            Side::Left((foreign, Question { key, subscriber })) => {
                scope.state.set(Space::OtherRows.key(&(&foreign, &key))?, subscriber.as_ref())?;
                if let Some(to) = subscriber {
                    let row = maybe(scope.state.get(&Space::Rows.key(&foreign)?)?);
                    scope.emit((key, Answer { to, row }));
                }
            }
            Side::Right(row) => {
                let (foreign, row) = row.into_parts();
                scope.state.set(Space::Rows.key(&foreign)?, row.as_ref())?;
                self.tell((&foreign, row), None, scope)?;
            }
        }
        Ok(())
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        self.0.is_due(&scope.state, AT_ONCE)
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        let Some((_, subject)) = self.0.pop_due(&mut scope.state, AT_ONCE)? else { return Ok(0) };
        let mut first = &subject[..];
        scope.stamp.time = scope.state.decoded(take_key(&mut first))?;
        let foreign: F = scope.state.decoded(take_key(&mut &first[1..]))?;
        let row = scope.state.get(&Space::Rows.key(&foreign)?)?;
        self.tell((&foreign, row), Some(first.to_vec()), scope)
    }
}

#[derive(Serialize, Deserialize)]
struct Resolved<L> {
    row: L,
    version: Option<u64>,
    has_result: bool,
}

struct Resolve<K, L, R, J>(Arc<J>, PhantomData<fn(K, L, R)>);

impl<K: Key, L: Stored, R: Stored, U: Send + 'static, J> Logic for Resolve<K, L, R, J>
where
    J: Fn(&L, Option<&R>) -> Option<U> + Shareable,
{
    type In = Side<Version<K, L>, (K, Answer<R>)>;
    type Out = Update<K, U>;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let key = match &element {
            Side::Left((row, _)) => row.key().clone(),
            Side::Right((key, _)) => key.clone(),
        };
        let stored_key = Space::Rows.key(&key)?;
        let stored: Option<Resolved<L>> = scope.state.get(&stored_key)?;
        let had_result = stored.as_ref().is_some_and(|stored| stored.has_result);
        let is_new_version = matches!(element, Side::Left(_));
        let (row, version, right) = match (element, stored) {
            (Side::Left((row, version)), _) => (row.into_parts().1, version, None),
            (Side::Right((_, answer)), Some(stored))
                if stored.version == Some(answer.to.version) =>
            {
                (Some(stored.row), stored.version, unmaybe(answer.row))
            }
            (Side::Right(_), _) => return Ok(()),
        };
        let mut has_result = had_result;
        if !(is_new_version && version.is_some()) {
            let result = row.as_ref().and_then(|row| (self.0)(row, right.as_ref()));
            has_result = result.is_some();
            if has_result || had_result {
                scope.emit(update(key, result));
            }
        }
        if is_new_version || has_result != had_result {
            scope
                .state
                .set(stored_key, row.map(|row| Resolved { row, version, has_result }).as_ref())?;
        }
        Ok(())
    }
}
