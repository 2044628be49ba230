//! The codec for JSON Schema.

use std::sync::Arc;

use millstream_core::BoxError;
use millstream_core::Error;
use millstream_log::Codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::registered::{Language, Payload, not_in, wrong_format};
use crate::compiled::Parsed;
use crate::json_schema::Rules;
use crate::{Compiled, Registered, Schema, SchemaFormat, SchemaRegistry};

/// JSON that is checked against a schema when it is written, and against its writer's when it is read.
#[derive(Clone, Debug)]
pub struct JsonSchema(Arc<(Schema, Rules)>);

impl JsonSchema {
    /// With a schema's JSON. One without `$schema` is draft 7.
    pub fn new(schema: &str) -> Result<Self, Error> {
        Self::of(Compiled::new(Schema::json(schema), &[])?)
    }

    /// With a schema that refers to others in `registry`.
    pub async fn with_references(registry: &SchemaRegistry, schema: Schema) -> Result<Self, Error> {
        Self::of(registry.compile(schema).await?)
    }

    fn of(compiled: Compiled) -> Result<Self, Error> {
        match compiled {
            Compiled { schema, parsed: Parsed::Json(rules) } => Ok(Self(Arc::new((schema, rules)))),
            other => Err(not_in(SchemaFormat::Json, &other)),
        }
    }

    /// Writes under `subject`, such as `orders-value`. serde's attributes say what becomes of the
    /// fields that another version lacks or adds.
    pub fn registered(self, registry: &SchemaRegistry, subject: &str) -> Registered<Self> {
        Registered::new(self, registry, subject)
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for JsonSchema {
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        let start = output.len();
        serde_json::to_writer(&mut *output, value)?;
        Ok(self.0.1.read(&output[start..]).map(drop)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(T::deserialize(self.0.1.read(bytes)?)?)
    }
}

pub struct Writer(Rules);

impl Language for JsonSchema {
    type Reader = Writer;

    fn schema(&self) -> &Schema {
        &self.0.0
    }

    fn reader(&self, writer: Compiled) -> Result<Writer, String> {
        match writer.parsed {
            Parsed::Json(rules) => Ok(Writer(rules)),
            _ => Err(wrong_format(&writer, SchemaFormat::Json)),
        }
    }
}

impl<T: Serialize + DeserializeOwned> Payload<T> for JsonSchema {
    fn write(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        self.encode(value, output)
    }

    fn read(&self, Writer(rules): &Writer, payload: &[u8]) -> Result<T, BoxError> {
        Ok(T::deserialize(rules.read(payload)?)?)
    }
}
