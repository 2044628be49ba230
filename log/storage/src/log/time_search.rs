//! Finding records by their timestamps, which need not rise with their offsets.

use std::ops::{ControlFlow, Range};

use millstream_protocol::batch::Batch;
use millstream_protocol::{LeaderEpoch, Offset};

use super::PartitionLog;
use crate::checkpoint::searchable_timestamp;
use crate::error::{Result, StorageError};
use crate::index::IndexEntry;
use crate::segment::SegmentView;

/// The record that a search found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    /// Its offset.
    pub offset: Offset,
    /// Its timestamp.
    pub timestamp: i64,
    /// The leader epoch of its batch.
    pub leader_epoch: Option<LeaderEpoch>,
}

/// A search by time that needs the log no more. Run it on any thread. It never finds a marker.
#[derive(Debug)]
pub struct TimeSearch {
    /// `None` looks for the latest timestamp.
    target: Option<i64>,
    offsets: Range<Offset>,
    views: Vec<SegmentView>,
    max_decompressed_bytes: usize,
}

impl PartitionLog {
    /// Plans a search for the first record below `until` whose timestamp is at least `timestamp`.
    pub fn plan_time_search(&self, timestamp: i64, until: Offset) -> Result<TimeSearch> {
        self.plan_search(Some(timestamp), until)
    }

    /// Plans a search for the first of the records below `until` with the latest timestamp.
    pub fn plan_max_timestamp_search(&self, until: Offset) -> Result<TimeSearch> {
        self.plan_search(None, until)
    }

    fn plan_search(&self, target: Option<i64>, until: Offset) -> Result<TimeSearch> {
        self.directory.check_online()?;
        let views = self.views_from(self.start_offset).filter(|view| {
            view.summary.id.base_offset < until && view.summary.max_timestamp >= target
        });
        Ok(TimeSearch {
            target,
            offsets: self.start_offset..until,
            views: views.collect(),
            max_decompressed_bytes: self.config.max_decompressed_bytes,
        })
    }
}

impl TimeSearch {
    /// Gives `None` if no record matches. On [`Superseded`](StorageError::Superseded), plan again.
    pub fn run(self) -> Result<Option<TimedOffset>> {
        let mut target = self.target;
        if target.is_none() {
            for view in &self.views {
                target = target.max(view.segment.reading(|| self.latest_in(view))?);
            }
        }
        let Some(target) = target else { return Ok(None) };
        for view in self.views.iter().filter(|view| view.summary.max_timestamp >= Some(target)) {
            if let Some(found) = view.segment.reading(|| self.first_in(view, target))? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn first_in(&self, view: &SegmentView, target: i64) -> Result<Option<TimedOffset>> {
        let is_early = |entry: &IndexEntry| {
            entry.max_timestamp < Some(target) || entry.offset <= self.offsets.start
        };
        let mut found = None;
        self.visit(view, boundary(view, is_early)?, Some(target), |record| {
            found = Some(record);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    fn latest_in(&self, view: &SegmentView) -> Result<Option<i64>> {
        let Range { start, end } = self.offsets;
        let is_trimmed = view.summary.id.base_offset < start;
        if !is_trimmed && view.summary.next_offset <= end {
            return Ok(view.summary.max_timestamp);
        }
        // The index's timestamps count trimmed records too, so they are of no use after a trim.
        let from = boundary(view, |entry| entry.offset <= if is_trimmed { start } else { end })?;
        let mut latest = from.max_timestamp.filter(|_| !is_trimmed);
        self.visit(view, from, None, |record| {
            latest = latest.max(Some(record.timestamp));
            ControlFlow::Continue(())
        })?;
        Ok(latest)
    }

    /// Shows `visitor` the records after `from` that are in range and not before `min_timestamp`.
    fn visit(
        &self,
        view: &SegmentView,
        from: IndexEntry,
        min_timestamp: Option<i64>,
        mut visitor: impl FnMut(TimedOffset) -> ControlFlow<()>,
    ) -> Result<()> {
        let (file, mut position) = (&view.segment.file, from.position);
        for batch in file.scan(position..view.summary.end) {
            let batch: Batch = batch?;
            if batch.base_offset() >= self.offsets.end {
                break;
            }
            if searchable_timestamp(&batch).is_some_and(|latest| Some(latest) >= min_timestamp) {
                let unreadable = |cause| StorageError::corrupt(&file.path, position, cause);
                let mut records = batch.records(self.max_decompressed_bytes).map_err(unreadable)?;
                while let Some(record) = records.next() {
                    let (offset, timestamp) =
                        record.map(|r| (r.offset, r.timestamp)).map_err(unreadable)?;
                    if self.offsets.contains(&offset)
                        && Some(timestamp) >= min_timestamp
                        && visitor(TimedOffset {
                            offset,
                            timestamp,
                            leader_epoch: batch.leader_epoch(),
                        })
                        .is_break()
                    {
                        return Ok(());
                    }
                }
            }
            position += batch.size_bytes() as u64;
        }
        Ok(())
    }
}

/// The last boundary in `view` of which `is_early` holds, or else its first.
fn boundary(view: &SegmentView, is_early: impl Fn(&IndexEntry) -> bool) -> Result<IndexEntry> {
    let (offset, position) = (view.summary.id.base_offset, view.summary.start);
    let is_early = |entry: &IndexEntry| entry.position <= view.summary.end && is_early(entry);
    let found = view.segment.look_up(offset, |index| index.last_where(is_early))?;
    Ok(found.unwrap_or(IndexEntry { offset, position, max_timestamp: None }))
}
