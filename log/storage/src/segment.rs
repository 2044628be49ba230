//! A segment as the log and its readers share it: the file, and an index loaded on first use.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millstream_protocol::Offset;
use parking_lot::Mutex;

use crate::checkpoint::{Checkpoint, Summary};
use crate::error::{Result, StorageError};
use crate::frame::Framed;
use crate::index::{Index, IndexFile};
use crate::producers::AbortedTransaction;
use crate::segment_file::SegmentFile;

/// With fewer index entries than this, scanning a segment costs less than keeping an index file.
const MIN_SAVED_ENTRIES: u64 = 8;

#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) file: SegmentFile,
    index: Mutex<LazyIndex>,
    /// Held while loading, so that readers share one load and appends wait for none.
    loading: Mutex<()>,
    retired: AtomicBool,
}

#[derive(Debug)]
struct LazyIndex {
    /// The batches at the front of the segment that `loaded` does not cover. All are synced.
    unloaded: Option<Summary>,
    loaded: Index,
    used: bool,
    /// What stopped the rebuilding of `unloaded`, with the index of the batches before it.
    damage: Option<Box<(StorageError, Index)>>,
}

impl Segment {
    /// `loaded` indexes the batches after `unloaded`.
    pub(crate) fn new(file: SegmentFile, unloaded: Option<Summary>, loaded: Index) -> Arc<Self> {
        let unloaded = unloaded.filter(|summary| !summary.is_empty());
        let index = Mutex::new(LazyIndex { unloaded, loaded, used: true, damage: None });
        Arc::new(Self { file, index, loading: Mutex::new(()), retired: AtomicBool::new(false) })
    }

    /// Notes that the file is about to be cut or removed under its readers.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::SeqCst)
    }

    /// Runs `read`, and tells a file that was taken away from one that is damaged.
    pub(crate) fn reading<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        read().map_err(|error| if self.is_retired() { StorageError::Superseded } else { error })
    }

    pub(crate) fn extend_index(&self, extend: impl FnOnce(&mut Index)) {
        extend(&mut self.index.lock().loaded);
    }

    /// Whether the batches from `offset` on can be looked up without I/O.
    pub(crate) fn is_indexed_from(&self, offset: Offset) -> bool {
        self.index.lock().missing_from(offset).is_none()
    }

    /// Asks an index that covers at least the batches from `offset` on.
    pub(crate) fn look_up<T>(&self, offset: Offset, query: impl FnOnce(&Index) -> T) -> Result<T> {
        loop {
            let mut index = self.index.lock();
            index.used = true;
            if index.missing_from(offset).is_none() {
                return Ok(query(&index.loaded));
            }
            drop(index);
            self.reading(|| self.load_index())?;
        }
    }

    /// Asks where batches are. That needs none of the later ones, so damage beyond does no harm.
    pub(crate) fn locate<T>(&self, offset: Offset, query: impl Fn(&Index) -> T) -> Result<T> {
        self.look_up(offset, &query).or_else(|error| match (&error, &self.index.lock().damage) {
            (StorageError::Corrupt { .. }, Some(damage)) => Ok(query(&damage.1)),
            _ => Err(error),
        })
    }

    fn load_index(&self) -> Result<()> {
        let _loading = self.loading.lock();
        let (unloaded, blank) = {
            let index = self.index.lock();
            if let Some(damage) = &index.damage {
                return Err(damage.0.clone());
            }
            (index.unloaded, index.loaded.blank())
        };
        let Some(unloaded) = unloaded else { return Ok(()) };
        let earlier = self.read_or_rebuild_index(&unloaded, blank)?;
        let mut index = self.index.lock();
        // Otherwise it was unloaded again meanwhile, and the caller starts over.
        if index.unloaded.take_if(|now| now.end == unloaded.end).is_some() {
            index.loaded.prepend(earlier);
        }
        Ok(())
    }

    fn read_or_rebuild_index(&self, summary: &Summary, blank: Index) -> Result<Index> {
        let SegmentFile { directory, id, .. } = &self.file;
        let saved = directory.load_hint::<IndexFile>(&id.index_name());
        let mut file = match saved.filter(|saved| saved.checkpoint.summary.id == *id) {
            Some(saved) => saved,
            None => IndexFile { checkpoint: self.file.read_opening(summary.start)?, index: blank },
        };
        let unindexed = file.checkpoint.summary.end..summary.end;
        for batch in self.file.scan(unindexed.clone()) {
            if let Err(error @ StorageError::Corrupt { .. }) = batch {
                self.index.lock().damage = Some(Box::new((error.clone(), file.index)));
                return Err(error);
            }
            let (batch, time) = (batch?, summary.last_append_ms);
            file.checkpoint.advance(&batch, batch.as_marker(), time, &mut file.index);
        }
        if file.index.spans_entries(unindexed, MIN_SAVED_ENTRIES) && !self.is_retired() {
            directory.save_hint(&id.index_name(), &file.encode());
        }
        file.index.cut(summary);
        Ok(file.index)
    }

    /// The content of the index file at `checkpoint`, the segment's end, if one is worth having
    /// and can be had without I/O.
    pub(crate) fn encode_index(&self, checkpoint: &Checkpoint) -> Option<Vec<u8>> {
        let Summary { start, end, .. } = checkpoint.summary;
        let index = self.index.lock();
        let wanted =
            index.unloaded.is_none() && index.loaded.spans_entries(start..end, MIN_SAVED_ENTRIES);
        wanted.then(|| {
            IndexFile { checkpoint: checkpoint.clone(), index: index.loaded.clone() }.encode()
        })
    }

    pub(crate) fn save_index(&self, checkpoint: &Checkpoint) {
        if let Some(frame) = self.encode_index(checkpoint) {
            self.file.directory.save_hint(&self.file.id.index_name(), &frame);
        }
    }

    /// Removes the files, once nothing durable refers to them.
    pub(crate) fn discard(&self) {
        self.file.directory.discard(&self.file.id.log_name());
        self.file.directory.discard(&self.file.id.index_name());
    }
}

impl LazyIndex {
    fn missing_from(&self, offset: Offset) -> Option<Summary> {
        self.unloaded.filter(|unloaded| offset < unloaded.next_offset)
    }
}

/// A segment as it was at one moment. The active segment grows beyond its views.
#[derive(Clone, Debug)]
pub(crate) struct SegmentView {
    pub(crate) segment: Arc<Segment>,
    pub(crate) summary: Summary,
}

impl SegmentView {
    /// Frees the index of a closed segment that nobody has used since the last call.
    pub(crate) fn unload_idle_index(&self) {
        let mut index = self.segment.index.lock();
        if !std::mem::take(&mut index.used) && !self.summary.is_empty() {
            (index.unloaded, index.loaded) = (Some(self.summary), index.loaded.blank());
            index.damage = None;
        }
    }

    /// Whether a transaction that overlaps `offsets` may be aborted in this segment.
    pub(crate) fn may_abort_within(&self, offsets: &Range<Offset>) -> bool {
        self.summary.next_offset > offsets.start
            && self.summary.aborted_from.is_some_and(|from| from < offsets.end)
    }
}

/// The transactions that overlap `offsets` and are aborted in `views`, by first offset.
pub(crate) fn aborted_within(
    views: &[SegmentView],
    offsets: Range<Offset>,
) -> Result<Vec<AbortedTransaction>> {
    let mut aborted = Vec::new();
    for view in views.iter().filter(|view| view.may_abort_within(&offsets)) {
        // The index may have grown since the view was taken, by markers that can still be cut.
        let is_in_view = |t: &AbortedTransaction| t.marker_offset < view.summary.next_offset;
        let collect = |index: &Index| {
            aborted.extend(index.aborted_within(offsets.clone()).filter(is_in_view))
        };
        view.segment.look_up(offsets.start, collect)?;
    }
    aborted.sort_unstable_by_key(|transaction| transaction.first_offset);
    Ok(aborted)
}
