//! Whole batches, alone and back to back.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;

use super::header::{DELETE_HORIZON, LOG_APPEND_TIME};
use super::{BatchError, BatchHeader, BatchProducer, Compression, HEADER_BYTES, STAMP_BYTES};
use super::{RecordRef, Records};
use crate::{LeaderEpoch, Offset};

/// One whole batch. Cheap to clone. The header's accessors are on [`BatchHeader`].
#[derive(Clone, PartialEq, Eq)]
pub struct Batch {
    header: BatchHeader,
    bytes: Bytes,
}

/// What [`Batch::validate_records`] saw, for the checks that depend on a topic's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordsSummary {
    /// The index of the first record without a key, which a compacted topic refuses.
    pub first_without_key: Option<u32>,
    /// The earliest timestamp. The latest is [`BatchHeader::max_timestamp`].
    pub min_timestamp: i64,
}

impl Batch {
    /// Checks the framing and checksum of `bytes`, which must be exactly one batch.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(&bytes)?;
        header.verify(&bytes)?;
        if bytes.len() > header.size_bytes() {
            return Err(BatchError::Invalid("more bytes follow it; send one batch at a time"));
        }
        Ok(Self { header, bytes })
    }

    /// Makes a batch of `buffer`: room for a header, then uncompressed records.
    pub(super) fn encode(header: BatchHeader, buffer: Vec<u8>) -> Self {
        if header.compression == Compression::None {
            return Self::seal(header, buffer);
        }
        let mut compressed = vec![0; HEADER_BYTES];
        header.compression.compress(&buffer[HEADER_BYTES..], &mut compressed);
        Self::seal(header, compressed)
    }

    fn seal(mut header: BatchHeader, mut buffer: Vec<u8>) -> Self {
        header.seal(&mut buffer);
        Self { header, bytes: buffer.into() }
    }

    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The encoded batch.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The encoded batch.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// Opens the records, decompressing them to at most `max_decompressed_bytes`.
    pub fn records(&self, max_decompressed_bytes: usize) -> Result<Records, BatchError> {
        if self.record_count == 0 {
            return Ok(Records::default());
        }
        let body = self.bytes.slice(HEADER_BYTES..);
        Ok(Records::new(self.header, self.compression.decompress(body, max_decompressed_bytes)?))
    }

    /// A broker's check of a batch from a client: it is data, and its records are well formed,
    /// numbered from 0 without gaps, and as many as the header says.
    ///
    /// Some clients leave the header's latest timestamp unset. Searches by time rely on it, so it
    /// is corrected here, as Kafka does, and so is a claim to have the broker's time. Only then is
    /// the batch copied.
    pub fn validate_records(
        &mut self,
        max_decompressed_bytes: usize,
    ) -> Result<RecordsSummary, BatchError> {
        self.validate_produced_header().map_err(BatchError::Invalid)?;
        if self.has_log_append_time() {
            *self = self
                .with_header(BatchHeader { flags: self.flags & !LOG_APPEND_TIME, ..self.header });
        }
        let mut summary = RecordsSummary { first_without_key: None, min_timestamp: i64::MAX };
        let mut max_timestamp = i64::MIN;
        let mut records = self.records(max_decompressed_bytes)?;
        let mut index = 0;
        while let Some(record) = records.next() {
            let record = record?;
            if record.offset - self.base_offset != u64::from(index) {
                return Err(BatchError::Invalid("its records are not numbered consecutively"));
            }
            if record.key.is_none() {
                summary.first_without_key.get_or_insert(index);
            }
            summary.min_timestamp = summary.min_timestamp.min(record.timestamp);
            max_timestamp = max_timestamp.max(record.timestamp);
            index += 1;
        }
        if records.has_unread_bytes() {
            return Err(BatchError::Invalid("bytes follow its last record"));
        }
        if max_timestamp != self.max_timestamp {
            *self = self.with_header(BatchHeader { max_timestamp, ..self.header });
        }
        Ok(summary)
    }

    fn validate_produced_header(&self) -> Result<(), &'static str> {
        if self.is_control() {
            Err("clients may not write control batches")
        } else if self.delete_horizon().is_some() {
            Err("clients may not set a delete horizon")
        } else if self.record_count != self.last_offset_delta + 1 {
            Err("its record count does not match its range of offsets")
        } else if self.producer.is_some() && self.last_sequence().is_none() {
            Err("it has a producer id but no sequence number")
        } else if self.is_transactional() && self.producer.is_none() {
            Err("it is transactional but has no producer id")
        } else {
            Ok(())
        }
    }

    /// A copy under another producer id, epoch and sequence.
    pub fn restamp(&self, producer: BatchProducer) -> Batch {
        self.with_header(BatchHeader { producer: Some(producer), ..self.header })
    }

    /// A copy in which every record has `timestamp`, marked as the broker's time.
    pub fn with_log_append_time(&self, timestamp: i64) -> Batch {
        let flags = self.flags | LOG_APPEND_TIME;
        self.with_header(BatchHeader { flags, max_timestamp: timestamp, ..self.header })
    }

    /// A copy as a log would serve it after appending it at `base_offset`.
    pub fn with_offset(&self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Batch {
        let header = self.header.placed_at(base_offset, leader_epoch);
        Self { header, bytes: [&header.stamp(), &self.bytes[STAMP_BYTES..]].concat().into() }
    }

    /// The same records under another codec, for a topic that prescribes one.
    pub fn recompress(
        &self,
        compression: Compression,
        max_decompressed_bytes: usize,
    ) -> Result<Batch, BatchError> {
        if compression == self.compression {
            return Ok(self.clone());
        }
        let records = self.records(max_decompressed_bytes)?;
        let buffer = [&[0; HEADER_BYTES], &records.buffer()[..]].concat();
        Ok(Self::encode(BatchHeader { compression, ..self.header }, buffer))
    }

    /// The batch with only the records that `keep` accepts, perhaps none.
    ///
    /// Offsets, sequences and the range that the batch covers stay as they are.
    pub fn retain(
        &self,
        max_decompressed_bytes: usize,
        mut keep: impl FnMut(&RecordRef<'_>) -> bool,
    ) -> Result<Batch, BatchError> {
        let mut header = BatchHeader { record_count: 0, max_timestamp: -1, ..self.header };
        let mut buffer = vec![0; HEADER_BYTES];
        let mut records = self.records(max_decompressed_bytes)?;
        while let Some(record) = records.next() {
            let record = record?;
            if keep(&record) {
                buffer.extend_from_slice(record.encoded);
                header.record_count += 1;
                header.max_timestamp = header.max_timestamp.max(record.timestamp);
            }
        }
        if header.record_count == self.record_count {
            return Ok(self.clone());
        }
        if header.record_count == 0 {
            return Ok(self.emptied());
        }
        Ok(Self::encode(header, buffer))
    }

    /// A copy with a [`delete_horizon`](BatchHeader::delete_horizon). As in Kafka, it takes the
    /// place of the timestamp from which the records' own are counted.
    pub fn with_delete_horizon(
        &self,
        horizon: i64,
        max_decompressed_bytes: usize,
    ) -> Result<Batch, BatchError> {
        let mut buffer = vec![0; HEADER_BYTES];
        let mut records = self.records(max_decompressed_bytes)?;
        while let Some(record) = records.next() {
            record?.write_counted_from(horizon, &mut buffer);
        }
        let flags = self.flags | DELETE_HORIZON;
        Ok(Self::encode(BatchHeader { flags, base_timestamp: horizon, ..self.header }, buffer))
    }

    /// The header alone, which keeps the producer's epoch and sequence in a compacted log.
    pub fn emptied(&self) -> Batch {
        let header = BatchHeader { record_count: 0, compression: Compression::None, ..self.header };
        Self::seal(header, vec![0; HEADER_BYTES])
    }

    fn with_header(&self, header: BatchHeader) -> Batch {
        Self::seal(header, self.bytes.to_vec())
    }
}

impl Deref for Batch {
    type Target = BatchHeader;

    fn deref(&self) -> &BatchHeader {
        &self.header
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.header).finish()
    }
}

/// Splits fetched bytes into batches without copying. The default has none.
///
/// A broker may cut the last batch off at the fetch's size limit; that one is ignored. An error
/// ends the iteration.
#[derive(Clone, Debug, Default)]
pub struct Batches {
    rest: Bytes,
    verify: bool,
}

impl Batches {
    /// Checks the checksum of every batch.
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes, verify: true }
    }

    /// Skips the checksums, for bytes that this process has just verified.
    pub fn trusted(bytes: Bytes) -> Self {
        Self { rest: bytes, verify: false }
    }

    /// The bytes that have not been returned as batches.
    pub fn remainder(&self) -> &Bytes {
        &self.rest
    }

    fn split_next(&mut self) -> Result<Option<Batch>, BatchError> {
        let header = match BatchHeader::parse(&self.rest) {
            Ok(header) if header.size_bytes() <= self.rest.len() => header,
            Ok(_) | Err(BatchError::Truncated { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        if self.verify {
            header.verify(&self.rest)?;
        }
        Ok(Some(Batch { header, bytes: self.rest.split_to(header.size_bytes()) }))
    }
}

impl Iterator for Batches {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.split_next().inspect_err(|_| self.rest.clear()).transpose()
    }
}
