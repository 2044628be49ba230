//! Decoded values in front of a store.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;
use millstream_core::Error;
use millstream_core::host::Stamp;

/// A decoded value is taken to need this many times its encoded size.
const DECODED_GROWTH: usize = 2;

/// A value changed since the last barrier.
pub(crate) struct Dirty<V> {
    pub(crate) value: V,
    /// The stamp of the latest element that changed it.
    pub(crate) stamp: Stamp,
}

/// A write-back cache. Changed values stay until a barrier seals them, and sealed ones until
/// their commit has reached the store, so a miss can always be answered from there.
///
/// Clean values age in two generations, which costs no bookkeeping per access.
pub(crate) struct Cache<K, V> {
    dirty: HashMap<K, Dirty<V>>,
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    /// An estimate, from the encoded size of the entries last sealed.
    entry_bytes: usize,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub(crate) fn new() -> Self {
        let (dirty, young, old) = Default::default();
        Self { dirty, young, old, entry_bytes: Self::entry_bytes(64) }
    }

    fn entry_bytes(encoded_bytes: usize) -> usize {
        size_of::<(K, Dirty<V>)>() + DECODED_GROWTH * encoded_bytes
    }

    /// The value to change, from the cache or else from `load`.
    #[inline]
    pub(crate) fn update(
        &mut self,
        key: K,
        stamp: Stamp,
        load: impl FnOnce(&K) -> Result<V, Error>,
    ) -> Result<&mut V, Error> {
        let dirty = match self.dirty.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let key = entry.key();
                let cached = self.young.remove(key).or_else(|| self.old.remove(key));
                let value = cached.map_or_else(|| load(key), Ok)?;
                entry.insert(Dirty { value, stamp })
            }
        };
        if stamp.time > dirty.stamp.time {
            dirty.stamp = stamp;
        }
        Ok(&mut dirty.value)
    }

    /// Whether changed values fill their third of `budget_bytes`, so that a commit is due.
    #[inline]
    pub(crate) fn is_full(&self, budget_bytes: usize) -> bool {
        self.dirty.len() * self.entry_bytes > budget_bytes / 3
    }

    /// Drops the older clean values if the younger fill their third of `budget_bytes`.
    /// Everything sealed so far must have reached the store.
    pub(crate) fn evict(&mut self, budget_bytes: usize) {
        if self.young.len() * self.entry_bytes > budget_bytes / 3 {
            self.old = std::mem::take(&mut self.young);
        }
    }

    /// Passes each changed value to `seal`, which gives its encoded size, or `None` to forget it.
    pub(crate) fn seal(
        &mut self,
        mut seal: impl FnMut(&K, &Dirty<V>) -> Result<Option<usize>, Error>,
    ) -> Result<(), Error> {
        let (mut kept, mut encoded_bytes) = (0, 0);
        for (key, dirty) in self.dirty.drain() {
            if let Some(bytes) = seal(&key, &dirty)? {
                (kept, encoded_bytes) = (kept + 1, encoded_bytes + bytes);
                self.young.insert(key, dirty.value);
            }
        }
        if let Some(mean_bytes) = encoded_bytes.checked_div(kept) {
            self.entry_bytes = Self::entry_bytes(mean_bytes);
        }
        Ok(())
    }

    /// Forgets the clean values that will not be needed again.
    pub(crate) fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.young.retain(|key, _| keep(key));
        self.old.retain(|key, _| keep(key));
    }
}
