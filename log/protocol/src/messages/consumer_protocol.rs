//! What consumers put in the opaque bytes of JoinGroup and SyncGroup.

use bytes::Bytes;

use crate::wire::{Reader, Wire, Writer};
use crate::{DecodeError, EncodeError};

messages! {
    struct ConsumerProtocolSubscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<ConsumerProtocolTopic> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    struct ConsumerProtocolTopic {
        topic: String,
        partitions: Vec<i32>,
    }

    struct ConsumerProtocolAssignment {
        assigned_partitions: Vec<ConsumerProtocolTopic>,
        user_data: Option<Bytes>,
    }
}

/// The newest version of both blobs.
pub const CONSUMER_PROTOCOL_VERSION: i16 = 3;

macro_rules! versioned_blobs {
    ($($name:ident),*) => {$(
        impl $name {
            /// Encodes at `version`, which leads the bytes.
            pub fn encode(&self, version: i16) -> Result<Bytes, EncodeError> {
                let mut writer = Writer::new(version, false);
                version.write(&mut writer);
                self.write(&mut writer);
                writer.into_bytes()
            }

            /// Decodes any version. Later ones only add fields at the end, which are ignored.
            pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(bytes);
                let version = i16::read(&mut reader)?;
                if version < 0 {
                    return Err(DecodeError::NegativeVersion(version));
                }
                reader.set_format(version, false);
                Self::read(&mut reader)
            }
        }
    )*};
}

versioned_blobs!(ConsumerProtocolSubscription, ConsumerProtocolAssignment);
