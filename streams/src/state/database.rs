//! The one RocksDB database of an instance.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use millstream_core::{Error, ErrorKind};
use rocksdb::{ColumnFamily, ColumnFamilyDescriptor, DB, WriteBatch, WriteOptions};
use tokio::sync::{Mutex, SetOnce};

use super::{StateDirectory, tuning};
use crate::budget::Budget;

/// Left in a database that turned out to be damaged, so that opening it again rebuilds it.
const DAMAGED_FILE: &str = "DAMAGED";
/// Far shorter than a changelog keeps tombstones, or a crash could cost a quiet store a rebuild.
const FLUSH_INTERVAL: Duration = Duration::from_mins(10);

/// All of an instance's stores, a column family each, within one memory budget.
pub(crate) struct Database {
    pub(super) db: DB,
    families: Vec<String>,
    /// Held through each piece of blocking work, so that one whose caller was cancelled cannot
    /// land after a later one.
    turn: Arc<Mutex<()>>,
    /// The first sign that it must be rebuilt.
    damage: SetOnce<Error>,
    /// Declared after `db`, which must close before another instance may have the directory.
    directory: Option<Arc<StateDirectory>>,
}

impl Database {
    /// Opens the database in `directory`, or in memory. It blocks.
    pub(crate) fn open(
        directory: Option<Arc<StateDirectory>>,
        stores: &[Arc<str>],
        budget: Budget,
    ) -> Result<Arc<Self>, Error> {
        let mut options = tuning::options(budget.memtable_bytes(), budget.block_cache_bytes());
        let path = match &directory {
            Some(directory) => directory.database_path(),
            None => {
                options
                    .set_env(&rocksdb::Env::mem_env().map_err(|e| Error::new(ErrorKind::Io, e))?);
                // The crate creates the path on the real disk even so. This one is always there.
                std::env::temp_dir()
            }
        };
        let open = || {
            // Stores that the app no longer has must be opened too, and keep their data.
            let existing = DB::list_cf(&options, &path).unwrap_or_default();
            let names: BTreeSet<_> =
                stores.iter().map(|name| family(name)).chain(existing).collect();
            let describe = |name| ColumnFamilyDescriptor::new(name, options.clone());
            DB::open_cf_descriptors(&options, &path, names.into_iter().map(describe))
        };
        let rebuild = |cause: &dyn Display| {
            tracing::warn!("rebuilding damaged state in {}: {cause}", path.display());
            std::fs::remove_dir_all(&path)
        };
        if directory.is_some() && path.join(DAMAGED_FILE).exists() {
            rebuild(&"it could not be read")?;
        }
        let db = match open() {
            Err(error) if is_damage(&error) && directory.is_some() => {
                rebuild(&error)?;
                open()
            }
            opened => opened,
        };
        let db = db.map_err(|cause| Error::new(ErrorKind::Io, format!("local state: {cause}")))?;
        let families = stores.iter().map(|name| family(name)).collect();
        Ok(Arc::new(Self { db, families, turn: Arc::default(), damage: SetOnce::new(), directory }))
    }

    pub(super) fn failed(&self, cause: rocksdb::Error) -> Error {
        let damaged = self.directory.as_ref().filter(|_| is_damage(&cause));
        let error = |advice| Error::new(ErrorKind::Io, format!("local state: {cause}{advice}"));
        match damaged.map(|it| File::create(it.database_path().join(DAMAGED_FILE))) {
            Some(Ok(_)) => _ = self.damage.set(error("")),
            Some(Err(_)) => return error("; delete it, and the app rebuilds it from the log"),
            None => {}
        }
        error("")
    }

    /// Whether opening it again would rebuild it.
    pub(crate) fn is_damaged(&self) -> bool {
        self.damage.initialized()
    }

    /// Waits until it is found damaged, by whoever reads or writes it.
    pub(crate) async fn damage(&self) -> Error {
        self.damage.wait().await.clone()
    }

    pub(super) fn family(&self, family: &str) -> &ColumnFamily {
        self.db.cf_handle(family).expect("every store is opened with the database")
    }

    /// The changelogs stand in for a write-ahead log: a crash takes each store back to an earlier
    /// commit, from which it catches up. It blocks.
    pub(super) fn write(&self, batch: WriteBatch) -> Result<(), Error> {
        let mut unlogged = WriteOptions::default();
        unlogged.disable_wal(true);
        self.db.write_opt(batch, &unlogged).map_err(|cause| self.failed(cause))
    }

    /// Makes what has been written to a store survive a crash. It blocks.
    pub(super) fn flush(&self, family: &str) -> Result<(), Error> {
        self.db.flush_cf(self.family(family)).map_err(|cause| self.failed(cause))
    }

    /// Flushes stores that are written too seldom to fill their memtables, until that fails.
    pub(crate) async fn keep_flushed(self: &Arc<Self>) -> Error {
        loop {
            tokio::time::sleep(FLUSH_INTERVAL).await;
            let database = self.clone();
            let flush = move || database.families.iter().try_for_each(|it| database.flush(it));
            if let Err(error) = self.in_turn(flush).await {
                return error;
            }
        }
    }

    /// Runs `work` off the async threads, after all work asked for earlier.
    pub(super) async fn in_turn<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<R, Error> + Send + 'static,
    ) -> Result<R, Error> {
        let turn = self.turn.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
        done.map_err(|cause| Error::new(ErrorKind::Panicked, cause))?
    }
}

/// The prefix keeps a store named `default` apart from RocksDB's own family.
pub(super) fn family(store: &str) -> String {
    format!("store/{store}")
}

/// RocksDB reports a missing file as it does a full disk, which rebuilding would not help.
fn is_damage(error: &rocksdb::Error) -> bool {
    error.kind() == rocksdb::ErrorKind::Corruption || error.as_ref().contains("No such file")
}
