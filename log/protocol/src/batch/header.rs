//! The fixed 61 bytes that open every batch.

use bytes::{Buf, BufMut};

use super::{BatchError, Compression};
use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// The size of a batch's header, and so of a batch without records.
pub const HEADER_BYTES: usize = 61;
/// The size of the prefix that a broker stamps, which the checksum does not cover.
pub const STAMP_BYTES: usize = 16;

const MAGIC: u8 = 2;
/// The length field counts the bytes after itself.
const LENGTH_END: usize = 12;
const CHECKSUM_START: usize = 17;
const CHECKSUM_END: usize = 21;

const COMPRESSION_MASK: u16 = 0b111;
pub(super) const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;
pub(super) const DELETE_HORIZON: u16 = 1 << 6;

/// Who wrote a batch, and where it falls in that producer's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchProducer {
    /// The producer.
    pub id: ProducerId,
    /// Its incarnation.
    pub epoch: ProducerEpoch,
    /// The first record's sequence number. Markers and coordinators' batches have -1.
    pub base_sequence: i32,
}

/// The sequence number `records` after `sequence`. Sequences wrap to 0 after `i32::MAX`.
pub fn sequence_after(sequence: i32, records: u32) -> i32 {
    sequence.wrapping_add_unsigned(records) & i32::MAX
}

/// A batch's header. [`Batch`](super::Batch) dereferences to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchHeader {
    pub(super) base_offset: Offset,
    pub(super) size_bytes: u32,
    pub(super) leader_epoch: Option<LeaderEpoch>,
    pub(super) checksum: u32,
    /// The attributes, without the codec.
    pub(super) flags: u16,
    pub(super) compression: Compression,
    pub(super) last_offset_delta: u32,
    pub(super) base_timestamp: i64,
    pub(super) max_timestamp: i64,
    pub(super) producer: Option<BatchProducer>,
    pub(super) record_count: u32,
}

impl BatchHeader {
    /// Decodes the header at the front of `bytes`, which need not hold the records.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats keep their magic in the same place, and can be shorter than this header.
        if let Some(&magic) = bytes.get(STAMP_BYTES).filter(|&&magic| magic != MAGIC) {
            return Err(BatchError::UnsupportedMagic(magic));
        }
        let truncated = BatchError::Truncated { needed: HEADER_BYTES, available: bytes.len() };
        let mut input = bytes.get(..HEADER_BYTES).ok_or(truncated)?;
        let base_offset = non_negative(input.get_i64(), "its base offset is negative")?;
        let length: u32 = non_negative(input.get_i32(), "its length is negative")?;
        let size_bytes = length + LENGTH_END as u32;
        if (size_bytes as usize) < HEADER_BYTES {
            return Err(BatchError::Corrupt("its length is less than that of a header"));
        }
        let leader_epoch = u32::try_from(input.get_i32()).ok().map(LeaderEpoch);
        input.advance(1);
        let checksum = input.get_u32();
        let attributes = input.get_u16();
        Ok(Self {
            base_offset: Offset(base_offset),
            size_bytes,
            leader_epoch,
            checksum,
            flags: attributes & !COMPRESSION_MASK,
            compression: *Compression::ALL
                .get(usize::from(attributes & COMPRESSION_MASK))
                .ok_or(BatchError::Corrupt("it names an unknown compression codec"))?,
            last_offset_delta: non_negative(input.get_i32(), "its last offset is below its first")?,
            base_timestamp: input.get_i64(),
            max_timestamp: input.get_i64(),
            producer: read_producer(&mut input)?,
            record_count: non_negative(input.get_i32(), "its record count is negative")?,
        })
    }

    /// Checks the checksum of `batch`, the whole batch that this header opens.
    pub fn verify(&self, batch: &[u8]) -> Result<(), BatchError> {
        let needed = self.size_bytes();
        let truncated = BatchError::Truncated { needed, available: batch.len() };
        let computed = crc_fast::crc32_iscsi(batch.get(CHECKSUM_END..needed).ok_or(truncated)?);
        if computed != self.checksum {
            return Err(BatchError::Checksum { stored: self.checksum, computed });
        }
        Ok(())
    }

    /// Writes this header over the front of `batch`, with that buffer's size and checksum.
    pub(super) fn seal(&mut self, batch: &mut [u8]) {
        self.size_bytes = i32::try_from(batch.len()).expect("a batch is under 2 GiB") as u32;
        let mut output = &mut batch[..HEADER_BYTES];
        output.put_slice(&self.stamp());
        output.put_u8(MAGIC);
        output.put_u32(0);
        output.put_u16(self.flags | self.compression as u16);
        output.put_u32(self.last_offset_delta);
        output.put_i64(self.base_timestamp);
        output.put_i64(self.max_timestamp);
        output.put_i64(self.producer.map_or(-1, |producer| producer.id.0 as i64));
        output.put_i16(self.producer.map_or(-1, |producer| producer.epoch.0 as i16));
        output.put_i32(self.producer.map_or(-1, |producer| producer.base_sequence));
        output.put_u32(self.record_count);
        self.checksum = crc_fast::crc32_iscsi(&batch[CHECKSUM_END..]);
        batch[CHECKSUM_START..CHECKSUM_END].copy_from_slice(&self.checksum.to_be_bytes());
    }

    /// This header as it reads once the batch is placed in a log.
    pub fn placed_at(self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Self {
        Self { base_offset, leader_epoch: Some(leader_epoch), ..self }
    }

    /// The encoded base offset, length and leader epoch.
    pub fn stamp(&self) -> [u8; STAMP_BYTES] {
        let mut stamp = [0; STAMP_BYTES];
        let mut output = &mut stamp[..];
        output.put_u64(self.base_offset.0);
        output.put_u32(self.size_bytes - LENGTH_END as u32);
        output.put_i32(self.leader_epoch.map_or(-1, |epoch| epoch.0 as i32));
        stamp
    }

    /// The first offset that the batch covers.
    pub fn base_offset(&self) -> Offset {
        self.base_offset
    }

    /// The last offset that the batch covers, even if compaction removed that record.
    pub fn last_offset(&self) -> Offset {
        self.base_offset + u64::from(self.last_offset_delta)
    }

    /// The offset after the batch.
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// How many records the batch holds. After compaction it may be fewer than it covers, or none.
    pub fn record_count(&self) -> u32 {
        self.record_count
    }

    /// The size of the whole batch, header included.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes as usize
    }

    /// The epoch of the leader that appended the batch.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.leader_epoch
    }

    /// The latest timestamp of its records, in milliseconds since 1970.
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    /// Whether the broker's clock gave every record its timestamp.
    pub fn has_log_append_time(&self) -> bool {
        self.flags & LOG_APPEND_TIME != 0
    }

    /// The idempotent or transactional producer that wrote the batch.
    pub fn producer(&self) -> Option<BatchProducer> {
        self.producer
    }

    /// The sequence number of the last offset, if the batch carries sequence numbers.
    pub fn last_sequence(&self) -> Option<i32> {
        let base =
            self.producer.map(|producer| producer.base_sequence).filter(|&base| base >= 0)?;
        Some(sequence_after(base, self.last_offset_delta))
    }

    /// Whether the batch belongs to a transaction. Markers do.
    pub fn is_transactional(&self) -> bool {
        self.flags & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker, which readers do not hand to applications.
    pub fn is_control(&self) -> bool {
        self.flags & CONTROL != 0
    }

    /// When compaction may remove the batch's tombstones or its marker, if it has decided.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.flags & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    /// How the records are compressed.
    pub fn compression(&self) -> Compression {
        self.compression
    }
}

fn non_negative<S, U: TryFrom<S>>(value: S, otherwise: &'static str) -> Result<U, BatchError> {
    U::try_from(value).map_err(|_| BatchError::Corrupt(otherwise))
}

fn read_producer(input: &mut &[u8]) -> Result<Option<BatchProducer>, BatchError> {
    let (id, epoch, base_sequence) = (input.get_i64(), input.get_i16(), input.get_i32());
    let Ok(id) = u64::try_from(id) else { return Ok(None) };
    let epoch = non_negative(epoch, "it has a producer id but no producer epoch")?;
    Ok(Some(BatchProducer { id: ProducerId(id), epoch: ProducerEpoch(epoch), base_sequence }))
}
