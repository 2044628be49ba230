//! The file system as the log sees it, so that tests can crash it.

mod memory;
mod memory_file;
mod open_files;
mod os;

use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};

pub use memory::MemoryDisk;
pub use os::OsDisk;

/// Files addressed by path. Every call blocks.
///
/// A file's content is durable after [`sync`](Self::sync), and its name after
/// [`sync_dir`](Self::sync_dir). Until then a power cut may keep any part of either, in any
/// order, except that it never splits a rename or an aligned sector of 512 bytes.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Creates an empty file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<()>;

    /// The size of a file in bytes.
    fn size(&self, path: &Path) -> io::Result<u64>;

    /// Reads `length` bytes from `position`, or fewer if the file ends first.
    fn read_at(&self, path: &Path, position: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Writes `parts` back to back into an existing file. After an error some may be written.
    fn write_at(&self, path: &Path, position: u64, parts: &[&[u8]]) -> io::Result<()>;

    /// Like [`write_at`](Self::write_at), for bytes that no later sync has to vouch for.
    fn write_hint(&self, path: &Path, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(path, position, &[bytes])
    }

    /// Cuts a file to `size` bytes.
    fn truncate(&self, path: &Path, size: u64) -> io::Result<()>;

    /// Makes a file's content durable. After a failure, writes since the last sync may be lost
    /// even though they can still be read and later syncs succeed.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Renames a file within its directory, replacing `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Durably creates a directory and its missing ancestors.
    fn create_dir_all(&self, dir: &Path) -> io::Result<()>;

    /// Removes a directory with all that is in it. A crash may leave part of it.
    fn remove_dir_all(&self, dir: &Path) -> io::Result<()>;

    /// The sorted names of a directory's files and subdirectories.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes the creations, renames and removals of files in a directory durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Whether `bytes` more fit under `dir` without using the space that is kept back so that
    /// metadata and retention still work on a full disk.
    fn has_room(&self, dir: &Path, bytes: u64) -> bool;

    /// The size of the file system that holds `dir`, if it can be measured.
    fn space(&self, _dir: &Path) -> Option<Space> {
        None
    }

    /// How many file descriptors the rest of the process can take without starving this disk.
    fn spare_descriptors(&self) -> usize {
        usize::MAX
    }
}

/// The size of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// All of it.
    pub total_bytes: u64,
    /// What this process may still use.
    pub free_bytes: u64,
}

/// Reads a whole small file, or gives `None` if there is none.
pub fn read_file(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    match disk.size(path) {
        Ok(size) => disk.read_at(path, 0, size as usize).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Durably replaces a small file. A crash leaves the old content or the new, and perhaps a file
/// of the same name plus `.tmp`.
pub fn replace_file(disk: &dyn Disk, path: &Path, content: &[u8]) -> io::Result<()> {
    let staged = stage_file(disk, path, content)?;
    disk.rename(&staged, path)?;
    disk.sync_dir(parent_of(path))
}

/// Writes and syncs the file that a rename will turn into `path`.
pub(crate) fn stage_file(disk: &dyn Disk, path: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let staged = path.with_added_extension("tmp");
    disk.create(&staged)?;
    let written = disk.write_at(&staged, 0, &[content]).and_then(|()| disk.sync(&staged));
    if written.is_err() {
        // The first error is the one to report.
        let _ = disk.remove(&staged);
    }
    written.map(|()| staged)
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
