//! The layout of a segment file: a header, the history before it, then batches.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use millstream_protocol::Offset;
use millstream_protocol::batch::{
    Batch, BatchError, BatchHeader, Batches, HEADER_BYTES, STAMP_BYTES,
};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, History, Summary};
use crate::directory::{Directory, SegmentId};
use crate::error::{IoContext, Result, StorageError};
use crate::frame::Framed;

/// The room for the header. It lies within one sector, so rewriting it is atomic.
const SEGMENT_HEADER_BYTES: usize = 128;
/// Where a batch keeps its checksum.
const CHECKSUM: Range<usize> = STAMP_BYTES + 1..STAMP_BYTES + 5;
const SCAN_CHUNK_BYTES: u64 = 256 << 10;

/// Rewritten in place while the segment is the active one. Afterwards the manifest describes it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SegmentHeader {
    pub(crate) id: SegmentId,
    /// The position of the first batch.
    pub(crate) start: u64,
    /// Everything before this position has been synced.
    pub(crate) synced_end: u64,
    pub(crate) log_start_offset: Offset,
    /// Whether a sync is known to have covered that offset.
    pub(crate) is_start_synced: bool,
    pub(crate) first_append_ms: i64,
    pub(crate) last_append_ms: i64,
}

impl Framed for SegmentHeader {
    const KIND: &'static [u8; 8] = b"MILLSEGM";
}

impl SegmentHeader {
    pub(crate) fn new(summary: &Summary, synced_end: u64, log_start_offset: Offset) -> Self {
        let Summary { id, start, first_append_ms, last_append_ms, .. } = *summary;
        Self {
            id,
            start,
            synced_end,
            log_start_offset,
            is_start_synced: true,
            first_append_ms,
            last_append_ms,
        }
    }
}

/// The content and the summary of a segment that has no batches yet.
pub(crate) fn blank_segment(
    id: SegmentId,
    history: &History,
    log_start_offset: Offset,
) -> (Vec<u8>, Summary) {
    let history = history.encode();
    let summary = Summary::empty(id, (SEGMENT_HEADER_BYTES + history.len()) as u64);
    let mut content = SegmentHeader::new(&summary, summary.start, log_start_offset).encode();
    assert!(content.len() <= SEGMENT_HEADER_BYTES, "a segment header outgrew its room");
    content.resize(SEGMENT_HEADER_BYTES, 0);
    content.extend(history);
    (content, summary)
}

/// Kafka's checksum leaves out a batch's offset, length and leader epoch. On disk it is mixed with
/// the checksum of those, so that damage to them shows too. Mixing twice restores it.
fn mix_checksum(batch: &mut [u8]) {
    let mask = crc_fast::crc32_iscsi(&batch[..STAMP_BYTES]).to_be_bytes();
    batch[CHECKSUM].iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

/// Verifies and restores the batches at the front of `buffer`. Gives their total size, and what
/// is wrong with the bytes after them.
fn restore_batches(buffer: &mut [u8]) -> (usize, BatchError) {
    let mut verified = 0;
    loop {
        let rest = &mut buffer[verified..];
        if rest.len() >= HEADER_BYTES {
            mix_checksum(rest);
        }
        match BatchHeader::parse(rest).and_then(|header| header.verify(rest).map(|()| header)) {
            Ok(header) => verified += header.size_bytes(),
            Err(error) => return (verified, error),
        }
    }
}

#[derive(Debug)]
pub(crate) struct SegmentFile {
    pub(crate) directory: Arc<Directory>,
    pub(crate) id: SegmentId,
    pub(crate) path: PathBuf,
}

impl SegmentFile {
    pub(crate) fn new(directory: &Arc<Directory>, id: SegmentId) -> Self {
        Self { directory: directory.clone(), id, path: directory.path.join(id.log_name()) }
    }

    /// Creates the file with `content`, unsynced.
    pub(crate) fn create(&self, content: &[u8]) -> Result<()> {
        self.directory.disk.create(&self.path).during("create", &self.path)?;
        self.write(0, &[content])
    }

    pub(crate) fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        self.directory.disk.write_at(&self.path, position, parts).during("write", &self.path)
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let length = (range.end - range.start) as usize;
        self.directory.disk.read_at(&self.path, range.start, length).during("read", &self.path)
    }

    /// Writes `batch` under `header`'s offset and epoch, without copying its records.
    pub(crate) fn write_batch(
        &self,
        position: u64,
        header: &BatchHeader,
        batch: &Batch,
    ) -> Result<()> {
        let (front, rest) = stored_form(header, batch);
        self.write(position, &[&front, rest])
    }

    pub(crate) fn read_header(&self) -> Result<SegmentHeader> {
        let bytes = self.read(0..SEGMENT_HEADER_BYTES as u64)?;
        let header = SegmentHeader::decode(&bytes, &self.path, 0)?;
        if header.id != self.id {
            return Err(StorageError::corrupt(&self.path, 0, "it belongs to another segment"));
        }
        Ok(header)
    }

    /// The checkpoint before the first batch, which is at position `start`.
    pub(crate) fn read_opening(&self, start: u64) -> Result<Checkpoint> {
        let position = SEGMENT_HEADER_BYTES as u64;
        let history = History::decode(&self.read(position..start)?, &self.path, position)?;
        Ok(Checkpoint { summary: Summary::empty(self.id, start), history })
    }

    /// Reads whole, verified batches from the front of `range`: as many as lie in `wanted_bytes`
    /// and before any damage. A first batch that reaches further is read if it `is_needed`.
    pub(crate) fn read_batches(
        &self,
        range: Range<u64>,
        wanted_bytes: u64,
        is_needed: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Bytes> {
        let available = range.end - range.start;
        let mut length = wanted_bytes.max(HEADER_BYTES as u64).min(available);
        loop {
            let mut buffer = self.read(range.start..range.start + length)?;
            match restore_batches(&mut buffer) {
                (0, BatchError::Truncated { needed, .. })
                    if (length + 1..=available).contains(&(needed as u64)) =>
                {
                    if BatchHeader::parse(&buffer).is_ok_and(|header| !is_needed(&header)) {
                        return Ok(Bytes::new());
                    }
                    length = needed as u64;
                }
                (0, damage) => return Err(damaged(&self.path, range.start, damage)),
                (verified, _) => {
                    buffer.truncate(verified);
                    return Ok(buffer.into());
                }
            }
        }
    }

    /// The batches in `range`, which begins at one. An error ends them.
    pub(crate) fn scan(&self, mut range: Range<u64>) -> impl Iterator<Item = Result<Batch>> {
        let mut chunk = Batches::default();
        std::iter::from_fn(move || {
            if chunk.remainder().is_empty() && !range.is_empty() {
                let read = self.read_batches(range.clone(), SCAN_CHUNK_BYTES, |_| true);
                range.start =
                    read.as_ref().map_or(range.end, |bytes| range.start + bytes.len() as u64);
                match read {
                    Ok(bytes) => chunk = Batches::trusted(bytes),
                    Err(error) => return Some(Err(error)),
                }
            }
            chunk.next().map(|batch| Ok(batch.expect("the chunk was verified")))
        })
    }
}

/// A batch as it is stored: a front that holds the stamp and the checksum, and the unchanged rest.
pub(crate) fn stored_form<'a>(
    header: &BatchHeader,
    batch: &'a Batch,
) -> ([u8; CHECKSUM.end], &'a [u8]) {
    let (front, rest) = batch.bytes().split_first_chunk().expect("a batch has a header");
    let mut front: [u8; CHECKSUM.end] = *front;
    front[..STAMP_BYTES].copy_from_slice(&header.stamp());
    mix_checksum(&mut front);
    (front, rest)
}

fn damaged(path: &Path, position: u64, damage: BatchError) -> StorageError {
    match damage {
        // Its usual message advises a client, but here the byte was once right.
        BatchError::UnsupportedMagic(_) => {
            StorageError::corrupt(path, position, "no batch begins there")
        }
        _ => StorageError::corrupt(path, position, damage),
    }
}
