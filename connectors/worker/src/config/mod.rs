//! A connector's settings: a flat map of text, as in Kafka Connect, however they were written.

mod common;
mod de;
mod file;
pub(crate) mod secrets;
mod settings;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

pub(crate) use common::{Common, NewTopics, TransformSettings};
pub(crate) use de::{BadSetting, read};
use millstream_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
pub use settings::{Setting, Settings};
pub use values::{Period, Size};

pub(crate) type Values = BTreeMap<String, String>;

/// Whether a connector writes to the log or reads from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// It brings records in.
    Source,
    /// It takes them out.
    Sink,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Source { "source" } else { "sink" })
    }
}

/// One connector's name, type and settings, not yet checked.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    #[serde(rename = "settings")]
    pub(crate) values: Values,
    #[serde(skip)]
    place: Option<Place>,
}

/// Where a config was written. The line of the key "" is that of its name.
#[derive(Clone, PartialEq, Eq)]
struct Place {
    file: String,
    lines: BTreeMap<String, usize>,
}

impl Config {
    /// A connector of this kind and type, with no settings yet.
    pub fn new(kind: Kind, name: &str, type_name: &str) -> Self {
        let (name, type_name) = (name.into(), type_name.into());
        Self { name, kind, type_name, values: Values::new(), place: None }
    }

    /// Sets a key, with dots for nesting. `${VAR}` in the value reads the environment, and `$${`
    /// stands for `${`.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.values.insert(key.into(), value.to_string());
        self
    }

    /// The connectors in a TOML file, or in a YAML file if its name ends in `.yaml` or `.yml`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        file::read(path.as_ref())
    }

    /// Its name, under which the log keeps its offsets.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a source or a sink.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Says which connector `error` is about and, for a setting, where that was written.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let Some(bad) = error.downcast_ref::<BadSetting>() else { return error };
        let mut context = format!("{} {}", self.kind, self.name);
        if let Some(Place { file, lines }) = &self.place {
            let mut within = lines.range(bad.key.clone()..);
            let line = within.next().filter(|(key, _)| key.starts_with(&bad.key));
            context = format!("{file}: line {}: {context}", line.map_or(&lines[""], |it| it.1));
        }
        let problem = secrets::scrub(&bad.problem, &self.values);
        Error::new(ErrorKind::Invalid, BadSetting { context, key: bad.key.clone(), problem })
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, kind, type_name, .. } = self;
        write!(f, "{type_name} {kind} {name} {:?}", secrets::masked(&self.values))
    }
}
