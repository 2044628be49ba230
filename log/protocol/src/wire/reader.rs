//! Decoding that trusts no length.

use bytes::{Buf, Bytes};

use super::{Width, Wire};

/// The memory that all arrays of one message may take. An element of one byte on the wire can
/// take a hundred in memory, so the size of the frame is not bound enough.
const MAX_ARRAY_BYTES: usize = 128 << 20;
/// Longer arrays grow as their elements turn out to exist.
const MAX_PREALLOCATED_ELEMENTS: usize = 1024;
/// Kafka's limit, also in flexible versions.
pub(super) const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Why bytes are not a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum DecodeError {
    #[error("a field needs {needed} bytes but only {remaining} remain")]
    Truncated { needed: usize, remaining: usize },
    #[error("a length is {0}")]
    NegativeLength(i32),
    #[error("the version is {0}")]
    NegativeVersion(i16),
    #[error("a field that cannot be null is null")]
    UnexpectedNull,
    #[error("a varint does not fit 32 bits")]
    LongVarint,
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("a string of {0} bytes is over the limit of {MAX_STRING_BYTES}")]
    LongString(usize),
    #[error("the message's arrays would take more than {MAX_ARRAY_BYTES} bytes of memory")]
    TooManyElements,
}

pub(crate) struct Reader {
    bytes: Bytes,
    version: i16,
    flexible: bool,
    array_bytes_left: usize,
}

impl Reader {
    /// Starts in the format of headers: not flexible.
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes, version: 0, flexible: false, array_bytes_left: MAX_ARRAY_BYTES }
    }

    pub(crate) fn set_format(&mut self, version: i16, flexible: bool) {
        (self.version, self.flexible) = (version, flexible);
    }

    pub(crate) fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn remaining(&self) -> &[u8] {
        &self.bytes
    }

    fn peek(&self, needed: usize) -> Result<&[u8], DecodeError> {
        let remaining = self.bytes.len();
        self.bytes.get(..needed).ok_or(DecodeError::Truncated { needed, remaining })
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let mut array = [0; N];
        array.copy_from_slice(self.peek(N)?);
        self.bytes.advance(N);
        Ok(array)
    }

    pub(super) fn bytes(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        self.peek(length)?;
        Ok(self.bytes.split_to(length))
    }

    pub(super) fn string(&mut self, length: usize) -> Result<String, DecodeError> {
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::LongString(length));
        }
        let text = str::from_utf8(self.peek(length)?).map_err(|_| DecodeError::NotUtf8)?.to_owned();
        self.bytes.advance(length);
        Ok(text)
    }

    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::LongVarint);
            }
        }
        Err(DecodeError::LongVarint)
    }

    /// Reads a length, which is `None` for null.
    pub(super) fn length(&mut self, width: Width) -> Result<Option<usize>, DecodeError> {
        let length = match width {
            _ if self.flexible => return Ok((self.varint()? as usize).checked_sub(1)),
            Width::Short => i16::read(self)?.into(),
            Width::Long => i32::read(self)?,
        };
        match length {
            -1 => Ok(None),
            0.. => Ok(Some(length as usize)),
            _ => Err(DecodeError::NegativeLength(length)),
        }
    }

    /// Accounts for an array, and says how many of its elements to allocate up front.
    pub(super) fn reserve(&mut self, count: usize, size: usize) -> Result<usize, DecodeError> {
        // Every element takes at least a byte.
        self.peek(count)?;
        let left = self.array_bytes_left.checked_sub(count.saturating_mul(size));
        self.array_bytes_left = left.ok_or(DecodeError::TooManyElements)?;
        Ok(count.min(MAX_PREALLOCATED_ELEMENTS))
    }

    /// Offers each tagged field to `visit`, and skips whatever it leaves unread.
    pub(crate) fn tagged_fields(&mut self, visit: &mut TagVisitor<'_>) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let length = self.varint()? as usize;
            let value = self.bytes(length)?;
            let rest = std::mem::replace(&mut self.bytes, value);
            visit(tag, self)?;
            self.bytes = rest;
        }
        Ok(())
    }
}

type TagVisitor<'a> = dyn FnMut(u32, &mut Reader) -> Result<(), DecodeError> + 'a;
