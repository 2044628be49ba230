//! A codec whose values carry the id of their schema.

use std::fmt;
use std::sync::{Arc, OnceLock};

use millstream_core::BoxError;
use millstream_log::Codec;
use millstream_log::NotReady;

use super::readers::Readers;
use super::{frame, patiently, unframe};
use crate::{Compiled, Schema, SchemaRegistry};

/// A codec with a schema. Nobody outside can name this.
pub trait Language: Clone + Send + Sync + 'static {
    /// What reads the values of one writer's schema.
    type Reader: Send + Sync + 'static;

    fn schema(&self) -> &Schema;

    /// An error goes on from "schema 7".
    fn reader(&self, writer: Compiled) -> Result<Self::Reader, String>;
}

/// What follows an id, which is not always what the codec has by itself.
pub trait Payload<T>: Language {
    fn write(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError>;

    fn read(&self, reader: &Self::Reader, payload: &[u8]) -> Result<T, BoxError>;
}

/// A codec in Confluent's wire format, which a codec's `registered` makes. Clones share its cache.
///
/// The first value that it writes registers its schema. The first that it reads of each id fetches
/// that schema. While the registry is down the stream waits, and no record is blamed.
pub struct Registered<C: Language> {
    codec: C,
    subject: Arc<str>,
    may_register: bool,
    id: Arc<OnceLock<u32>>,
    readers: Arc<Readers<C::Reader>>,
}

impl<C: Language> Registered<C> {
    pub(super) fn new(codec: C, registry: &SchemaRegistry, subject: &str) -> Self {
        let own = codec.clone();
        let readers = Readers::new(registry, move |writer| own.reader(writer));
        Self { codec, subject: subject.into(), may_register: true, id: Arc::default(), readers }
    }

    /// Only looks its schema up, and fails the stream if the subject lacks it.
    #[must_use]
    pub fn without_registering(self) -> Self {
        Self { may_register: false, ..self }
    }

    #[cold]
    fn find_id(&self) -> BoxError {
        let own = Self::clone(self);
        NotReady::until(async move {
            let (registry, schema) = (&own.readers.registry, own.codec.schema());
            let ask = || async {
                match own.may_register {
                    true => registry.register(&own.subject, schema).await,
                    false => registry.find(&own.subject, schema).await.map(|it| it.id),
                }
            };
            _ = own.id.set(patiently(ask).await?);
            Ok(())
        })
        .into()
    }
}

impl<T, C: Payload<T>> Codec<T> for Registered<C> {
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        frame(*self.id.get().ok_or_else(|| self.find_id())?, output);
        self.codec.write(value, output)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        let (id, payload) = unframe(bytes)?;
        self.readers.with(id, |reader| self.codec.read(reader, payload))
    }
}

impl<C: Language> Clone for Registered<C> {
    fn clone(&self) -> Self {
        let (subject, id, readers) = (self.subject.clone(), self.id.clone(), self.readers.clone());
        Self { codec: self.codec.clone(), subject, may_register: self.may_register, id, readers }
    }
}

impl<C: Language> fmt::Debug for Registered<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.subject).finish()
    }
}

pub(super) fn wrong_format(writer: &Compiled, wanted: crate::SchemaFormat) -> String {
    format!("is in {}, and not in {wanted}", writer.schema.format)
}

/// For a constructor that takes any [`Schema`].
pub(super) fn not_in(wanted: crate::SchemaFormat, given: &Compiled) -> millstream_core::Error {
    millstream_core::Error::new(
        millstream_core::ErrorKind::Invalid,
        format!("the schema {}", wrong_format(given, wanted)),
    )
}
