//! Encodes records straight into the buffer that becomes the batch.

use bytes::Bytes;

use super::header::TRANSACTIONAL;
use super::{Batch, BatchHeader, BatchProducer, Compression, HEADER_BYTES};
use super::{HeaderRef, Records, varint};

/// The most that a record without headers takes beyond its key and value.
const MAX_FRAMING_BYTES: usize = 32;

/// Collects records into a [`Batch`], which must stay under 2 GiB.
///
/// Headers are anything that iterates over [`HeaderRef`]s; `[]` is none.
#[derive(Clone, Debug, Default)]
pub struct BatchBuilder {
    /// Room for the header, then the records. Empty until the first record.
    buffer: Vec<u8>,
    record_count: u32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// An empty builder, which allocates nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty builder with room for a batch of `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// How many records it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.record_count as usize
    }

    /// Whether it holds no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// The size of the batch so far, header included, before compression.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.buffer.len().max(HEADER_BYTES)
    }

    /// What [`size_bytes`](Self::size_bytes) would be after pushing this record.
    #[inline]
    pub fn size_with<'a>(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = HeaderRef<'a>>,
    ) -> usize {
        let (body_bytes, _) = self.measure(timestamp, key, value, headers.into_iter());
        self.size_bytes() + varint::size(body_bytes as i64) + body_bytes
    }

    /// Whether pushing this record would make the batch larger than `limit` bytes.
    #[inline]
    pub fn would_exceed<'a>(
        &self,
        limit: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = HeaderRef<'a>>,
    ) -> bool {
        let mut headers = headers.into_iter().peekable();
        let content = key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        let surely_fits =
            headers.peek().is_none() && self.size_bytes() + MAX_FRAMING_BYTES + content <= limit;
        !surely_fits && self.size_with(timestamp, key, value, headers) > limit
    }

    /// Adds a record.
    #[inline]
    pub fn push<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = HeaderRef<'a>, IntoIter: Clone>,
    ) {
        if self.is_empty() {
            self.buffer.resize(HEADER_BYTES, 0);
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        let headers = headers.into_iter();
        let (body_bytes, header_count) = self.measure(timestamp, key, value, headers.clone());
        let output = &mut self.buffer;
        output.reserve(varint::size(body_bytes as i64) + body_bytes);
        varint::write(output, body_bytes as i64);
        output.push(0);
        varint::write(output, timestamp.wrapping_sub(self.base_timestamp));
        varint::write(output, self.record_count.into());
        write_field(output, key);
        write_field(output, value);
        varint::write(output, header_count);
        for header in headers {
            write_field(output, Some(header.name));
            write_field(output, header.value);
        }
        self.record_count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    /// Adds all of `other`'s records. Free when this builder is empty.
    pub fn absorb(&mut self, other: BatchBuilder) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            self.buffer.reserve(other.buffer.len());
            let header = other.header();
            let mut records = Records::new(header, Bytes::from(other.buffer).slice(HEADER_BYTES..));
            while let Some(record) = records.next() {
                let record = record.expect("a builder holds well-formed records");
                self.push(record.timestamp, record.key, record.value, record.headers);
            }
        }
    }

    /// An upper bound on [`size_bytes`](Self::size_bytes) after absorbing `other`.
    ///
    /// Records grow a little when their offset and time are counted from an earlier first record.
    pub fn max_size_after_absorbing(&self, other: &BatchBuilder) -> usize {
        if self.is_empty() {
            return other.size_bytes();
        }
        let time_shift = other.base_timestamp.wrapping_sub(self.base_timestamp);
        let growth = varint::size(time_shift) + varint::size(self.record_count.into()) + 1;
        self.size_bytes() + other.size_bytes() - HEADER_BYTES + other.len() * growth
    }

    /// Writes the header and checksum. The base offset is 0 until a log assigns one.
    pub fn finish(
        self,
        compression: Compression,
        producer: Option<BatchProducer>,
        transactional: bool,
    ) -> Batch {
        let flags = if transactional { TRANSACTIONAL } else { 0 };
        self.finish_with_flags(compression, producer, flags)
    }

    pub(super) fn finish_with_flags(
        mut self,
        compression: Compression,
        producer: Option<BatchProducer>,
        flags: u16,
    ) -> Batch {
        let header = BatchHeader { compression, producer, flags, ..self.header() };
        self.buffer.resize(self.size_bytes(), 0);
        Batch::encode(header, self.buffer)
    }

    fn header(&self) -> BatchHeader {
        BatchHeader {
            last_offset_delta: self.record_count.saturating_sub(1),
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            record_count: self.record_count,
            ..BatchHeader::default()
        }
    }

    /// The record's size without its length prefix, and its number of headers.
    #[inline]
    fn measure<'a>(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = HeaderRef<'a>>,
    ) -> (usize, i64) {
        let (header_bytes, header_count) = headers.fold((0, 0), |(bytes, count), header| {
            (bytes + field_size(Some(header.name)) + field_size(header.value), count + 1)
        });
        let delta = if self.is_empty() { 0 } else { timestamp.wrapping_sub(self.base_timestamp) };
        let position = 1 + varint::size(delta) + varint::size(self.record_count.into());
        let content = field_size(key) + field_size(value);
        (position + content + varint::size(header_count) + header_bytes, header_count)
    }
}

#[inline(always)]
fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn write_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::write(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}
