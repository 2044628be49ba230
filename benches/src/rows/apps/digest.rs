//! Compares an app's output with what it should be, in any order.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;

/// Stands for a multiset of records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Digest {
    pub(super) records: u64,
    hashes: u64,
}

impl Digest {
    pub(super) fn with(self, key: &[u8], value: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        (key, value).hash(&mut hasher);
        Self { records: self.records + 1, hashes: self.hashes.wrapping_add(hasher.finish()) }
    }

    pub(super) fn of_json(
        records: impl IntoIterator<Item = (impl AsRef<[u8]>, impl Serialize)>,
    ) -> Self {
        records.into_iter().fold(Self::default(), |digest, (key, value)| {
            digest.with(key.as_ref(), &serde_json::to_vec(&value).expect("results are plain data"))
        })
    }
}

/// What an output topic must hold.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    /// Each of these records, once.
    Stream(Digest),
    /// These as the last of their keys, with any number of updates before them.
    Table(Digest),
}
