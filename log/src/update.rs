//! The elements of a table.

use crate::record::keyed;
use crate::{Keyed, NewRecord};

/// A change to a table: a key's new value, or its deletion.
///
/// A stream of them is a table. Like a [`Keyed`], it is in the task that its key belongs to, and
/// its key cannot be changed. A topic's sink writes a deletion as a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update<K, V> {
    key: K,
    value: Option<V>,
}

/// A change to the row of a key that the stream really is partitioned by.
pub fn update<K, V>(key: K, value: Option<V>) -> Update<K, V> {
    Update { key, value }
}

impl<K, V> Update<K, V> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The new value, or `None` if the row is deleted.
    pub fn value(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// Takes the key and the value.
    pub fn into_parts(self) -> (K, Option<V>) {
        (self.key, self.value)
    }

    /// Replaces the value, if there is one, keeping the key.
    pub fn map_value<U>(self, f: impl FnOnce(V) -> U) -> Update<K, U> {
        Update { key: self.key, value: self.value.map(f) }
    }

    /// Turns it into a deletion unless `keep` is true of its value. Filter a table with
    /// `map(|row| row.filter(..))`: dropping the update would leave the older value in place.
    #[must_use]
    pub fn filter(self, keep: impl FnOnce(&V) -> bool) -> Self {
        Update { key: self.key, value: self.value.filter(keep) }
    }

    /// The new row as an event, or `None` for a deletion.
    pub fn into_keyed(self) -> Option<Keyed<K, V>> {
        Some(keyed(self.key, self.value?))
    }
}

impl<K, V> From<Keyed<K, V>> for Update<K, V> {
    fn from(keyed: Keyed<K, V>) -> Self {
        let (key, value) = keyed.into_parts();
        Self { key, value: Some(value) }
    }
}

impl<K, V> From<Update<K, V>> for NewRecord<K, V> {
    fn from(Update { key, value }: Update<K, V>) -> Self {
        match value {
            Some(value) => Self::new(key, value),
            None => Self::tombstone(key),
        }
    }
}
