//! The latest offset of each key, in bounded memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use millstream_protocol::Offset;
use millstream_protocol::batch::{BatchError, Records};

type Fingerprint = [u64; 2];

/// A slot of the hash table and its control byte, and half as much again while the table grows.
const BYTES_PER_SLOT: usize = (size_of::<(Fingerprint, Offset)>() + 1) * 3 / 2;

/// Keys are held as 128 bits of SipHash under a fresh secret, so their size does not matter and
/// no producer can make two of them collide.
pub(super) struct KeyMap {
    hashers: [RandomState; 2],
    latest: HashMap<Fingerprint, Offset, foldhash::fast::RandomState>,
    max_keys: usize,
}

impl KeyMap {
    pub(super) fn new(max_bytes: usize) -> Self {
        // The table has a power of two of slots, and fills seven eighths of them.
        let slots = 1usize << (max_bytes / BYTES_PER_SLOT).max(2).ilog2();
        Self {
            hashers: Default::default(),
            latest: HashMap::default(),
            max_keys: slots - slots.div_ceil(8),
        }
    }

    /// Adds records in order. If the map fills up, gives the offset of the first one left out.
    pub(super) fn insert_all(
        &mut self,
        mut records: Records,
    ) -> Result<Option<Offset>, BatchError> {
        while let Some(record) = records.next() {
            let record = record?;
            let Some(fingerprint) = record.key.map(|key| self.fingerprint(key)) else { continue };
            // `insert` would grow a full table even to replace a value.
            if let Some(latest) = self.latest.get_mut(&fingerprint) {
                *latest = record.offset;
            } else if self.latest.len() < self.max_keys {
                self.latest.insert(fingerprint, record.offset);
            } else {
                return Ok(Some(record.offset));
            }
        }
        Ok(None)
    }

    pub(super) fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(&self.fingerprint(key)).is_some_and(|&latest| latest > offset)
    }

    fn fingerprint(&self, key: &[u8]) -> Fingerprint {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}
