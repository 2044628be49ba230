//! Adding batches to the end of the log.

use millstream_protocol::batch::{Batch, BatchHeader, Marker};
use millstream_protocol::{LeaderEpoch, Offset};

use super::{PartitionLog, Stored};
use crate::config::has_elapsed;
use crate::error::{Refusal, Result, StorageError};

/// Beyond this many, a new producer whose first write failed gets only Kafka's checks.
const MAX_UNWRITTEN_FIRST_BATCHES: usize = 1024;

/// Where a batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The offset after its last record. Acknowledge it once the high watermark is here.
    pub next_offset: Offset,
    /// Its latest timestamp.
    pub max_timestamp: i64,
    /// Whether it was a retry. Then nothing was written, and the fields describe the original.
    pub is_duplicate: bool,
}

impl PartitionLog {
    /// Appends a batch as the leader: checks it against its producer's state and gives it the
    /// next offsets. The caller has validated its records.
    ///
    /// It is readable at once, and durable after the next sync. After an error the log is as it
    /// was. Only the first append to a segment waits for the disk.
    pub fn append(
        &mut self,
        batch: &Batch,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended> {
        self.directory.check_online()?;
        let header = batch.placed_at(self.end_offset(), leader_epoch);
        let marker = batch.as_marker();
        self.check_leader_epoch(&header)?;
        let producers = &self.tip.history.producers;
        if let Some(original) = producers.check(&header, marker, self.config.max_producers)? {
            return Ok(Appended {
                base_offset: original.base_offset,
                next_offset: original.next_offset,
                max_timestamp: original.max_timestamp,
                is_duplicate: true,
            });
        }
        self.check_first_batch(&header)?;
        let written = self.write(&header, batch, marker, now_ms);
        self.note_first_batch(&header, written.is_ok());
        written.map(|()| Appended {
            base_offset: header.base_offset(),
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp(),
            is_duplicate: false,
        })
    }

    /// Appends a batch as a follower, with the offsets and epoch that the leader gave it. It may
    /// leave a gap, as compaction does.
    pub fn append_replicated(&mut self, batch: &Batch, now_ms: i64) -> Result<()> {
        self.directory.check_online()?;
        let (offset, end) = (batch.base_offset(), self.end_offset());
        if offset < end {
            return Err(Refusal::Overlap { offset, end }.into());
        }
        self.check_leader_epoch(batch)?;
        self.write(batch, batch, batch.as_marker(), now_ms)?;
        self.note_first_batch(batch, true);
        Ok(())
    }

    /// Whether an append of `bytes` would go to a segment that exists, and so not wait for the disk.
    pub fn has_room_for(&self, bytes: usize, now_ms: i64) -> bool {
        let active = &self.tip.summary;
        let is_full = active.size_bytes() + bytes as u64 > self.config.segment_bytes;
        self.stored != Stored::Nothing
            && (active.is_empty() || !(is_full || self.is_active_old(now_ms)))
    }

    /// Begins the segment that an append of `bytes` would otherwise have to.
    pub fn make_room_for(&mut self, bytes: usize, now_ms: i64) -> Result<()> {
        self.directory.check_online()?;
        self.create_first_segment()?;
        if self.has_room_for(bytes, now_ms) { Ok(()) } else { self.roll() }
    }

    fn check_leader_epoch(&self, header: &BatchHeader) -> Result<(), Refusal> {
        match header.leader_epoch().zip(self.last_epoch()) {
            Some((epoch, current)) if epoch < current => {
                Err(Refusal::StaleLeaderEpoch { epoch, current })
            }
            _ => Ok(()),
        }
    }

    /// An unknown producer may begin at any sequence number. But if its first batch met a full
    /// disk, the smaller one behind it must not get in first and make the retry look out of order.
    fn check_first_batch(&self, header: &BatchHeader) -> Result<(), Refusal> {
        if let Some(sent) = header.producer().filter(|sent| sent.base_sequence >= 0)
            && let Some(first) = self.unwritten_first_batches.get(&sent.id)
            && first.epoch == sent.epoch
            && first.base_sequence < sent.base_sequence
        {
            let (sequence, expected) = (sent.base_sequence, first.base_sequence);
            return Err(Refusal::OutOfOrderSequence { producer: sent.id, sequence, expected });
        }
        Ok(())
    }

    fn note_first_batch(&mut self, header: &BatchHeader, written: bool) {
        let Some(sent) = header.producer() else { return };
        if written {
            self.unwritten_first_batches.remove(&sent.id);
        } else if sent.base_sequence >= 0 && self.producer(sent.id).is_none() {
            if self.unwritten_first_batches.len() == MAX_UNWRITTEN_FIRST_BATCHES {
                self.unwritten_first_batches.pop_first();
            }
            self.unwritten_first_batches.insert(sent.id, sent);
        }
    }

    fn write(
        &mut self,
        header: &BatchHeader,
        batch: &Batch,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> Result<()> {
        let size = header.size_bytes() as u64;
        self.create_first_segment()?;
        // Markers may use the reserve, so that transactions can still end on a full disk.
        let privileged = self.config.may_use_reserved_space || header.is_control();
        if !privileged && !self.directory.disk.has_room(&self.directory.path, size) {
            return Err(StorageError::DiskFull { path: self.active.file.path.clone() });
        }
        self.make_room_for(header.size_bytes(), now_ms)?;
        let (file, end) = (&self.active.file, self.tip.summary.end);
        if let Err(error) = file.write_batch(end, header, batch) {
            self.directory
                .critical("undo a write to", &file.path, |disk| disk.truncate(&file.path, end))?;
            return Err(error);
        }
        self.active.extend_index(|index| self.tip.advance(header, marker, now_ms, index));
        self.durability.note_change();
        Ok(())
    }

    pub(super) fn is_active_old(&self, now_ms: i64) -> bool {
        let config = &self.config;
        let lag_ms =
            if config.cleanup_policy.compacts() { config.max_compaction_lag_ms } else { u64::MAX };
        has_elapsed(config.segment_ms.min(lag_ms), self.tip.summary.first_append_ms, now_ms)
    }
}
