//! Between the JSON that connectors handle and a registry's wire format in the log.

mod columns;
mod decoder;
mod encoder;

use std::path::PathBuf;

pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
use millstream_core::Error;
use millstream_log::Log;
use millstream_schemas::{Schema, SchemaRegistry};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Kind, bad_setting};

const IN_LOG: &str = "log";

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RegistrySettings {
    /// A schema registry's URL, or `log` for the log's own. A source then encodes its JSON, and a sink decodes.
    url: Option<String>,
    /// A bearer token for it. A user and password go in the URL.
    token: Option<String>,
    /// The PEM certificates to check it by, in place of the system's.
    tls_ca: Option<PathBuf>,
    /// For a source, a file with its values' schema. The default is Avro for a captured table, and otherwise the subject's latest.
    schema: Option<PathBuf>,
    /// The same for keys, which stay as they are if they have no subject.
    key_schema: Option<PathBuf>,
    /// Leaves keys as they are.
    raw_keys: bool,
}

impl RegistrySettings {
    pub(crate) fn validate(&self, kind: Kind) -> Result<(), Error> {
        let files = [("registry.schema", &self.schema), ("registry.key_schema", &self.key_schema)];
        for (key, _) in files.into_iter().filter(|it| it.1.is_some()) {
            if kind == Kind::Sink {
                return Err(bad_setting(key, "a sink takes its schemas from the records"));
            } else if self.url.is_none() {
                return Err(bad_setting(key, "it needs `registry.url`, which can be `log`"));
            }
        }
        let url = self.url.as_deref().filter(|it| *it != IN_LOG);
        url.map(|url| self.remote(url).map_err(|it| bad_setting("registry.url", it)))
            .transpose()?;
        self.files().map(drop)
    }

    fn remote(&self, url: &str) -> Result<SchemaRegistry, Error> {
        let options = self.token.iter().fold(SchemaRegistry::options(), |all, it| all.token(it));
        self.tls_ca.iter().fold(options, |all, it| all.ca(it)).at(url)
    }

    fn open(&self, log: &Log) -> Result<Option<SchemaRegistry>, Error> {
        let open =
            |url| if url == IN_LOG { Ok(SchemaRegistry::in_log(log)) } else { self.remote(url) };
        self.url.as_deref().map(open).transpose()
    }

    /// Of keys and of values.
    fn files(&self) -> Result<[Option<Schema>; 2], Error> {
        let read = |key, path: &Option<PathBuf>| {
            path.as_ref().map(Schema::from_file).transpose().map_err(|it| bad_setting(key, it))
        };
        Ok([read("registry.key_schema", &self.key_schema)?, read("registry.schema", &self.schema)?])
    }
}
