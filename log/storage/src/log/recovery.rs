//! Opening a log: replaying its tail, and telling a torn write from damage.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use millstream_protocol::Offset;

use super::manifest::Manifest;
use super::sync::Durability;
use super::{PartitionLog, Stored};
use crate::checkpoint::{Checkpoint, History, Summary};
use crate::config::LogConfig;
use crate::directory::{CHECKPOINT, Directory, MANIFEST, SegmentId};
use crate::disk::Disk;
use crate::error::{IoContext, Result, StorageError};
use crate::index::Index;
use crate::segment::{Segment, SegmentView};
use crate::segment_file::{SegmentFile, SegmentHeader, blank_segment};

const REWRITE_CHUNK_BYTES: u64 = 1 << 20;

impl PartitionLog {
    /// Opens the log in `dir`, recovering from a crash. Everything in it is then synced.
    ///
    /// A directory that does not exist is an empty log, and is created by the first append. The
    /// time taken does not depend on the size of the log: only the batches since the last
    /// checkpoint are read.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: impl Into<PathBuf>,
        config: LogConfig,
        now_ms: i64,
    ) -> Result<Self> {
        let directory = Arc::new(Directory::new(disk, dir.into()));
        let names = match directory.disk.list(&directory.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed.during("list", &directory.path)?,
        };
        let mut log = Self::empty(directory, config);
        let segments = || names.iter().filter_map(|name| SegmentId::of_file(name));
        let manifest =
            if contains(&names, MANIFEST) { log.directory.load(MANIFEST)? } else { None };
        log.stored = match manifest {
            Some(_) => Stored::Manifest,
            None if segments().any(|id| id != SegmentId::default()) => {
                return Err(log.missing(MANIFEST));
            }
            None if segments().next().is_some() || contains(&names, CHECKPOINT) => {
                Stored::FirstSegment
            }
            None => return Ok(log),
        };
        log.next_serial = segments().map(|id| id.serial.saturating_add(1)).max().unwrap_or(1);
        log.recover(manifest.unwrap_or_default(), &names, now_ms)?;
        Ok(log)
    }

    fn empty(directory: Arc<Directory>, config: LogConfig) -> Self {
        let (id, history) = (SegmentId::default(), History::default());
        let (_, summary) = blank_segment(id, &history, Offset(0));
        let index = Index::new(config.index_interval_bytes);
        Self {
            active: Segment::new(SegmentFile::new(&directory, id), None, index),
            directory,
            config,
            closed: VecDeque::new(),
            tip: Checkpoint { summary, history },
            start_offset: Offset(0),
            compacted_until: Offset(0),
            next_serial: 1,
            rewrites: 0,
            stored: Stored::Nothing,
            durability: Durability::recovered(&summary, summary.end),
            unwritten_first_batches: BTreeMap::new(),
        }
    }

    fn recover(&mut self, manifest: Manifest, names: &[String], now_ms: i64) -> Result<()> {
        self.require(names, manifest.active)?;
        let file = SegmentFile::new(&self.directory, manifest.active);
        let header = file.read_header()?;
        let file_size = self.directory.disk.size(&file.path).during("read", &file.path)?;
        self.replay_synced(file, &header, contains(names, CHECKPOINT))?;
        self.replay_unsynced(file_size, now_ms)?;
        // A trim may have reached the disk while the records that it passed did not.
        self.start_offset = header.log_start_offset.min(self.end_offset());
        if header.is_start_synced {
            self.durability.synced_start_offset = self.start_offset;
        }
        self.compacted_until = manifest.compacted_until;
        for summary in manifest.closed.into_iter().filter(|s| s.next_offset > self.start_offset) {
            self.require(names, summary.id)?;
            self.closed.push_back(self.unopened(summary));
        }
        let obsolete = self.obsolete_files(names);
        if file_size > header.synced_end
            || !header.is_start_synced
            || !obsolete.is_empty()
            || self.has_unfinished_cut()?
        {
            self.repair(file_size)?;
            obsolete.into_iter().for_each(|name| self.directory.discard(name));
        }
        Ok(())
    }

    /// Replays from the checkpoint to the synced position. Damage there is lost data.
    fn replay_synced(
        &mut self,
        file: SegmentFile,
        header: &SegmentHeader,
        has_checkpoint: bool,
    ) -> Result<()> {
        let saved = has_checkpoint.then(|| self.directory.load_hint::<Checkpoint>(CHECKPOINT));
        let mut tip = match saved.flatten().filter(|saved| saved.summary.id == file.id) {
            Some(saved) => saved,
            None => file.read_opening(header.start)?,
        };
        let resumed = tip.summary;
        let mut index = Index::new(self.config.index_interval_bytes);
        for batch in file.scan(resumed.end..header.synced_end) {
            let batch = batch?;
            tip.advance(&batch, batch.as_marker(), header.last_append_ms, &mut index);
            tip.summary.first_append_ms = header.first_append_ms;
        }
        self.durability = Durability::recovered(&tip.summary, resumed.end);
        self.active = Segment::new(file, Some(resumed), index);
        self.tip = tip;
        Ok(())
    }

    /// Keeps the whole batches after the synced position, up to the first that is torn.
    fn replay_unsynced(&mut self, file_size: u64, now_ms: i64) -> Result<()> {
        let (file, synced_end) = (&self.active.file, self.tip.summary.end);
        if file_size < synced_end {
            let cause = format!("it ends there, but {synced_end} bytes were synced");
            return Err(StorageError::corrupt(&file.path, file_size, cause));
        }
        for batch in file.scan(synced_end..file_size) {
            let batch = match batch {
                Ok(batch) if batch.base_offset() >= self.tip.summary.next_offset => batch,
                Ok(_) | Err(StorageError::Corrupt { .. }) => break,
                Err(error) => return Err(error),
            };
            self.active
                .extend_index(|index| self.tip.advance(&batch, batch.as_marker(), now_ms, index));
        }
        Ok(())
    }

    /// Cuts the torn tail and makes the rest durable, with the start offset.
    fn repair(&mut self, file_size: u64) -> Result<()> {
        let (file, end) = (&self.active.file, self.tip.summary.end);
        if file_size > end {
            let (path, bytes, offset) = (file.path.display(), file_size - end, self.end_offset());
            tracing::info!(%path, bytes, %offset, "cutting off a write that a crash interrupted");
            self.directory.disk.truncate(&file.path, end).during("truncate", &file.path)?;
        }
        rewrite(file, self.durability.synced_end..end)?;
        file.write(0, &[&self.header(self.start_offset)])?;
        self.durability.note_change();
        self.sync().map(drop)
    }

    /// Whether a truncation may have died before its manifest was durable.
    fn has_unfinished_cut(&self) -> Result<bool> {
        let Some(last) = self.closed.back().filter(|_| self.tip.summary.is_empty()) else {
            return Ok(false);
        };
        let path = &last.segment.file.path;
        Ok(self.directory.disk.size(path).during("read", path)? > last.summary.end)
    }

    /// The segments and indexes that a crash left behind, or kept from being removed.
    fn obsolete_files<'a>(&self, names: &'a [String]) -> Vec<&'a str> {
        let mut live: Vec<_> = self.closed.iter().map(|view| view.summary.id.serial).collect();
        live.push(self.active.file.id.serial);
        live.sort_unstable();
        let is_obsolete = |id: SegmentId| live.binary_search(&id.serial).is_err();
        let names = names.iter().map(String::as_str);
        names.filter(|name| SegmentId::of_file(name).is_some_and(is_obsolete)).collect()
    }

    /// A closed segment whose index is loaded when it is first read.
    pub(super) fn unopened(&self, summary: Summary) -> SegmentView {
        let file = SegmentFile::new(&self.directory, summary.id);
        let index = Index::new(self.config.index_interval_bytes);
        SegmentView { segment: Segment::new(file, Some(summary), index), summary }
    }

    fn require(&self, names: &[String], id: SegmentId) -> Result<()> {
        let name = id.log_name();
        if contains(names, &name) { Ok(()) } else { Err(self.missing(&name)) }
    }

    fn missing(&self, name: &str) -> StorageError {
        StorageError::corrupt(&self.dir().join(name), 0, "the file is missing")
    }
}

fn contains(sorted_names: &[String], name: &str) -> bool {
    sorted_names.binary_search_by(|other| other.as_str().cmp(name)).is_ok()
}

/// Writes bytes back over themselves. After a failed sync the kernel still serves the bytes that
/// it dropped, and only a new write makes the next sync store them.
fn rewrite(file: &SegmentFile, range: Range<u64>) -> Result<()> {
    for position in range.clone().step_by(REWRITE_CHUNK_BYTES as usize) {
        let bytes = file.read(position..range.end.min(position + REWRITE_CHUNK_BYTES))?;
        file.write(position, &[&bytes])?;
    }
    Ok(())
}
