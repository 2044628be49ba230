//! The connectors that a worker knows, and turning a config into one of them.

use std::sync::Arc;

use millstream_core::{Error, ErrorKind};

use crate::config::{self, BadSetting, Common, Values, secrets};
use crate::kit::check_topic_name;
use crate::prepared::{Prepared, Role};
use crate::transform::Transforms;
use crate::{
    Config, Connector, Guarantee, Kind, Settings, SinkConnector, SourceConnector, bad_setting,
};

const MAX_TASKS: u32 = 256;
const MAX_NAME_CHARS: usize = 100;

/// The types of connectors that a worker can run.
#[derive(Clone, Debug, Default)]
pub struct ConnectorTypes(Vec<ConnectorType>);

/// One type of connector.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectorType {
    /// Its `type` in a connector file.
    pub type_name: &'static str,
    /// Whether it is a source or a sink.
    pub kind: Kind,
    /// What it promises.
    pub guarantee: Guarantee,
    /// Its own settings.
    pub settings: Settings,
    pub(crate) foreign_classes: &'static [&'static str],
    translate: fn(Values) -> Result<Values, Error>,
    writes_tables: bool,
    max_tasks: u32,
    build: Build,
}

/// Makes a connector of a name and settings.
type Build = fn(&str, &Values) -> Result<Role, Error>;

impl ConnectorType {
    fn of<C: Connector>(kind: Kind, build: Build) -> Self {
        Self {
            type_name: C::TYPE,
            kind,
            guarantee: C::GUARANTEE,
            settings: C::settings(),
            foreign_classes: &[],
            translate: Ok,
            writes_tables: false,
            max_tasks: MAX_TASKS,
            build,
        }
    }

    /// Its `connector.class` in the REST API, such as `file-source`.
    #[doc(hidden)]
    pub fn class(&self) -> String {
        format!("{}-{}", self.type_name, self.kind)
    }

    /// Each type that a config may give for it, with its kind.
    pub(crate) fn classes(&self) -> impl Iterator<Item = String> {
        let foreign = self.foreign_classes.iter().map(|it| format!("{it}-{}", self.kind));
        foreign.chain([self.class()])
    }
}

impl ConnectorTypes {
    /// One with no connectors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source, in place of any with the same type.
    #[must_use]
    pub fn source<C: SourceConnector>(self) -> Self {
        self.add(ConnectorType {
            foreign_classes: C::FOREIGN_CLASSES,
            translate: C::translate,
            writes_tables: C::WRITES_TABLES,
            max_tasks: C::MAX_TASKS,
            ..ConnectorType::of::<C>(Kind::Source, |name, it| {
                Ok(Role::Source(Arc::new(build::<C>(name, it)?)))
            })
        })
    }

    /// Adds a sink, in place of any with the same type.
    #[must_use]
    pub fn sink<C: SinkConnector>(self) -> Self {
        self.add(ConnectorType::of::<C>(Kind::Sink, |name, it| {
            Ok(Role::Sink(Arc::new(build::<C>(name, it)?)))
        }))
    }

    fn add(mut self, plugin: ConnectorType) -> Self {
        self.0.retain(|it| (it.type_name, it.kind) != (plugin.type_name, plugin.kind));
        self.0.push(plugin);
        self
    }

    /// All of them.
    pub fn all(&self) -> &[ConnectorType] {
        &self.0
    }

    /// Checks a config without connecting to anything.
    pub fn validate(&self, config: &Config) -> Result<(), Error> {
        self.prepare(config).map(drop)
    }

    /// Checks a config, and then has the connector look at what it connects to.
    pub async fn check(&self, config: &Config) -> Result<(), Error> {
        let prepared = self.prepare(config)?;
        let checked = match &prepared.role {
            Role::Source(connector) => connector.check().await,
            Role::Sink(connector) => connector.check().await,
        };
        checked.map_err(|error| prepared.explain(&error))
    }

    /// Has a source remove what it keeps in the system that it reads, and names each such thing.
    pub async fn release(&self, config: &Config) -> Result<Vec<String>, Error> {
        let prepared = self.prepare(config)?;
        let Role::Source(connector) = &prepared.role else { return Ok(Vec::new()) };
        connector.release().await.map_err(|error| prepared.explain(&error))
    }

    pub(crate) fn prepare(&self, config: &Config) -> Result<Arc<Prepared>, Error> {
        self.read(config).map(Arc::new).map_err(|error| config.locate(error))
    }

    fn read(&self, config: &Config) -> Result<Prepared, Error> {
        let Config { name, kind, type_name, .. } = config;
        if name.len() > MAX_NAME_CHARS || check_topic_name(name).is_err() {
            let problem = "a name is up to 100 ASCII letters, digits, `.`, `_` and `-`";
            return Err(bad_setting("name", problem));
        }
        let of_kind = || self.0.iter().filter(|plugin| plugin.kind == *kind);
        let is_foreign =
            |plugin: &ConnectorType| plugin.foreign_classes.contains(&type_name.as_str());
        let plugin =
            of_kind().find(|it| it.type_name == type_name || is_foreign(it)).ok_or_else(|| {
                let known = Vec::from_iter(of_kind().map(|plugin| plugin.type_name)).join(", ");
                let problem = match &**type_name {
                    "" => "this setting is required".into(),
                    given => format!("{given:.40?} is no {kind}"),
                };
                bad_setting("type", format_args!("{problem}; choose from {known}"))
            })?;
        let is_common = |(key, _): &(String, String)| {
            Common::KEYS.contains(&key.split('.').next().unwrap_or(key))
        };
        let (mut common, mut own): (Values, Values) =
            secrets::resolve(&config.values).map_err(unfit)?.into_iter().partition(is_common);
        if is_foreign(plugin) {
            let translated: Values;
            (translated, own) = (plugin.translate)(own)?.into_iter().partition(is_common);
            common.extend(translated);
        }
        let (role, common): (_, Common) =
            ((plugin.build)(name, &own)?, config::read(&common, &[]).map_err(unfit)?);

        let wrong_side =
            if *kind == Kind::Source { ["topics", "parent_timeout"] } else { ["new_topics"; 2] };
        if let Some(key) = config
            .values
            .keys()
            .find(|key| wrong_side.iter().any(|it| key.split('.').next() == Some(it)))
        {
            return Err(bad_setting(key, format_args!("a {kind} has no such setting")));
        } else if *kind == Kind::Sink && common.topics.is_empty() {
            return Err(bad_setting("topics", "name the topics that this sink reads"));
        } else if !(1..=MAX_TASKS).contains(&common.tasks) {
            return Err(bad_setting("tasks", format_args!("it takes 1 to {MAX_TASKS}")));
        }
        for pattern in &common.topics {
            check_topic_name(&pattern.replace(['*', '?'], "x"))
                .map_err(|it| bad_setting("topics", it))?;
        }
        if let Some(topic) = &common.dead_letters {
            check_topic_name(topic).map_err(|problem| bad_setting("dead_letters", problem))?;
            if common.topics.contains(topic) {
                return Err(bad_setting(
                    "dead_letters",
                    "it is one of the topics that the sink reads",
                ));
            }
        }
        common.registry.validate(*kind)?;
        Ok(Prepared {
            config: config.clone(),
            tasks: common.tasks.min(plugin.max_tasks),
            guarantee: plugin.guarantee,
            writes_tables: plugin.writes_tables,
            transforms: Transforms::new(&common.transform)?,
            common,
            role,
        })
    }
}

fn unfit(problem: BadSetting) -> Error {
    Error::new(ErrorKind::Invalid, problem)
}

fn build<C: Connector>(name: &str, values: &Values) -> Result<C, Error> {
    let mut connector: C = config::read(values, &Common::KEYS).map_err(unfit)?;
    connector.take_name(name);
    connector.validate().map(|()| connector)
}
