//! Encoding that shares large byte fields instead of copying them.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

use super::reader::MAX_STRING_BYTES;
use super::{Width, Wire};

/// Below this, a copy is cheaper than another slice in a vectored write.
const MIN_SHARED_BYTES: usize = 4096;

/// Why a message has no encoding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum EncodeError {
    #[error("a string of {0} bytes is over the protocol's limit of {MAX_STRING_BYTES}")]
    LongString(usize),
    #[error("a message of {0} bytes is over the protocol's limit of 2 GiB")]
    LongMessage(usize),
}

/// An encoded message with its size prefix, in chunks for a vectored write.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    chunks: VecDeque<Bytes>,
    remaining: usize,
}

impl Frame {
    /// Queues `next` behind this frame, so that one write carries both.
    pub fn append(&mut self, mut next: Frame) {
        self.chunks.append(&mut next.chunks);
        self.remaining += next.remaining;
    }

    fn push(&mut self, chunk: Bytes) {
        if !chunk.is_empty() {
            self.remaining += chunk.len();
            self.chunks.push_back(chunk);
        }
    }
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        for (slice, chunk) in slices.iter_mut().zip(&self.chunks) {
            *slice = IoSlice::new(chunk);
        }
        slices.len().min(self.chunks.len())
    }

    fn advance(&mut self, mut count: usize) {
        assert!(count <= self.remaining, "advanced past the end of the frame");
        self.remaining -= count;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= count) {
            count -= chunk.len();
        }
        if let Some(chunk) = self.chunks.front_mut() {
            chunk.advance(count);
        }
    }
}

pub(crate) struct Writer {
    finished: Frame,
    tail: BytesMut,
    version: i16,
    flexible: bool,
    error: Option<EncodeError>,
}

impl Writer {
    pub(crate) fn new(version: i16, flexible: bool) -> Self {
        let tail = BytesMut::with_capacity(256);
        Self { finished: Frame::default(), tail, version, flexible, error: None }
    }

    pub(crate) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    pub(crate) fn version(&self) -> i16 {
        self.version
    }

    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    pub(super) fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < MIN_SHARED_BYTES {
            return self.put(bytes);
        }
        self.finished.push(self.tail.split().freeze());
        self.finished.push(bytes.clone());
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8]);
    }

    /// Writes a length, or null for `None`. One that does not fit fails the whole message later.
    pub(super) fn length(&mut self, width: Width, length: Option<usize>) {
        match width {
            _ if self.flexible => self.varint(length.map_or(0, |length| length + 1)),
            Width::Short => length.map_or(-1, |length| length as i16).write(self),
            Width::Long => length.map_or(-1, |length| length as i32).write(self),
        }
    }

    pub(crate) fn string(&mut self, text: &str) {
        if text.len() > MAX_STRING_BYTES {
            self.error = Some(EncodeError::LongString(text.len()));
        }
        self.length(Width::Short, Some(text.len()));
        self.put(text.as_bytes());
    }

    /// Writes those of `fields` that are present, if the version has tagged fields.
    pub(crate) fn tagged_fields(&mut self, fields: &[Option<(u32, &dyn Wire)>]) {
        if !self.flexible {
            return;
        }
        self.varint(fields.iter().flatten().count());
        for (tag, field) in fields.iter().flatten() {
            let mut value = Writer::new(self.version, true);
            field.write(&mut value);
            match value.into_bytes() {
                Ok(value) => {
                    self.varint(*tag as usize);
                    self.varint(value.len());
                    self.put(&value);
                }
                Err(error) => self.error = Some(error),
            }
        }
    }

    fn finish(mut self) -> Result<Frame, EncodeError> {
        self.finished.push(self.tail.freeze());
        match self.error {
            Some(error) => Err(error),
            None if self.finished.remaining > i32::MAX as usize => {
                Err(EncodeError::LongMessage(self.finished.remaining))
            }
            None => Ok(self.finished),
        }
    }

    pub(crate) fn into_bytes(self) -> Result<Bytes, EncodeError> {
        self.finish().map(|mut frame| frame.copy_to_bytes(frame.remaining))
    }

    pub(crate) fn into_frame(self) -> Result<Frame, EncodeError> {
        let mut frame = self.finish()?;
        frame.chunks.push_front(Bytes::copy_from_slice(&(frame.remaining as i32).to_be_bytes()));
        frame.remaining += size_of::<i32>();
        Ok(frame)
    }
}
