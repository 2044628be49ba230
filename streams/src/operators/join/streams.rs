//! Stream-stream joins.

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use millstream_core::host::{Chain, Fragment};
use millstream_core::{Error, Flow, Sink, Source};
use millstream_log::Keyed;
use millstream_log::host::{keyed, millis};

use super::expiries::{Expired, Expiries};
use super::recency::Recency;
use super::{debug_by_name, fragment_of};
use crate::engine::{self, Layout, Logic, Scope, Side, Sides, StoreSpec, divert_late, unlisted};
use crate::format::state::{Space, check_entry, decode_value, is_null, read_key, starting_with};
use crate::operators::{Key, Shareable, Stored};
use crate::state::{Depth, Prior, State};

/// Two keyed streams, to be joined where their keys are equal and their times are close. `name`
/// names the state that holds the elements of both for as long as a partner can come.
///
/// - **Emits** each pair once, when its second half comes, with the later event time. An element
///   that is kept without a partner is emitted only when the watermark shows that none can come.
/// - **Completes** when both streams have.
#[must_use = "call `inner`, `left` or `outer` on it"]
pub struct StreamJoin<C: Chain, K, R> {
    chain: C,
    other: Fragment,
    reach: Reach,
    late: Option<LateSink<C::Item, K, R>>,
}

type LateSink<L, K, R> = Sink<Side<L, Keyed<K, R>>>;

debug_by_name!(StreamJoin<C: Chain, K, R>);

#[derive(Clone, Copy)]
struct Reach {
    before: i64,
    after: i64,
    grace: i64,
}

impl<C: Chain<Item = Keyed<K, L>>, K: Key, L: Stored, R: Stored> StreamJoin<C, K, R> {
    pub(crate) fn new<H>(chain: C, other: Source<Keyed<K, R>, H>, before: i64, after: i64) -> Self {
        let reach = Reach { before, after, grace: 0 };
        Self { chain, other: fragment_of(other), reach, late: None }
    }

    /// Waits this much longer for partners. The default is none, beyond the topics' disorder.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.reach.grace = millis(grace);
        self
    }

    /// Sends each side's late elements to its sink. An element is late when the watermark has
    /// passed the last time at which it could have a partner, plus the grace period.
    pub fn late_to(self, left: Sink<Keyed<K, L>>, right: Sink<Keyed<K, R>>) -> Self {
        let lefts = unlisted(Flow::new().filter_map(Side::left)).to(left);
        let split = Flow::new().divert_to(lefts, |side| matches!(side, Side::Left(_)));
        Self { late: Some(unlisted(split.filter_map(Side::right)).to(right)), ..self }
    }

    /// Emits `f` of each pair.
    pub fn inner<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, &R) -> U + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        self.join(name, [false, false], move |left, right| Some(f(left?, right?)))
    }

    /// Emits `f` of each pair, and of each element of this stream that never had a partner.
    pub fn left<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(&L, Option<&R>) -> U + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        self.join(name, [true, false], move |left, right| Some(f(left?, right)))
    }

    /// Emits `f` of each pair, and of each element of either stream that never had a partner.
    pub fn outer<U: Send + 'static>(
        self,
        name: &str,
        f: impl Fn(Option<&L>, Option<&R>) -> U + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        self.join(name, [true, true], move |left, right| Some(f(left, right)))
    }

    fn join<U: Send + 'static>(
        self,
        name: &str,
        keeps: [bool; 2],
        f: impl Fn(Option<&L>, Option<&R>) -> Option<U> + Send + Sync + 'static,
    ) -> C::With<Keyed<K, U>> {
        let (Self { mut chain, other, reach, late }, f) = (self, Arc::new(f));
        let kind = format!(
            "two streams that join from {} ms before to {} ms after",
            reach.before, reach.after
        );
        let spec = StoreSpec::new(name, kind, Layout::Private, |key, value| {
            check_entry::<Place<K>, Entry<L>>(Space::Rows, key, value)?;
            check_entry::<Place<K>, Entry<R>>(Space::OtherRows, key, value)
        });
        let logic = move || Buffers::<K, L, R, _> {
            f: f.clone(),
            reach,
            keeps,
            expiries: Expiries::new(),
            recency: None,
            types: PhantomData,
        };
        let node = engine::pair_node("join_stream", spec.needing_time(), Sides::Equal, logic);
        chain.fragment().join([other], node);
        divert_late(chain, late)
    }
}

/// An element's key, its time, and a number that keeps it apart from others with the same.
type Place<K> = (K, i64, u64);

/// The bytes of a time or a number in a stored key.
const NUMBER_BYTES: usize = 8;

/// An element's value, and whether it is still owed an output without a partner.
type Entry<V> = (V, bool);

/// One side's part in the join.
struct Role {
    own: Space,
    other: Space,
    /// How far before and after its own time an element's partners can be.
    back: i64,
    ahead: i64,
    is_kept: bool,
}

struct Buffers<K, L, R, F> {
    f: Arc<F>,
    reach: Reach,
    /// For each side, whether elements without a partner are emitted.
    keeps: [bool; 2],
    expiries: Expiries,
    /// Made for the first element.
    recency: Option<Recency>,
    types: PhantomData<fn(K, L, R)>,
}

type Out<K, L, R, U> = Result<Keyed<K, U>, Side<Keyed<K, L>, Keyed<K, R>>>;

impl<K: Key, L: Stored, R: Stored, F> Buffers<K, L, R, F> {
    fn roles(&self) -> [Role; 2] {
        let (Reach { before, after, .. }, [left, right]) = (self.reach, self.keeps);
        let (lefts, rights) = (Space::Rows, Space::OtherRows);
        [
            Role { own: lefts, other: rights, back: before, ahead: after, is_kept: left },
            Role { own: rights, other: lefts, back: after, ahead: before, is_kept: right },
        ]
    }

    /// Joins and stores an element of either side, or gives it back if it is late.
    fn add<V: Stored, P: Stored, U>(
        &mut self,
        element: Keyed<K, V>,
        role: Role,
        scope: &mut Scope<Out<K, L, R, U>>,
        join: impl Fn(&V, Option<&P>) -> Option<U>,
    ) -> Result<Option<Keyed<K, V>>, Error> {
        let (key, value, time) = (element.key(), element.value(), scope.time()?);
        let expiry =
            time.saturating_add(role.ahead).saturating_add(self.reach.grace).saturating_add(1);
        if is_null(key) {
            join(value, None).into_iter().for_each(|it| scope.emit(Ok(keyed(key.clone(), it))));
            return Ok(None);
        } else if expiry <= scope.watermark {
            return Ok(Some(element));
        }
        // A partner that has expired for this element does not count, even if it is still here.
        let from = time.max(scope.watermark.saturating_sub(self.reach.grace));
        let times = from.saturating_sub(role.back)..=time.saturating_add(role.ahead);
        let recency = match &mut self.recency {
            Some(recency) => recency,
            None => self.recency.insert(Recency::open(&scope.state, scope.share_bytes)?),
        };
        let partners = partners::<K, P>(&scope.state, recency, (role.other, key), times)?;
        for (partner_time, partner, _) in &partners {
            let joined = join(value, Some(partner)).expect("every kind of join emits its pairs");
            scope.emit_at(Ok(keyed(key.clone(), joined)), time.max(*partner_time));
        }
        let place = role.own.key(&(key, time, scope.next_number()))?;
        let is_owed = role.is_kept && partners.is_empty();
        scope.state.put(place.clone(), &(value, is_owed), Prior::Absent)?;
        recency.add(&place[..place.len() - 2 * NUMBER_BYTES], time, scope.state.commit());
        match is_owed {
            true => self.expiries.expire_at(&mut scope.state, expiry, &place)?,
            false => self.expiries.delete_after(&mut scope.state, expiry, &place)?,
        }
        for (_, partner, place) in partners {
            if let Some(place) = place {
                scope.state.put(place, &(partner, false), Prior::Unknown)?;
            }
        }
        Ok(None)
    }

    /// Deletes an element, and emits it if it is owed that.
    fn expire<V: Stored, U>(
        place: Vec<u8>,
        is_kept: bool,
        scope: &mut Scope<Out<K, L, R, U>>,
        join: impl Fn(&V) -> Option<U>,
    ) -> Result<(), Error> {
        let entry: Option<Entry<V>> = if is_kept { scope.state.get(&place)? } else { None };
        let owed = entry.filter(|&(_, is_owed)| is_owed);
        let at = owed.is_some().then(|| scope.state.decoded(read_key::<Place<K>>(&place[1..])));
        scope.state.delete(place);
        if let (Some((value, _)), Some((key, time, _))) = (owed, at.transpose()?)
            && let Some(alone) = join(&value)
        {
            scope.emit_at(Ok(keyed(key, alone)), time);
        }
        Ok(())
    }
}

/// A partner's time and value, and its place if it is owed an output.
type Partner<P> = (i64, P, Option<Vec<u8>>);

fn partners<K: Key, P: Stored>(
    state: &State,
    recency: &Recency,
    (side, key): (Space, &K),
    times: RangeInclusive<i64>,
) -> Result<Vec<Partner<P>>, Error> {
    let (first, last) = (side.key(&(key, times.start()))?, side.key(&(key, times.end()))?);
    let key_bytes = first.len() - NUMBER_BYTES;
    let needs_store = recency.needs_store(&first[..key_bytes], *times.start(), state.commit());
    let depth = if needs_store { Depth::Store } else { Depth::Memory };
    let mut partners = Vec::new();
    state.scan_down_to(depth, &(first..starting_with(last).end), |place, entry| {
        let time = state.decoded(read_key(&place[key_bytes..][..NUMBER_BYTES]))?;
        let (partner, is_owed): Entry<P> = state.decoded(decode_value(entry))?;
        partners.push((time, partner, is_owed.then(|| place.to_vec())));
        Ok(true)
    })?;
    Ok(partners)
}

impl<K: Key, L: Stored, R: Stored, U: Send + 'static, F> Logic for Buffers<K, L, R, F>
where
    F: Fn(Option<&L>, Option<&R>) -> Option<U> + Shareable,
{
    type In = Side<Keyed<K, L>, Keyed<K, R>>;
    type Out = Out<K, L, R, U>;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let ([left, right], f) = (self.roles(), self.f.clone());
        let late = match element {
            Side::Left(it) => self.add(it, left, scope, |l, r| f(Some(l), r))?.map(Side::Left),
            Side::Right(it) => self.add(it, right, scope, |r, l| f(l, Some(r)))?.map(Side::Right),
        };
        late.into_iter().for_each(|late| scope.late(late));
        Ok(())
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        self.expiries.is_due(&scope.state, scope.watermark)
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        match self.expiries.pop_due(&mut scope.state, scope.watermark)? {
            Expired::Alone(place) if place[0] == Space::Rows as u8 => {
                Self::expire(place, self.keeps[0], scope, |left| (self.f)(Some(left), None))?;
            }
            Expired::Alone(place) => {
                Self::expire(place, self.keeps[1], scope, |right| (self.f)(None, Some(right)))?;
            }
            Expired::Deleted(count) => return Ok(count + 1),
        }
        Ok(2)
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        self.recency.as_mut().map_or(Ok(()), |recency| recency.flush(&mut scope.state))?;
        self.expiries.flush(&mut scope.state)
    }

    fn hold_back(&self) -> i64 {
        let waits = self.roles().map(|role| if role.is_kept { role.ahead } else { 0 });
        waits[0].max(waits[1]).saturating_add(self.reach.grace)
    }
}
