//! A file system in memory that can fill up, fail and lose power.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::Disk;
use super::memory_file::MemoryFile;

type SharedFile = Arc<Mutex<MemoryFile>>;
type Entries = BTreeMap<OsString, SharedFile>;

/// A file system in memory: what an in-memory log runs on, and what tests crash.
///
/// Clones share their files.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    directories: BTreeMap<PathBuf, Directory>,
    capacity: Option<u64>,
    has_only_reserve: bool,
    syncs_until_failure: Option<u64>,
    changes_until_halt: Option<u64>,
    halted: bool,
    syncs: u64,
    bytes_read: u64,
}

#[derive(Default)]
struct Directory {
    entries: Entries,
    durable: Entries,
    unsynced: Vec<EntryChange>,
}

/// A creation, a removal, or both at once for a rename.
struct EntryChange {
    unlink: Option<OsString>,
    link: Option<(OsString, SharedFile)>,
}

impl MemoryDisk {
    /// An empty disk of unlimited size.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cuts the power and returns the disk as it is found afterwards: `seed` decides which
    /// unsynced writes and directory entries were kept, dropped or torn.
    ///
    /// This disk fails every call from now on, so that its users cannot touch the new one.
    #[must_use = "this disk is dead; carry on with the returned one"]
    pub fn crash(&self, seed: u64) -> MemoryDisk {
        let mut rng = Rng::with_seed(seed);
        let mut state = self.state.lock();
        state.halted = true;
        let survivors =
            state.directories.iter().map(|(path, dir)| (path.clone(), dir.crash(&mut rng)));
        let directories = survivors.collect();
        let found = State { directories, capacity: state.capacity, ..State::default() };
        Self { state: Arc::new(Mutex::new(found)) }
    }

    /// Limits the total size of all files. A write past it stores what fits and then fails.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state.lock().capacity = bytes;
    }

    /// Whether only the space is left that is kept back for metadata and markers.
    pub fn fill_up_to_reserve(&self, is_full: bool) {
        self.state.lock().has_only_reserve = is_full;
    }

    /// Lets `syncs` more syncs of files succeed and fails the one after, dropping its writes.
    pub fn fail_sync_after(&self, syncs: u64) {
        self.state.lock().syncs_until_failure = Some(syncs);
    }

    /// Lets `changes` more calls that write or sync succeed, then fails every call, as if the
    /// process had been killed there.
    pub fn halt_after(&self, changes: u64) {
        self.state.lock().changes_until_halt = Some(changes);
    }

    /// Whether a halt or a crash has happened.
    pub fn is_halted(&self) -> bool {
        self.state.lock().halted
    }

    /// Ends a halt, and calls off a halt or a failing sync that has yet to happen.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        (state.halted, state.changes_until_halt, state.syncs_until_failure) = (false, None, None);
    }

    /// Damages a file where it lies, counting bits from its start.
    pub fn flip_bit(&self, path: &Path, bit: u64) -> io::Result<()> {
        let file = self.state.lock().file(path)?;
        let mut file = file.lock();
        *file.content.get_mut((bit / 8) as usize).ok_or(ErrorKind::UnexpectedEof)? ^=
            1 << (bit % 8);
        Ok(())
    }

    /// The total size of all files.
    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used_bytes()
    }

    /// How many times a file or directory was synced.
    pub fn sync_count(&self) -> u64 {
        self.state.lock().syncs
    }

    /// How many bytes were read.
    pub fn bytes_read(&self) -> u64 {
        self.state.lock().bytes_read
    }

    fn running(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        if state.halted {
            Err(io::Error::other("the simulated disk has stopped"))
        } else {
            Ok(state)
        }
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        state.halted |= count_down(&mut state.changes_until_halt);
        drop(state);
        self.running()
    }
}

/// Whether the countdown has just run out.
fn count_down(countdown: &mut Option<u64>) -> bool {
    let ran_out = *countdown == Some(0);
    *countdown = countdown.and_then(|left| left.checked_sub(1));
    ran_out
}

impl State {
    fn directory(&mut self, dir: &Path) -> io::Result<&mut Directory> {
        Ok(self.directories.get_mut(dir).ok_or(ErrorKind::NotFound)?)
    }

    fn entry<'a>(&mut self, path: &'a Path) -> io::Result<(&mut Directory, &'a OsStr)> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.directory(dir)?, name))
    }

    fn file(&mut self, path: &Path) -> io::Result<SharedFile> {
        let (directory, name) = self.entry(path)?;
        Ok(directory.entries.get(name).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn used_bytes(&self) -> u64 {
        let files = self.directories.values().flat_map(|directory| directory.entries.values());
        files.map(|file| file.lock().content.len() as u64).sum()
    }
}

impl Directory {
    fn change(&mut self, unlink: Option<&OsStr>, link: Option<(&OsStr, SharedFile)>) {
        let link = link.map(|(name, file)| (name.to_owned(), file));
        let change = EntryChange { unlink: unlink.map(OsStr::to_owned), link };
        change.apply(&mut self.entries);
        self.unsynced.push(change);
    }

    fn crash(&self, rng: &mut Rng) -> Self {
        let mut entries = self.durable.clone();
        for change in self.unsynced.iter().filter(|_| rng.bool()) {
            change.apply(&mut entries);
        }
        for file in entries.values_mut() {
            let found = file.lock().crash(rng);
            *file = Arc::new(Mutex::new(found));
        }
        Self { durable: entries.clone(), entries, unsynced: Vec::new() }
    }
}

impl EntryChange {
    fn apply(&self, entries: &mut Entries) {
        if let Some(name) = &self.unlink {
            entries.remove(name);
        }
        entries.extend(self.link.clone());
    }
}

impl Disk for MemoryDisk {
    fn create(&self, path: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        let (directory, name) = state.entry(path)?;
        match directory.entries.get(name) {
            Some(file) => file.lock().truncate(0),
            None => directory.change(None, Some((name, SharedFile::default()))),
        }
        Ok(())
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(self.running()?.file(path)?.lock().content.len() as u64)
    }

    fn read_at(&self, path: &Path, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let file = self.running()?.file(path)?;
        let bytes = {
            let file = file.lock();
            let rest = file.content.get(position as usize..).unwrap_or_default();
            rest[..length.min(rest.len())].to_vec()
        };
        self.state.lock().bytes_read += bytes.len() as u64;
        Ok(bytes)
    }

    fn write_at(&self, path: &Path, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut state = self.changing()?;
        let free = state.capacity.map(|capacity| capacity.saturating_sub(state.used_bytes()));
        let file = state.file(path)?;
        let mut file = file.lock();
        let max_size =
            free.map_or(usize::MAX, |free| file.content.len().saturating_add(free as usize));
        let mut position = position as usize;
        for part in parts {
            let fitting = part.len().min(max_size.saturating_sub(position));
            if fitting > 0 {
                file.write(position, &part[..fitting]);
            }
            if fitting < part.len() {
                return Err(ErrorKind::StorageFull.into());
            }
            position += fitting;
        }
        Ok(())
    }

    fn truncate(&self, path: &Path, size: u64) -> io::Result<()> {
        let mut state = self.changing()?;
        state.file(path)?.lock().truncate(size as usize);
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        let file = state.file(path)?;
        state.syncs += 1;
        if count_down(&mut state.syncs_until_failure) {
            file.lock().fail_sync();
            return Err(io::Error::other("simulated input/output error"));
        }
        file.lock().sync();
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if from.parent() != to.parent() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let mut state = self.changing()?;
        let file = state.file(from)?;
        let (directory, name) = state.entry(to)?;
        directory.change(from.file_name(), Some((name, file)));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        state.file(path)?;
        let (directory, name) = state.entry(path)?;
        directory.change(Some(name), None);
        Ok(())
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        for ancestor in dir.ancestors() {
            state.directories.entry(ancestor.to_owned()).or_default();
        }
        Ok(())
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        state.directory(dir)?;
        state.directories.retain(|path, _| !path.starts_with(dir));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut state = self.running()?;
        let files: Vec<_> = state.directory(dir)?.entries.keys().cloned().collect();
        let subdirectories = (state.directories.range(dir.to_owned()..).map(|(path, _)| path))
            .take_while(|path| path.starts_with(dir))
            .filter(|path| path.parent() == Some(dir))
            .filter_map(|path| path.file_name());
        let names = files.iter().map(OsString::as_os_str).chain(subdirectories);
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        names.sort_unstable();
        Ok(names)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        state.syncs += 1;
        let directory = state.directory(dir)?;
        directory.durable = directory.entries.clone();
        directory.unsynced.clear();
        Ok(())
    }

    /// The capacity does not count here, so that writes meet it half way through.
    fn has_room(&self, _dir: &Path, _bytes: u64) -> bool {
        !self.state.lock().has_only_reserve
    }
}

impl fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryDisk").finish_non_exhaustive()
    }
}
