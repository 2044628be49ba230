//! Values, lists and maps for each key. An entry's stored key is the key, the state's name and
//! kind, and then its place in the list or its key in the map.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::time::Duration;

use millstream_core::{BoxError, Error};
use millstream_log::host::millis;
use serde::{Deserialize, Serialize};

use super::KeyState;
use crate::format::state::{
    codec_error, decode_value, just_after, read_key, starting_with, write_key,
};
use crate::operators::{Key, Stored};
use crate::state::Prior;

const ENTRIES_AT_A_TIME: usize = 256;

/// An entry that is written often gets this many timers in its life, and not one for each write.
const EXPIRY_TIMERS_PER_TTL: i64 = 4;

/// The states of a `process`: one [`ValueState`], [`ListState`] or [`MapState`], a tuple of up to
/// eight, or `()`.
///
/// Declaring them lets an upgrade check their types. Each has a name of its own within the
/// `process`, so they can be added, removed and reordered.
pub trait States: Send + Sync + 'static {
    #[doc(hidden)]
    fn declare(&self, all: &mut Vec<Declared>);
}

macro_rules! tuple_of_states {
    () => {
        impl States for () {
            fn declare(&self, _: &mut Vec<Declared>) {}
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: States, $($rest: States),*> States for ($first, $($rest),*) {
            #[expect(non_snake_case, reason = "the macro has only the types' names")]
            fn declare(&self, all: &mut Vec<Declared>) {
                let ($first, $($rest),*) = self;
                $first.declare(all);
                $($rest.declare(all);)*
            }
        }
        tuple_of_states!($($rest)*);
    };
}

tuple_of_states!(A B C D E F G H);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Value = 0,
    List = 1,
    Map = 2,
}

/// A state of any kind and type. Its being out of reach seals `States`.
#[derive(Clone)]
pub struct Declared {
    pub(super) name: String,
    pub(super) ttl: Option<i64>,
    kind: Kind,
    check_entry: fn(&[u8], &[u8]) -> Result<(), BoxError>,
}

/// A value, after the event time at which it expires.
#[derive(Serialize, Deserialize)]
pub(super) struct Expiring<V>(Option<i64>, V);

impl<V> Expiring<V> {
    pub(super) fn is_live_at(&self, now: i64) -> bool {
        self.0.is_none_or(|expiry| now < expiry)
    }
}

impl Declared {
    fn new<P: Stored, V: Stored>(name: &str, kind: Kind) -> Self {
        let check_entry = |place: &[u8], value: &[u8]| {
            read_key::<P>(place)?;
            decode_value::<Expiring<V>>(value).map(drop)
        };
        Self { name: name.to_owned(), ttl: None, kind, check_entry }
    }

    /// Checks an entry, given what follows the name in its stored key.
    pub(super) fn check(&self, key: &[u8], value: &[u8]) -> Result<(), BoxError> {
        let place = key.strip_prefix(&[self.kind as u8]).ok_or_else(|| {
            format!("{} was another kind of state; rename it to start afresh", self.name)
        })?;
        (self.check_entry)(place, value)
    }

    fn key(&self, cx: &KeyState<'_>, place: &impl Serialize) -> Result<Vec<u8>, Error> {
        let mut key = Vec::with_capacity(cx.prefix.len() + 48);
        key.extend_from_slice(&cx.prefix);
        write_key(&(&self.name, self.kind as u8, place), &mut key).map_err(codec_error)?;
        Ok(key)
    }

    fn all(&self, cx: &KeyState<'_>) -> Result<Range<Vec<u8>>, Error> {
        self.key(cx, &()).map(starting_with)
    }

    fn get<V: Stored>(
        &self,
        cx: &KeyState<'_>,
        place: &impl Serialize,
    ) -> Result<Option<V>, Error> {
        let entry: Option<Expiring<V>> = cx.state.get(&self.key(cx, place)?)?;
        Ok(entry.filter(|entry| entry.is_live_at(cx.now)).map(|entry| entry.1))
    }

    fn put(
        &self,
        cx: &mut KeyState<'_>,
        (place, prior): (&impl Serialize, Prior),
        value: &impl Serialize,
    ) -> Result<(), Error> {
        let (key, expiry) = (self.key(cx, place)?, self.ttl.map(|ttl| cx.now.saturating_add(ttl)));
        if let (Some(ttl), Some(expiry)) = (self.ttl, expiry) {
            let step = (ttl / EXPIRY_TIMERS_PER_TTL).max(1);
            cx.expiries.push((expiry.saturating_add(step - expiry.rem_euclid(step)), key.clone()));
        }
        cx.state.put(key, &Expiring(expiry, value), prior).map(drop)
    }

    fn delete(&self, cx: &mut KeyState<'_>, place: &impl Serialize) -> Result<(), Error> {
        self.key(cx, place).map(|key| cx.state.delete(key))
    }

    fn clear(&self, cx: &mut KeyState<'_>) -> Result<(), Error> {
        let keys = cx.state.page(&self.all(cx)?, usize::MAX, |key, _| Ok(key.to_vec()))?;
        keys.into_iter().for_each(|key| cx.state.delete(key));
        Ok(())
    }

    /// The live entries whose places are within `bounds`, read a page at a time.
    fn entries<'a, P: Stored, V: Stored>(
        &self,
        cx: &'a KeyState<'_>,
        bounds: (Bound<&P>, Bound<&P>),
    ) -> Result<impl Iterator<Item = Result<(P, V), Error>> + use<'a, P, V>, Error> {
        let (state, now, all) = (&*cx.state, cx.now, self.all(cx)?);
        let prefix = all.start.len();
        let start = match bounds.0 {
            Bound::Included(place) => self.key(cx, place)?,
            Bound::Excluded(place) => just_after(self.key(cx, place)?),
            Bound::Unbounded => all.start,
        };
        let end = match bounds.1 {
            Bound::Included(place) => just_after(self.key(cx, place)?),
            Bound::Excluded(place) => self.key(cx, place)?,
            Bound::Unbounded => all.end,
        };
        // Pages grow, so that taking only the first entry reads little more.
        let (mut unread, mut size) = (Some(start..end), 2);
        let pages = std::iter::from_fn(move || {
            let (range, mut last) = (unread.take()?, Vec::new());
            size = (size * 4).min(ENTRIES_AT_A_TIME);
            let page = state.page(&range, size, |key, value| {
                key.clone_into(&mut last);
                Ok((read_key(&key[prefix..])?, decode_value::<Expiring<V>>(value)?))
            });
            if page.as_ref().is_ok_and(|page| page.len() == size) {
                unread = Some(just_after(last)..range.end);
            }
            Some(page)
        });
        Ok(pages.flat_map(move |page| {
            let (page, failure) = page.map_or_else(|it| (Vec::new(), Some(it)), |it| (it, None));
            let live = page.into_iter().filter(move |(_, entry)| entry.is_live_at(now));
            live.map(|(place, entry)| Ok((place, entry.1))).chain(failure.map(Err))
        }))
    }
}

macro_rules! state {
    ($(#[$doc:meta])* $name:ident<$($param:ident: $bound:ident),*>, $kind:ident at $place:ty) => {
        $(#[$doc])*
        pub struct $name<$($param),*>(Declared, PhantomData<fn() -> ($($param,)*)>);

        impl<$($param: $bound),*> $name<$($param),*> {
            /// The state with this name.
            pub fn new(name: &str) -> Self {
                Self(Declared::new::<$place, V>(name, Kind::$kind), PhantomData)
            }

            /// Has each entry expire this long after it was last written, in event time.
            #[must_use]
            pub fn ttl(mut self, time_to_live: Duration) -> Self {
                self.0.ttl = Some(millis(time_to_live));
                self
            }

            /// Deletes all that it holds for this key.
            pub fn clear(&self, cx: &mut KeyState<'_>) -> Result<(), Error> {
                if self.0.kind == Kind::Value { self.0.delete(cx, &()) } else { self.0.clear(cx) }
            }
        }

        impl<$($param: 'static),*> States for $name<$($param),*> {
            fn declare(&self, all: &mut Vec<Declared>) {
                all.push(self.0.clone());
            }
        }

        impl<$($param),*> Clone for $name<$($param),*> {
            fn clone(&self) -> Self {
                Self(self.0.clone(), PhantomData)
            }
        }

        impl<$($param),*> fmt::Debug for $name<$($param),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0.name).finish()
            }
        }
    };
}

state! {
    /// One value for each key.
    ValueState<V: Stored>, Value at ()
}

impl<V: Stored> ValueState<V> {
    /// The value, if there is one.
    pub fn get(&self, cx: &KeyState<'_>) -> Result<Option<V>, Error> {
        self.0.get(cx, &())
    }

    /// Sets the value.
    pub fn set(&self, cx: &mut KeyState<'_>, value: &V) -> Result<(), Error> {
        self.0.put(cx, (&(), Prior::Unknown), value)
    }
}

state! {
    /// A list for each key. Each item is stored on its own, so pushing does not read the rest.
    ListState<V: Stored>, List at u64
}

impl<V: Stored> ListState<V> {
    /// Adds an item at the end.
    pub fn push(&self, cx: &mut KeyState<'_>, item: &V) -> Result<(), Error> {
        *cx.sequence += 1;
        let place = *cx.sequence;
        self.0.put(cx, (&place, Prior::Absent), item)
    }

    /// The items, oldest first.
    pub fn iter<'a>(
        &self,
        cx: &'a KeyState<'_>,
    ) -> Result<impl Iterator<Item = Result<V, Error>> + use<'a, V>, Error> {
        let entries = self.0.entries::<u64, V>(cx, (Bound::Unbounded, Bound::Unbounded))?;
        Ok(entries.map(|entry| Ok(entry?.1)))
    }
}

state! {
    /// A sorted map for each key. Each entry is stored on its own.
    MapState<K: Key, V: Stored>, Map at K
}

impl<K: Key, V: Stored> MapState<K, V> {
    /// The value of `key`, if it has one.
    pub fn get(&self, cx: &KeyState<'_>, key: &K) -> Result<Option<V>, Error> {
        self.0.get(cx, key)
    }

    /// Sets the value of `key`.
    pub fn insert(&self, cx: &mut KeyState<'_>, key: &K, value: &V) -> Result<(), Error> {
        self.0.put(cx, (key, Prior::Unknown), value)
    }

    /// Deletes `key`.
    pub fn remove(&self, cx: &mut KeyState<'_>, key: &K) -> Result<(), Error> {
        self.0.delete(cx, key)
    }

    /// The entries whose keys are in `range`, in the order that a derived `Ord` gives them.
    pub fn range<'a, R: RangeBounds<K>>(
        &self,
        cx: &'a KeyState<'_>,
        range: R,
    ) -> Result<impl Iterator<Item = Result<(K, V), Error>> + use<'a, K, V, R>, Error> {
        self.0.entries(cx, (range.start_bound(), range.end_bound()))
    }
}
