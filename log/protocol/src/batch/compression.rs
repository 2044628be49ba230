//! Kafka's four codecs, with a bound on what they may expand to.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BatchError;

/// Java wraps snappy blocks in this framing: a magic string, then two version numbers.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 64 << 10;
/// A snappy copy of 64 bytes takes 3, so a block that claims to expand further is lying.
const MAX_SNAPPY_EXPANSION: usize = 22;
const TYPICAL_EXPANSION: usize = 4;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// With gzip.
    Gzip = 1,
    /// With snappy.
    Snappy = 2,
    /// With LZ4.
    Lz4 = 3,
    /// With Zstandard.
    Zstd = 4,
}

/// A name that is none of the codecs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown compression {0:?}; use none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCompression(String);

impl Compression {
    /// Every codec, in the order of its id on the wire.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The codec's name in Kafka's settings.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends the compressed form of `records` to `output`.
    pub(super) fn compress(self, records: &[u8], output: &mut Vec<u8>) {
        self.try_compress(records, output).expect("compressing into memory cannot fail");
    }

    fn try_compress(self, records: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => output.extend_from_slice(records),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(output, Default::default());
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::Snappy => compress_xerial(records, output)?,
            Self::Lz4 => {
                // Java's reader refuses linked blocks.
                let frame = FrameInfo::new()
                    .block_mode(BlockMode::Independent)
                    .block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, output);
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::Zstd => {
                output.extend(zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?);
            }
        }
        Ok(())
    }

    /// Expands `body` to at most `limit` bytes. Uncompressed records are shared, whatever their size.
    pub(super) fn decompress(self, body: Bytes, limit: usize) -> Result<Bytes, BatchError> {
        let input = &body[..];
        let expanded = match self {
            Self::None => return Ok(body),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(input), input, limit),
            Self::Snappy => decompress_snappy(input, limit),
            Self::Lz4 => read_bounded(FrameDecoder::new(input), input, limit),
            Self::Zstd => zstd::stream::read::Decoder::with_buffer(input)
                .and_then(|decoder| read_bounded(decoder, input, limit)),
        };
        match expanded {
            Ok(Some(records)) => Ok(records.into()),
            Ok(None) => Err(BatchError::TooLarge { limit }),
            Err(cause) => {
                Err(BatchError::Decompression { compression: self, cause: cause.to_string() })
            }
        }
    }
}

/// Reads `decoder` to its end, or gives `None` as soon as it passes `limit`.
fn read_bounded(decoder: impl Read, input: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut output = Vec::with_capacity(input.len().saturating_mul(TYPICAL_EXPANSION).min(limit));
    decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut output)?;
    Ok((output.len() <= limit).then_some(output))
}

fn compress_xerial(records: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    output.extend_from_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    for block in records.chunks(XERIAL_BLOCK_BYTES) {
        let start = output.len() + 4;
        output.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let length = encoder.compress(block, &mut output[start..])?;
        output[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
        output.truncate(start + length);
    }
    Ok(())
}

/// Accepts Java's framed blocks and librdkafka's single raw block.
fn decompress_snappy(input: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut output = Vec::new();
    if !input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
        return Ok(expand_snappy_block(input, limit, &mut output)?.then_some(output));
    }
    let cut_off = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut rest = input.get(XERIAL_HEADER.len()..).ok_or_else(cut_off)?;
    while !rest.is_empty() {
        let (length, tail) = rest.split_first_chunk().ok_or_else(cut_off)?;
        let (block, tail) =
            tail.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(cut_off)?;
        if !expand_snappy_block(block, limit, &mut output)? {
            return Ok(None);
        }
        rest = tail;
    }
    Ok(Some(output))
}

/// Appends the expanded block, or returns false if that would pass `limit`.
fn expand_snappy_block(block: &[u8], limit: usize, output: &mut Vec<u8>) -> io::Result<bool> {
    let (start, length) = (output.len(), snap::raw::decompress_len(block)?);
    if length > limit - start {
        return Ok(false);
    }
    if length / MAX_SNAPPY_EXPANSION > block.len() {
        return Err(io::Error::other("a block is too short for the size it claims"));
    }
    output.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..])?;
    Ok(true)
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = UnknownCompression;

    /// Also accepts `uncompressed`, which is what topic settings call `none`.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|codec| codec.name() == name);
        known
            .or((name == "uncompressed").then_some(Self::None))
            .ok_or_else(|| UnknownCompression(name.to_owned()))
    }
}
