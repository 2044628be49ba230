//! Reads the records of a batch without copying them.

use bytes::{Buf, Bytes};

use super::{BatchError, BatchHeader, varint};
use crate::Offset;

/// One header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeaderRef<'a> {
    /// Its name, by convention UTF-8.
    pub name: &'a [u8],
    /// Its value.
    pub value: Option<&'a [u8]>,
}

/// The headers of a record, decoded as they are iterated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a> {
    remaining: usize,
    encoded: &'a [u8],
}

impl Headers<'_> {
    /// Whether there are none (left).
    pub fn is_empty(&self) -> bool {
        self.remaining == 0
    }

    fn fill_their_bytes(mut self) -> bool {
        while self.next().is_some() {}
        self.remaining == 0 && self.encoded.is_empty()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = HeaderRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<HeaderRef<'a>> {
        let remaining = self.remaining.checked_sub(1)?;
        let key = read_field(&mut self.encoded)??;
        let value = read_field(&mut self.encoded)?;
        self.remaining = remaining;
        Some(HeaderRef { name: key, value })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// One record, borrowed from its batch.
#[derive(Clone, Copy)]
pub struct RecordRef<'a> {
    /// Its position in the partition.
    pub offset: Offset,
    /// Its time in milliseconds since 1970, or -1 for none.
    pub timestamp: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value. `None` makes it a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
    buffer: &'a Bytes,
    /// The whole record, length included.
    pub(super) encoded: &'a [u8],
}

impl RecordRef<'_> {
    /// The memory that it borrows from.
    #[inline]
    pub fn buffer(&self) -> &Bytes {
        self.buffer
    }

    /// Turns the key, the value or part of a header into `Bytes` that share the batch's memory.
    ///
    /// Panics if `part` is not borrowed from this batch.
    #[inline]
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.buffer.slice_ref(part)
    }

    /// Encodes the record again, for a batch with another base timestamp.
    pub(super) fn write_counted_from(&self, base_timestamp: i64, output: &mut Vec<u8>) {
        let mut rest = self.encoded;
        let _length = varint::read(&mut rest);
        let attributes = rest.get_u8();
        let _old_delta = varint::read(&mut rest);
        let delta = self.timestamp.wrapping_sub(base_timestamp);
        varint::write(output, (1 + varint::size(delta) + rest.len()) as i64);
        output.push(attributes);
        varint::write(output, delta);
        output.extend_from_slice(rest);
    }
}

impl std::fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RecordRef")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .finish_non_exhaustive()
    }
}

/// Lends out the records of one batch in order. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Records {
    header: BatchHeader,
    buffer: Bytes,
    position: usize,
    remaining: u32,
}

impl Records {
    /// Reads `buffer`, the uncompressed records of the batch that `header` opens.
    pub(super) fn new(header: BatchHeader, buffer: Bytes) -> Self {
        Self { header, buffer, position: 0, remaining: header.record_count }
    }

    /// The next record. An error ends the batch.
    #[inline(always)]
    #[expect(clippy::should_implement_trait, reason = "an Iterator cannot lend")]
    pub fn next(&mut self) -> Option<Result<RecordRef<'_>, BatchError>> {
        self.remaining = self.remaining.checked_sub(1)?;
        match read_record(&self.header, &self.buffer, self.position) {
            Some(record) => {
                self.position += record.encoded.len();
                Some(Ok(record))
            }
            None => {
                self.remaining = 0;
                Some(Err(BatchError::Invalid("a record is malformed or missing")))
            }
        }
    }

    /// Skips the records below `offset`, as a fetch that starts inside a batch must.
    pub fn skip_to(&mut self, offset: Offset) {
        while self.remaining > 0
            && let Some(record) = read_record(&self.header, &self.buffer, self.position)
            && record.offset < offset
        {
            self.position += record.encoded.len();
            self.remaining -= 1;
        }
    }

    /// How many records are left, going by the header.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// The uncompressed bytes that every record borrows from.
    pub fn buffer(&self) -> &Bytes {
        &self.buffer
    }

    pub(super) fn has_unread_bytes(&self) -> bool {
        self.position < self.buffer.len()
    }
}

#[inline(always)]
fn read_record<'a>(header: &BatchHeader, buffer: &'a Bytes, at: usize) -> Option<RecordRef<'a>> {
    let start = buffer.get(at..)?;
    let mut rest = start;
    let (_attributes, mut body) = read_field(&mut rest)??.split_first()?;
    let timestamp_delta = varint::read(&mut body)?;
    let offset_delta = u64::try_from(varint::read(&mut body)?).ok()?;
    let key = read_field(&mut body)?;
    let value = read_field(&mut body)?;
    let remaining = usize::try_from(varint::read(&mut body)?).ok()?;
    let headers = Headers { remaining, encoded: body };
    let headers_fit = if remaining == 0 { body.is_empty() } else { headers.fill_their_bytes() };
    if !headers_fit || offset_delta > u64::from(header.last_offset_delta) {
        return None;
    }
    let timestamp = if header.has_log_append_time() {
        header.max_timestamp
    } else {
        header.base_timestamp.wrapping_add(timestamp_delta)
    };
    let (offset, encoded) = (header.base_offset + offset_delta, &start[..start.len() - rest.len()]);
    Some(RecordRef { offset, timestamp, key, value, headers, buffer, encoded })
}

/// Takes a length-prefixed field off `input`: `None` if it is cut off, `Some(None)` if it is null.
#[inline(always)]
fn read_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(varint::read(input)?) else { return Some(None) };
    let (field, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(field))
}
