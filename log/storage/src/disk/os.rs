//! The real file system.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::buffer::spare_capacity;
use rustix::io::{pread, pwritev, retry_on_intr};
use rustix::process::{Resource, getrlimit};

use super::open_files::OpenFiles;
use super::{Disk, Space, parent_of};

/// By default, files take at most this share of the process's descriptors.
const DESCRIPTOR_SHARE: usize = 4;
const MAX_DEFAULT_OPEN_FILES: usize = 16_384;
/// For directories, locks, listeners and the files that calls hold beyond the cache.
const RESERVED_DESCRIPTORS: usize = 64;
/// The space that appends leave free: a share of the file system, up to a fixed size.
const RESERVED_SHARE: u64 = 32;
const MAX_RESERVED_BYTES: u64 = 64 << 20;
/// How much may be appended before free space is measured again.
const MAX_UNMEASURED_BYTES: u64 = 4 << 20;

/// The real file system, with a bound on open files.
///
/// It keeps files open by path, so a file that it has used must be renamed or removed only through
/// it, and always be spelled the same way.
#[derive(Debug)]
pub struct OsDisk {
    files: OpenFiles,
    unmeasured_allowance: AtomicU64,
}

impl OsDisk {
    /// Keeps open at most a quarter of the files that the process may.
    pub fn new() -> Self {
        Self::with_max_open_files(
            (allowed_descriptors() / DESCRIPTOR_SHARE).min(MAX_DEFAULT_OPEN_FILES),
        )
    }

    /// Keeps open at most `limit` files, besides those that calls are using at the moment.
    pub fn with_max_open_files(limit: usize) -> Self {
        Self { files: OpenFiles::new(limit), unmeasured_allowance: AtomicU64::new(0) }
    }
}

impl Default for OsDisk {
    fn default() -> Self {
        Self::new()
    }
}

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> io::Result<()> {
        File::create(path).map(drop)
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn read_at(&self, path: &Path, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let open = self.files.get(path)?;
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let next = position + bytes.len() as u64;
            if retry_on_intr(|| pread(&open.file, spare_capacity(&mut bytes), next))? == 0 {
                break;
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn write_at(&self, path: &Path, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let open = self.files.get(path)?;
        let written = write_all_vectored(&open.file, position, parts);
        open.mark_unsynced();
        written
    }

    fn write_hint(&self, path: &Path, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.files.get(path)?.file.write_all_at(bytes, position)
    }

    fn truncate(&self, path: &Path, size: u64) -> io::Result<()> {
        let open = self.files.get(path)?;
        let truncated = open.file.set_len(size);
        open.mark_unsynced();
        truncated
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.files.get(path)?.sync()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)?;
        self.files.forget(from);
        self.files.forget(to);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)?;
        self.files.forget(path);
        Ok(())
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        let parent = parent_of(dir);
        if !parent.exists() && parent != dir {
            self.create_dir_all(parent)?;
        }
        fs::create_dir_all(dir)?;
        // Also if it was there: whoever created it may have died before syncing.
        self.sync_dir(parent)
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        let removed = fs::remove_dir_all(dir);
        self.files.forget_under(dir);
        removed
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(dir)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn has_room(&self, dir: &Path, bytes: u64) -> bool {
        let allowance = &self.unmeasured_allowance;
        let spend = |left: u64| left.checked_sub(bytes);
        if allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok() {
            return true;
        }
        // Where free space cannot be measured, the write itself will tell.
        let Some(space) = self.space(dir) else { return true };
        let reserved = (space.total_bytes / RESERVED_SHARE).min(MAX_RESERVED_BYTES);
        let spare = space.free_bytes.checked_sub(reserved.saturating_add(bytes));
        allowance.store((spare.unwrap_or(0) / 2).min(MAX_UNMEASURED_BYTES), Ordering::Relaxed);
        spare.is_some()
    }

    fn spare_descriptors(&self) -> usize {
        allowed_descriptors().saturating_sub(self.files.limit + RESERVED_DESCRIPTORS).max(1)
    }

    fn space(&self, dir: &Path) -> Option<Space> {
        let measured = rustix::fs::statvfs(dir).ok().filter(|it| it.f_blocks > 0)?;
        Some(Space {
            total_bytes: measured.f_blocks.saturating_mul(measured.f_frsize),
            free_bytes: measured.f_bavail.saturating_mul(measured.f_frsize),
        })
    }
}

fn allowed_descriptors() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .and_then(|limit| limit.try_into().ok())
        .unwrap_or(usize::MAX)
}

fn write_all_vectored(file: &File, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
    let mut slices: Vec<_> =
        parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
    let mut unwritten = &mut slices[..];
    while !unwritten.is_empty() {
        let written = retry_on_intr(|| pwritev(file, unwritten, position))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        position += written as u64;
        IoSlice::advance_slices(&mut unwritten, written);
    }
    Ok(())
}
