//! A bounded cache of file descriptors.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// Closing this share of the files at once spreads the cost of finding the oldest.
const EVICTED_SHARE: usize = 8;

#[derive(Debug)]
pub(super) struct OpenFile {
    pub(super) file: File,
    /// The kernel may forget a write error once the file is closed, so it stays open while set.
    unsynced: AtomicBool,
    /// The failure of a sync made to close the file, kept for its writer's next sync.
    unreported: Mutex<Option<io::Error>>,
}

impl OpenFile {
    pub(super) fn mark_unsynced(&self) {
        self.unsynced.store(true, Ordering::SeqCst);
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        let mut unreported = self.unreported.lock();
        self.unsynced.store(false, Ordering::SeqCst);
        unreported.take().map_or_else(|| self.file.sync_data(), Err)
    }

    fn sync_to_close(&self) {
        let mut unreported = self.unreported.lock();
        self.unsynced.store(false, Ordering::SeqCst);
        if let Err(error) = self.file.sync_data() {
            *unreported = Some(error);
            self.mark_unsynced();
        }
    }

    fn is_unsynced(&self) -> bool {
        self.unsynced.load(Ordering::SeqCst)
    }
}

#[derive(Debug)]
pub(super) struct OpenFiles {
    pub(super) limit: usize,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    /// Each file with the value of `uses` when it was last asked for.
    files: HashMap<OsString, (Arc<OpenFile>, u64), foldhash::fast::RandomState>,
    uses: u64,
    /// Counts the times that a path stopped naming its file.
    unlinks: u64,
}

impl OpenFiles {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, table: Mutex::default() }
    }

    pub(super) fn get(&self, path: &Path) -> io::Result<Arc<OpenFile>> {
        loop {
            let unlinks = {
                let mut table = self.table.lock();
                if let Some(file) = table.touch(path) {
                    return Ok(file);
                }
                table.unlinks
            };
            self.make_room();
            let file = OpenOptions::new().read(true).write(true).open(path)?;
            let mut table = self.table.lock();
            // Otherwise the path may have been given to another file since it was opened.
            if table.unlinks == unlinks {
                let file = OpenFile { file, unsynced: false.into(), unreported: None.into() };
                let uses = table.uses;
                let entry = table.files.entry(path.into()).or_insert((Arc::new(file), uses));
                return Ok(entry.0.clone());
            }
        }
    }

    /// Call after `path` was removed or replaced.
    pub(super) fn forget(&self, path: &Path) {
        let mut table = self.table.lock();
        table.unlinks += 1;
        let forgotten = table.files.remove(path.as_os_str());
        // Closing a removed file frees its blocks, which takes too long to do under the lock.
        drop(table);
        drop(forgotten);
    }

    /// Call after `dir` was removed.
    pub(super) fn forget_under(&self, dir: &Path) {
        let mut table = self.table.lock();
        table.unlinks += 1;
        let forgotten: Vec<_> =
            table.files.extract_if(|path, _| Path::new(path).starts_with(dir)).collect();
        drop(table);
        drop(forgotten);
    }

    /// Closes the least recently used files, sparing those in use and, if it can, unsynced ones.
    fn make_room(&self) {
        let mut table = self.table.lock();
        if table.files.len() < self.limit {
            return;
        }
        let mut closed = table.evict_synced(self.limit.div_ceil(EVICTED_SHARE));
        if closed.is_empty() {
            let oldest = table.idle().min_by_key(|(_, used)| *used).map(|(file, _)| file.clone());
            drop(table);
            if let Some(file) = oldest {
                file.sync_to_close();
            }
            table = self.table.lock();
            closed = table.evict_synced(1);
        }
        drop(table);
        drop(closed);
    }
}

impl Table {
    fn touch(&mut self, path: &Path) -> Option<Arc<OpenFile>> {
        self.uses += 1;
        let (file, used) = self.files.get_mut(path.as_os_str())?;
        *used = self.uses;
        Some(file.clone())
    }

    fn idle(&self) -> impl Iterator<Item = &(Arc<OpenFile>, u64)> {
        self.files.values().filter(|(file, _)| Arc::strong_count(file) == 1)
    }

    fn evict_synced(&mut self, count: usize) -> Vec<Arc<OpenFile>> {
        let synced = self.idle().filter(|(file, _)| !file.is_unsynced());
        let mut last_uses: Vec<u64> = synced.map(|(_, used)| *used).collect();
        last_uses.sort_unstable();
        let Some(&cutoff) = last_uses.iter().take(count).next_back() else { return Vec::new() };
        let evicted = self.files.extract_if(|_, (file, used)| {
            *used <= cutoff && Arc::strong_count(file) == 1 && !file.is_unsynced()
        });
        evicted.map(|(_, (file, _))| file).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_within_its_limit_even_when_every_file_is_unsynced() {
        let dir = tempfile::tempdir().unwrap();
        let files = OpenFiles::new(16);
        for number in 0..40 {
            let path = dir.path().join(number.to_string());
            File::create(&path).unwrap();
            files.get(&path).unwrap().mark_unsynced();
            assert!(files.table.lock().files.len() <= 16);
        }
    }
}
