//! The envelope of everything stored but batches: a checksum, a kind, a version and a length.

use std::path::Path;

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, StorageError};

const VERSION: u32 = 1;
const ENVELOPE_BYTES: usize = 20;
const KIND_BYTES: usize = 8;
const CHECKSUM_END: usize = 12;

/// A value that is stored in a frame, encoded with postcard.
///
/// The order and types of its fields, and of theirs, are the format: changing any of them
/// needs a new version.
pub(crate) trait Framed: Serialize + DeserializeOwned {
    const KIND: &'static [u8; KIND_BYTES];

    fn encode(&self) -> Vec<u8> {
        let mut frame = postcard::to_extend(self, vec![0; ENVELOPE_BYTES])
            .expect("stored values have no part that can fail to encode");
        let length = u32::try_from(frame.len() - ENVELOPE_BYTES).expect("a frame is under 4 GiB");
        let mut envelope = &mut frame[CHECKSUM_END..];
        envelope.put_u32(VERSION);
        envelope.put_u32(length);
        let checksum = crc_fast::crc32_iscsi(&frame[CHECKSUM_END..]);
        let mut envelope = &mut frame[..];
        envelope.put_slice(Self::KIND);
        envelope.put_u32(checksum);
        frame
    }

    /// Decodes the frame at the front of `bytes`, which were read from `position` of `path`.
    fn decode(bytes: &[u8], path: &Path, position: u64) -> Result<Self> {
        let corrupt = |cause: &str| StorageError::corrupt(path, position, cause);
        let mut envelope = bytes.get(..ENVELOPE_BYTES).ok_or_else(|| corrupt("it is cut off"))?;
        if !envelope.starts_with(Self::KIND) {
            return Err(corrupt("it is not the kind of file that its name says"));
        }
        envelope.advance(KIND_BYTES);
        let (checksum, found, length) =
            (envelope.get_u32(), envelope.get_u32(), envelope.get_u32());
        let frame = bytes.get(..ENVELOPE_BYTES + length as usize);
        let frame = frame.ok_or_else(|| corrupt("it is cut off"))?;
        if crc_fast::crc32_iscsi(&frame[CHECKSUM_END..]) != checksum {
            return Err(corrupt("its checksum does not match"));
        }
        if found != VERSION {
            let path = path.to_owned();
            return Err(StorageError::UnknownVersion { path, found, supported: VERSION });
        }
        postcard::from_bytes(&frame[ENVELOPE_BYTES..]).map_err(|_| corrupt("it does not decode"))
    }
}
