//! One partition's directory: the names in it, and the rule that a failed sync is final.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millstream_protocol::Offset;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, read_file};
use crate::error::{IoContext, Result, StorageError};
use crate::frame::Framed;

pub(crate) const MANIFEST: &str = "manifest";
pub(crate) const CHECKPOINT: &str = "checkpoint";

/// Names a segment. A new one gets a higher serial number than all present, so a position in a
/// segment means the same batch for as long as the file exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub(crate) base_offset: Offset,
    pub(crate) serial: u64,
}

impl SegmentId {
    pub(crate) fn log_name(self) -> String {
        format!("{:020}-{}.log", self.base_offset.0, self.serial)
    }

    pub(crate) fn index_name(self) -> String {
        format!("{:020}-{}.index", self.base_offset.0, self.serial)
    }

    /// The segment that a file belongs to.
    pub(crate) fn of_file(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(".log").or(name.strip_suffix(".index"))?;
        let (base_offset, serial) = stem.split_once('-')?;
        Some(Self { base_offset: Offset(base_offset.parse().ok()?), serial: serial.parse().ok()? })
    }
}

/// Shared by a log and the plans that do its I/O.
#[derive(Debug)]
pub(crate) struct Directory {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) path: PathBuf,
    offline: AtomicBool,
    /// The kernel reports a lost write to only one of two concurrent syncs, so they take turns.
    sync_turn: Mutex<()>,
}

impl Directory {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path, offline: AtomicBool::new(false), sync_turn: Mutex::new(()) }
    }

    pub(crate) fn check_online(&self) -> Result<()> {
        if self.offline.load(Ordering::Acquire) {
            return Err(StorageError::Offline { dir: self.path.clone() });
        }
        Ok(())
    }

    /// Runs a step whose failure leaves it unknown what the disk holds, and so ends the log's use.
    pub(crate) fn critical(
        &self,
        action: &'static str,
        path: &Path,
        step: impl FnOnce(&dyn Disk) -> io::Result<()>,
    ) -> Result<()> {
        let _turn = self.sync_turn.lock();
        self.check_online()?;
        step(&*self.disk).map_err(|cause| {
            self.offline.store(true, Ordering::Release);
            let error = StorageError::Io { action, path: path.to_owned(), cause: Arc::new(cause) };
            tracing::error!("{error}; the partition is offline");
            error
        })
    }

    pub(crate) fn sync_entries(&self) -> Result<()> {
        self.critical("sync", &self.path, |disk| disk.sync_dir(&self.path))
    }

    pub(crate) fn load<T: Framed>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path.join(name);
        let bytes = read_file(&*self.disk, &path).during("read", &path)?;
        bytes.map(|bytes| T::decode(&bytes, &path, 0)).transpose()
    }

    /// Loads a file that only saves work, and so may be missing or torn.
    pub(crate) fn load_hint<T: Framed>(&self, name: &str) -> Option<T> {
        self.load(name).inspect_err(|error| tracing::debug!(%error, "rebuilding a file")).ok()?
    }

    /// Overwrites a file that only saves work, without syncing it.
    pub(crate) fn save_hint(&self, name: &str, frame: &[u8]) {
        let path = self.path.join(name);
        let write = || self.disk.write_hint(&path, 0, frame);
        let saved = write().or_else(|_| self.disk.create(&path).and_then(|()| write()));
        if let Err(error) = saved {
            tracing::debug!(%error, path = %path.display(), "cannot save a rebuildable file");
        }
    }

    /// Removes a file that nothing refers to. If that fails, the next opening tries again.
    pub(crate) fn discard(&self, name: &str) {
        let path = self.path.join(name);
        if let Err(error) = self.disk.remove(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%error, path = %path.display(), "cannot remove an obsolete file");
        }
    }
}
