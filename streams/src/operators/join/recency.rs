//! Tells a stream-stream join when RocksDB cannot hold a partner, which spares it a search.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use millstream_core::Error;

use crate::format::state::Space;
use crate::state::{Prior, State};

const MAX_SLOTS: usize = 1 << 16;

/// The latest times among the elements whose keys have one hash.
#[derive(Clone, Copy)]
struct Slot {
    /// Of those that are known to be in the store.
    stored: i64,
    /// Of the rest, which were added from the commit numbered `since` on.
    added: i64,
    since: u64,
}

impl Slot {
    /// A commit's changes are read from memory until the next is sealed too.
    fn has_reached_store(&self, commit: u64) -> bool {
        self.since + 1 < commit
    }
}

/// It errs only towards a search, and does so more often as keys outnumber its slots.
pub(super) struct Recency {
    slots: Box<[Slot]>,
    /// The latest time of any element, which is all that the next owner of the state will know.
    latest: i64,
    flushed: i64,
}

fn latest_key() -> Result<Vec<u8>, Error> {
    Space::Meta.key(&1u8)
}

impl Recency {
    pub(super) fn open(state: &State, max_bytes: usize) -> Result<Self, Error> {
        let latest = state.get(&latest_key()?)?.unwrap_or(i64::MIN);
        let count = 1 << (max_bytes / size_of::<Slot>()).clamp(1, MAX_SLOTS).ilog2();
        let slots = vec![Slot { stored: latest, added: latest, since: 0 }; count].into();
        Ok(Self { slots, latest, flushed: latest })
    }

    pub(super) fn flush(&mut self, state: &mut State) -> Result<(), Error> {
        if std::mem::replace(&mut self.flushed, self.latest) != self.latest {
            state.put(latest_key()?, &self.latest, Prior::Unknown)?;
        }
        Ok(())
    }

    fn place(&self, key: impl Hash) -> usize {
        FixedState::default().hash_one(key) as usize & (self.slots.len() - 1)
    }

    /// Notes an element that the commit numbered `commit` will hold.
    pub(super) fn add(&mut self, key: impl Hash, time: i64, commit: u64) {
        let slot = &mut self.slots[self.place(key)];
        if slot.has_reached_store(commit) {
            (slot.stored, slot.since) = (slot.added, commit);
        }
        slot.added = slot.added.max(time);
        self.latest = self.latest.max(time);
    }

    /// Whether only the store may have some element of `key` at `from` or later.
    pub(super) fn needs_store(&self, key: impl Hash, from: i64, commit: u64) -> bool {
        let slot = &self.slots[self.place(key)];
        from <= if slot.has_reached_store(commit) { slot.added } else { slot.stored }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_never_hides_a_stored_element_and_spares_some_searches() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut state, mut added) = (State::new(None), Vec::new());
        let mut recency = Recency::open(&state, 1 << 10).unwrap();
        let (mut commit, mut spared) = (0, 0);
        for now in 0..5000 {
            if now % 1000 == 999 {
                recency.flush(&mut state).unwrap();
                (recency, commit) = (Recency::open(&state, 1 << 10).unwrap(), commit + 2);
            }
            commit += u64::from(random.u8(..20) == 0);
            let (key, time) = (random.u8(..50), now - random.i64(0..30));
            recency.add(key, time, commit);
            added.push((key, time, commit));

            let (key, from) = (random.u8(..50), now - random.i64(0..100));
            let is_stored = |it: &(u8, i64, u64)| it.0 == key && it.1 >= from && it.2 + 1 < commit;
            if !recency.needs_store(key, from, commit) {
                assert!(!added.iter().any(is_stored), "at {now}");
                spared += 1;
            }
        }
        assert!(spared > 2000, "{spared}");
    }
}
