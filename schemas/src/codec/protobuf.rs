//! The codec for Protobuf.

use std::sync::Arc;

use millstream_core::BoxError;
use millstream_core::{Error, ErrorKind};
use millstream_log::Codec;
use prost::Message;

use super::registered::{Language, Payload, not_in, wrong_format};
use crate::compiled::Parsed;
use crate::protobuf::Descriptor;
use crate::{Compiled, Registered, Schema, SchemaFormat, SchemaRegistry};

/// Protocol Buffers, for the types that `prost` makes. By itself it writes only the message.
#[derive(Clone, Debug)]
pub struct Protobuf(Arc<Described>);

#[derive(Debug)]
struct Described {
    schema: Schema,
    message: String,
    place: Vec<u8>,
}

impl Protobuf {
    /// For the `message` of that name in the text of a `.proto` file, which may import Google's
    /// well-known types.
    pub fn new(proto: &str, message: &str) -> Result<Self, Error> {
        Self::of(Compiled::new(Schema::protobuf(proto), &[])?, message)
    }

    /// With a file that imports others from `registry`.
    pub async fn with_references(
        registry: &SchemaRegistry,
        schema: Schema,
        message: &str,
    ) -> Result<Self, Error> {
        Self::of(registry.compile(schema).await?, message)
    }

    fn of(compiled: Compiled, message: &str) -> Result<Self, Error> {
        let Parsed::Protobuf(file) = &compiled.parsed else {
            return Err(not_in(SchemaFormat::Protobuf, &compiled));
        };
        let (message, place) =
            file.place_of(message).map_err(|problem| Error::new(ErrorKind::Invalid, problem))?;
        Ok(Self(Arc::new(Described {
            schema: compiled.schema,
            message: message.full_name().into(),
            place,
        })))
    }

    /// Writes under `subject`, such as `orders-value`, and reads its message from any version.
    pub fn registered(self, registry: &SchemaRegistry, subject: &str) -> Registered<Self> {
        Registered::new(self, registry, subject)
    }
}

impl<T: Message + Default> Codec<T> for Protobuf {
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(value.encode(output)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(T::decode(bytes)?)
    }
}

pub struct Writer(Descriptor);

impl Language for Protobuf {
    type Reader = Writer;

    fn schema(&self) -> &Schema {
        &self.0.schema
    }

    fn reader(&self, writer: Compiled) -> Result<Writer, String> {
        match writer.parsed {
            Parsed::Protobuf(file) => Ok(Writer(file)),
            _ => Err(wrong_format(&writer, SchemaFormat::Protobuf)),
        }
    }
}

impl<T: Message + Default> Payload<T> for Protobuf {
    fn write(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        output.extend_from_slice(&self.0.place);
        self.encode(value, output)
    }

    fn read(&self, Writer(file): &Writer, mut payload: &[u8]) -> Result<T, BoxError> {
        // Another message's bytes would often decode, to nonsense.
        let (written, own) = (file.message_at(&mut payload)?, &self.0.message);
        if written.full_name() != own {
            return Err(format!("it is a {}, and not a {own}", written.full_name()).into());
        }
        self.decode(payload)
    }
}
