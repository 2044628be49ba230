//! One file of a [`MemoryDisk`](super::MemoryDisk), and what a power cut leaves of it.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct MemoryFile {
    /// What reads see.
    pub(super) content: Vec<u8>,
    durable_size: usize,
    unsynced: BTreeMap<usize, OlderSector>,
    /// The durable content of sectors that a failed sync dropped. As on Linux, reads still see
    /// the new content, and no later sync writes it unless it is written again.
    dropped: BTreeMap<usize, Vec<u8>>,
}

/// What a sector held before. Bytes past the end of these read as zeros.
struct OlderSector {
    durable: Vec<u8>,
    /// Before its latest change, if it changed more than once since the last sync.
    previous: Option<Vec<u8>>,
}

impl MemoryFile {
    pub(super) fn write(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        self.remember(position.min(self.content.len())..end);
        if position > self.content.len() {
            self.content.resize(position, 0);
        }
        let (overwriting, appending) = bytes.split_at(end.min(self.content.len()) - position);
        self.content[position..][..overwriting.len()].copy_from_slice(overwriting);
        self.content.extend_from_slice(appending);
    }

    pub(super) fn truncate(&mut self, size: usize) {
        self.remember(size.min(self.content.len())..size.max(self.content.len()));
        self.content.resize(size, 0);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.clear();
        self.durable_size = self.content.len();
    }

    pub(super) fn fail_sync(&mut self) {
        let unsynced = std::mem::take(&mut self.unsynced);
        self.dropped.extend(unsynced.into_iter().map(|(sector, older)| (sector, older.durable)));
    }

    /// The file as it is found after a power cut.
    pub(super) fn crash(&self, rng: &mut Rng) -> Self {
        let (durable, current) = (self.durable_size, self.content.len());
        let size = match rng.u8(..3) {
            0 => durable,
            1 => current,
            _ => rng.usize(durable.min(current)..=durable.max(current)),
        };
        let mut content = self.content.clone();
        content.resize(size, 0);
        let lost_percent = [0, 10, 50, 100][rng.usize(..4)];
        for (&sector, older) in &self.unsynced {
            if rng.u8(..100) >= lost_percent {
                continue;
            }
            let previous = older.previous.as_ref().filter(|_| rng.bool());
            restore(&mut content, sector, previous.unwrap_or(&older.durable));
            // A newly allocated sector may show what the disk held before.
            if sector * SECTOR_BYTES >= durable && rng.u8(..4) == 0 {
                rng.fill(&mut content[sector_range(sector, size)]);
            }
        }
        for (&sector, durable) in &self.dropped {
            restore(&mut content, sector, durable);
        }
        Self { content, durable_size: size, ..Self::default() }
    }

    fn remember(&mut self, changing: Range<usize>) {
        if changing.is_empty() {
            return;
        }
        for sector in changing.start / SECTOR_BYTES..changing.end.div_ceil(SECTOR_BYTES) {
            let current = self.content[sector_range(sector, self.content.len())].to_vec();
            match self.unsynced.get_mut(&sector) {
                Some(older) => older.previous = Some(current),
                None => {
                    let durable = self.dropped.remove(&sector).unwrap_or(current);
                    self.unsynced.insert(sector, OlderSector { durable, previous: None });
                }
            }
        }
    }
}

fn sector_range(sector: usize, file_size: usize) -> Range<usize> {
    (sector * SECTOR_BYTES).min(file_size)..((sector + 1) * SECTOR_BYTES).min(file_size)
}

fn restore(content: &mut [u8], sector: usize, older: &[u8]) {
    let range = sector_range(sector, content.len());
    let target = &mut content[range];
    let kept = older.len().min(target.len());
    target[..kept].copy_from_slice(&older[..kept]);
    target[kept..].fill(0);
}
