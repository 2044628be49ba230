//! The codec for programs that have no type for a topic's values.

use std::fmt;
use std::sync::Arc;

use millstream_core::BoxError;
use millstream_core::Error;
use millstream_log::Codec;

use super::readers::Readers;
use super::{frame, unframe};
use crate::{Compiled, Schema, SchemaRegistry};

/// Values of any schema in a registry, as JSON text in a `String`. Clones share its cache.
#[derive(Clone)]
pub struct AsJson {
    readers: Arc<Readers<Compiled>>,
    writer: Option<(u32, Arc<Compiled>)>,
}

impl AsJson {
    /// One that only reads.
    pub fn new(registry: &SchemaRegistry) -> Self {
        Self { readers: Readers::new(registry, Ok), writer: None }
    }

    /// One that also writes, with the version of `subject` that is the latest now.
    pub async fn with_latest(registry: &SchemaRegistry, subject: &str) -> Result<Self, Error> {
        let latest = registry.latest(subject).await?;
        let compiled = registry.compile(latest.schema).await?;
        Ok(Self { writer: Some((latest.id, Arc::new(compiled))), ..Self::new(registry) })
    }

    /// One that also writes, with `schema`, which it registers under `subject`.
    pub async fn with_schema(
        registry: &SchemaRegistry,
        subject: &str,
        schema: Schema,
    ) -> Result<Self, Error> {
        let compiled = registry.compile(schema).await?;
        let id = registry.register(subject, &compiled.schema).await?;
        Ok(Self { writer: Some((id, Arc::new(compiled))), ..Self::new(registry) })
    }

    /// Gives `look` a value's schema, and what follows its id.
    #[doc(hidden)]
    pub fn inspect<T>(
        &self,
        bytes: &[u8],
        look: impl FnOnce(&Compiled, &[u8]) -> Result<T, String>,
    ) -> Result<T, BoxError> {
        let (id, payload) = unframe(bytes)?;
        self.readers.with(id, |schema| Ok(look(schema, payload)?))
    }

    /// [`Codec::decode`], without the check for UTF-8.
    #[doc(hidden)]
    pub fn read(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        let mut json = Vec::with_capacity(bytes.len() * 3);
        self.inspect(bytes, |schema, payload| schema.write_json(payload, &mut json)).map(|()| json)
    }

    /// [`Codec::encode`], likewise.
    #[doc(hidden)]
    pub fn write(&self, json: &[u8], output: &mut Vec<u8>) -> Result<(), String> {
        let (id, schema) =
            self.writer.as_ref().ok_or("this codec only reads; see `AsJson::with_latest`")?;
        frame(*id, output);
        schema.write_payload(json, output)
    }
}

impl Codec<String> for AsJson {
    fn encode(&self, json: &String, output: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(self.write(json.as_bytes(), output)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(String::from_utf8(self.read(bytes)?)?)
    }
}

impl fmt::Debug for AsJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsJson").field(&self.writer.as_ref().map(|it| it.0)).finish()
    }
}
