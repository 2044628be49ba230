//! The lock that makes a process the owner of a directory.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const LOCK: &str = "lock";

/// An exclusive lock on a file, which the kernel releases if the process dies.
#[derive(Debug)]
pub(super) struct FileLock(File);

impl FileLock {
    /// Locks `file`, unless it is locked already, by this process or by another.
    pub(super) fn try_new(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        _ = self.0.unlock();
    }
}

/// Becomes the owner of `directory`, unless it has one.
pub(super) fn try_own(directory: &Path) -> io::Result<Option<FileLock>> {
    let file =
        File::options().write(true).create(true).truncate(false).open(directory.join(LOCK))?;
    let lock = FileLock::try_new(file)?;
    if let Some(FileLock(file)) = &lock {
        // The pid is only for messages, so a full disk must not stop the log from opening. A
        // fixed width replaces the previous owner's in one write.
        _ = file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);
    }
    Ok(lock)
}

/// Names the latest owner of `directory`, for messages.
pub(super) fn describe_owner(directory: &Path) -> String {
    let text = fs::read_to_string(directory.join(LOCK)).unwrap_or_default();
    text.trim().parse::<u32>().map_or("another process".into(), |pid| format!("pid {pid}"))
}
