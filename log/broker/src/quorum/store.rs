//! A member's log, vote and snapshot: on disk to survive, and in memory to be read.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::sync::Arc;

use millstream_cluster::{DiskId, versioned};
use millstream_protocol::{LeaderEpoch, Offset};
use millstream_storage::{Disk, LogConfig, PartitionLog};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::files::{self, Lineage, SNAPSHOT};
use super::types::{Applied, Ballot, Entry, EntryId, Member, Types};
use crate::fenced_disk::FencedDisk;
use crate::host::Host;
use crate::partition::{for_each_record, refusal};

const VOTE: &str = "vote";
const SEGMENT_BYTES: u64 = 128 << 10;
/// A snapshot follows this many bytes of entries, or as many as the last snapshot had.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 16 << 10;

/// One opening of the files. An entry's index is its offset in the log.
pub(super) struct Store {
    host: Arc<Host>,
    disk: Arc<FencedDisk>,
    dir: PathBuf,
    /// Held throughout each write, also of the snapshot.
    log: Mutex<PartitionLog>,
    memory: Mutex<Memory>,
}

struct Memory {
    ballot: Ballot,
    snapshot: Arc<Applied>,
    /// The entry before the first in `entries`.
    purged: EntryId,
    entries: VecDeque<Entry>,
    bytes_until_snapshot: usize,
}

impl Store {
    /// Blocks while it reads everything.
    pub(super) fn open(host: &Arc<Host>, lineage: Lineage, own: Member) -> io::Result<Arc<Self>> {
        let (disk, dir) = (FencedDisk::new(host.disk.clone()), lineage.dir(&host.dir));
        let path = dir.join(SNAPSHOT);
        let snapshot: Arc<Applied> =
            files::load(&*disk, &path)?.ok_or_else(|| files::in_file(&path, "it is missing"))?;
        let config = LogConfig {
            segment_bytes: SEGMENT_BYTES,
            segment_ms: u64::MAX,
            retention_ms: None,
            may_use_reserved_space: true,
            ..LogConfig::default()
        };
        let log = PartitionLog::open(disk.clone(), dir.join("log"), config, host.wall_ms());
        let log = log.map_err(io::Error::other)?;
        let (mut entries, mut bytes) = (VecDeque::<Entry>::new(), 0);
        let offsets = Offset(snapshot.last.index + 1).min(log.end_offset())..log.end_offset();
        let read = |request| log.read(request).map_err(refusal);
        for_each_record(offsets, read, |record| {
            let value = record.value.unwrap_or_default();
            entries.push_back(versioned::decode(value)?);
            bytes += value.len();
            Ok(())
        })
        .map_err(|it| io::Error::other(format!("{}: {it}", dir.join("log").display())))?;
        let term = entries.back().map_or(snapshot.last, |entry| entry.id).term;
        let nobody = Member { disk: DiskId(uuid::Uuid::nil()), ..own };
        let ballot = files::load(&*disk, &dir.join(VOTE))?;
        let ballot = ballot.unwrap_or(Ballot { term, candidate: nobody, has_won: false });
        let allowance = (disk.size(&path)? as usize).max(MIN_BYTES_BETWEEN_SNAPSHOTS);
        let bytes_until_snapshot = allowance.saturating_sub(bytes);
        let memory =
            Memory { ballot, purged: snapshot.last, snapshot, entries, bytes_until_snapshot };
        let (log, memory) = (Mutex::new(log), Mutex::new(memory));
        Ok(Arc::new(Self { host: host.clone(), disk, dir, log, memory }))
    }

    /// Blocks until nothing that this opening began can touch the files.
    pub(super) fn close(&self) {
        self.disk.fence();
    }

    pub(super) fn snapshot(&self) -> Arc<Applied> {
        self.memory.lock().snapshot.clone()
    }

    /// The state after every entry, committed or not.
    pub(super) fn replay(&self) -> Applied {
        let memory = self.memory.lock();
        let mut state = Applied::clone(&memory.snapshot);
        for entry in memory.entries.iter().filter(|it| it.id.index > memory.snapshot.last.index) {
            state.apply(entry.clone());
        }
        state
    }

    pub(super) fn is_snapshot_due(&self) -> bool {
        self.memory.lock().bytes_until_snapshot == 0
    }

    /// Stores `state` unless a later one is stored, and frees the entries that it replaces.
    pub(super) async fn save_snapshot(self: &Arc<Self>, state: Arc<Applied>) -> io::Result<()> {
        self.write(move |store, log| {
            if state.last.index <= store.snapshot().last.index {
                return Ok(());
            }
            let bytes = files::save(&*store.disk, &store.dir.join(SNAPSHOT), &state)?;
            let kept_from = Offset(state.last.index + 1).min(log.end_offset());
            let mut memory = store.memory.lock();
            memory.bytes_until_snapshot = bytes.max(MIN_BYTES_BETWEEN_SNAPSHOTS);
            memory.snapshot = state;
            drop(memory);
            log.trim(kept_from).and_then(|_| log.sync()).map(drop).map_err(io::Error::other)
        })
        .await
    }

    pub(super) async fn store_entries(self: &Arc<Self>, entries: Vec<Entry>) -> io::Result<()> {
        self.write(|store, log| store.append_to(log, entries)).await
    }

    /// Frees the memory of entries that a snapshot has replaced.
    pub(super) fn forget_through(&self, last: EntryId) {
        let mut memory = self.memory.lock();
        memory.entries.retain(|entry| entry.id.index > last.index);
        memory.purged = last;
    }

    async fn write(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut PartitionLog) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let store = self.clone();
        self.host.blocking_at_once(move || work(&store, &mut store.log.lock())).await
    }

    fn last(&self) -> EntryId {
        let memory = self.memory.lock();
        memory.entries.back().map_or(memory.purged, |entry| entry.id)
    }

    fn append_to(&self, log: &mut PartitionLog, entries: Vec<Entry>) -> io::Result<()> {
        let mut bytes = 0;
        for entry in &entries {
            // A snapshot stands for the entries between.
            let batch = files::as_batch(entry).with_offset(Offset(entry.id.index), LeaderEpoch(0));
            log.append_replicated(&batch, self.host.wall_ms()).map_err(io::Error::other)?;
            bytes += batch.size_bytes();
        }
        log.sync().map_err(io::Error::other)?;
        let mut memory = self.memory.lock();
        memory.bytes_until_snapshot = memory.bytes_until_snapshot.saturating_sub(bytes);
        memory.entries.extend(entries);
        Ok(())
    }
}

impl RaftLogReader<Types> for Arc<Store> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let memory = self.memory.lock();
        let wanted = memory.entries.iter().filter(|entry| range.contains(&entry.id.index));
        Ok(wanted.cloned().map(Entry::for_raft).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(Some(self.memory.lock().ballot.for_raft()))
    }
}

impl RaftLogStorage<Types> for Arc<Store> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = Some(self.memory.lock().purged.for_raft());
        Ok(LogState { last_purged_log_id, last_log_id: Some(self.last().for_raft()) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let ballot = Ballot::of(vote);
        self.write(move |store, _| {
            files::save(&*store.disk, &store.dir.join(VOTE), &ballot)?;
            store.memory.lock().ballot = ballot;
            Ok(())
        })
        .await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        self.store_entries(entries.into_iter().map(Entry::of).collect()).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let end = last.map_or(0, |id| id.index + 1);
        self.write(move |store, log| {
            log.truncate(Offset(end)).map_err(io::Error::other)?;
            store.memory.lock().entries.retain(|entry| entry.id.index < end);
            Ok(())
        })
        .await
    }

    /// The disk was freed when the snapshot was saved.
    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.forget_through(EntryId::of(through));
        Ok(())
    }
}
