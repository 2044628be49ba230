//! A disk that can be taken away from those who use it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use millstream_storage::{Disk, Space};
use parking_lot::RwLock;

/// Work on a blocking thread cannot be cancelled. Fencing its disk makes sure that it no longer
/// touches files that are about to be reopened, removed or handed to another process.
#[derive(Debug)]
pub(crate) struct FencedDisk(RwLock<Option<Arc<dyn Disk>>>);

impl FencedDisk {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Some(disk))))
    }

    /// Waits for the calls under way, and fails all later ones.
    pub(crate) fn fence(&self) {
        self.0.write().take();
    }
}

macro_rules! unless_fenced {
    ($(fn $call:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $call(&self, $($argument: $type),*) -> io::Result<$output> {
            match &*self.0.read() {
                Some(disk) => disk.$call($($argument),*),
                None => Err(io::Error::other("the log has been closed")),
            }
        }
    )*};
}

impl Disk for FencedDisk {
    unless_fenced! {
        fn create(path: &Path) -> ();
        fn size(path: &Path) -> u64;
        fn read_at(path: &Path, position: u64, length: usize) -> Vec<u8>;
        fn write_at(path: &Path, position: u64, parts: &[&[u8]]) -> ();
        fn write_hint(path: &Path, position: u64, bytes: &[u8]) -> ();
        fn truncate(path: &Path, size: u64) -> ();
        fn sync(path: &Path) -> ();
        fn rename(from: &Path, to: &Path) -> ();
        fn remove(path: &Path) -> ();
        fn create_dir_all(dir: &Path) -> ();
        fn remove_dir_all(dir: &Path) -> ();
        fn list(dir: &Path) -> Vec<String>;
        fn sync_dir(dir: &Path) -> ();
    }

    fn space(&self, dir: &Path) -> Option<Space> {
        self.0.read().as_ref()?.space(dir)
    }

    fn spare_descriptors(&self) -> usize {
        self.0.read().as_ref().map_or(0, |disk| disk.spare_descriptors())
    }

    fn has_room(&self, dir: &Path, bytes: u64) -> bool {
        self.0.read().as_ref().is_none_or(|disk| disk.has_room(dir, bytes))
    }
}
