//! The codec for Avro.

use std::sync::Arc;

use millstream_core::BoxError;
use millstream_core::Error;
use millstream_log::Codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::registered::{Language, Payload, not_in, wrong_format};
use crate::avro::{AvroSchema, Dialect, Encoder, Plan};
use crate::compiled::Parsed;
use crate::{Compiled, Registered, Schema, SchemaFormat, SchemaRegistry};

/// Avro's binary encoding, for any type that serde knows. By itself it writes no id or header.
///
/// ```
/// # use millstream_log::Codec;
/// let codec = millstream_schemas::Avro::new(r#"["null", "long"]"#)?;
/// assert_eq!(codec.decode(&[2, 0x54]).ok(), Some(Some(42)));
/// # Ok::<(), millstream_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Avro(Arc<(Schema, AvroSchema, Plan)>);

impl Avro {
    /// With a schema's JSON.
    pub fn new(schema: &str) -> Result<Self, Error> {
        Self::of(Compiled::new(Schema::avro(schema), &[])?)
    }

    /// With a schema that refers to others in `registry`.
    pub async fn with_references(registry: &SchemaRegistry, schema: Schema) -> Result<Self, Error> {
        Self::of(registry.compile(schema).await?)
    }

    fn of(compiled: Compiled) -> Result<Self, Error> {
        match compiled {
            Compiled { schema, parsed: Parsed::Avro(types, plan) } => {
                Ok(Self(Arc::new((schema, types, plan))))
            }
            #[allow(unreachable_patterns)]
            other => Err(not_in(SchemaFormat::Avro, &other)),
        }
    }

    /// Writes under `subject`, such as `orders-value`, and resolves each writer's schema to its own.
    pub fn registered(self, registry: &SchemaRegistry, subject: &str) -> Registered<Self> {
        Registered::new(self, registry, subject)
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for Avro {
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(Encoder::new(&self.0.1, Dialect::Rust)
            .write_whole(&serde_value::to_value(value)?, output)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(self.0.2.read(bytes)?)
    }
}

pub struct Resolved {
    plan: Plan,
    is_bare: bool,
}

impl Language for Avro {
    type Reader = Resolved;

    fn schema(&self) -> &Schema {
        &self.0.0
    }

    fn reader(&self, writer: Compiled) -> Result<Resolved, String> {
        let types = writer.avro().ok_or_else(|| wrong_format(&writer, SchemaFormat::Avro))?;
        Ok(Resolved { plan: Plan::new(types, &self.0.1), is_bare: types.is_bare() })
    }
}

impl<T: Serialize + DeserializeOwned> Payload<T> for Avro {
    fn write(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        let start = output.len();
        self.encode(value, output).map(|()| self.0.1.drop_length(output, start))
    }

    #[inline]
    fn read(&self, reader: &Resolved, payload: &[u8]) -> Result<T, BoxError> {
        Ok(reader.plan.read(&AvroSchema::with_length(reader.is_bare, payload))?)
    }
}
