//! Reads a registry's wire format as JSON, and anything else as it is.

use bytes::Bytes;
use millstream_core::BoxError;
use millstream_log::{Codec, Raw};
use millstream_schemas::{AsJson, schema_id};

pub(super) struct JsonIfFramed(pub Option<AsJson>);

impl Codec<Bytes> for JsonIfFramed {
    fn encode(&self, value: &Bytes, output: &mut Vec<u8>) -> Result<(), BoxError> {
        Raw.encode(value, output)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Bytes, BoxError> {
        let own = Bytes::copy_from_slice(bytes);
        self.decode_shared(&own, &own)
    }

    fn decode_shared(&self, bytes: &[u8], buffer: &Bytes) -> Result<Bytes, BoxError> {
        match self.0.as_ref().filter(|_| schema_id(bytes).is_some()) {
            Some(codec) => codec.read(bytes).map(Bytes::from),
            None => Raw.decode_shared(bytes, buffer),
        }
    }
}
