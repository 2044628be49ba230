//! The connectors that a worker knows, and turning a config into one of them.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_core::{Error, ErrorKind, Source};
use millstream_log::Location;

use crate::config::{self, BadSetting, Common, Values, secrets};
use crate::kit::check_topic_name;
use crate::transform::Transforms;
use crate::{
    Batching, Claim, Config, Connector, Guarantee, Kind, Settings, SinkBatch, SinkConnector,
    SinkContext, SinkTask, SourceBatch, SourceConnector, SourceContext, bad_setting,
};

const MAX_TASKS: u32 = 256;
const MAX_NAME_CHARS: usize = 100;

/// The types of connectors that a worker can run.
#[derive(Clone, Debug, Default)]
pub struct Registry(Vec<Plugin>);

/// One type of connector.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plugin {
    /// Its `type` in a connector file.
    pub type_name: &'static str,
    /// Whether it is a source or a sink.
    pub kind: Kind,
    /// What it promises.
    pub guarantee: Guarantee,
    /// Its own settings.
    pub settings: Settings,
    max_tasks: u32,
    build: fn(&Values) -> Result<Role, Error>,
}

impl Plugin {
    /// Its `connector.class` in the REST API, such as `file-source`.
    pub fn class(&self) -> String {
        format!("{}-{}", self.type_name, self.kind)
    }
}

impl Registry {
    /// One with no connectors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source, in place of any with the same type.
    #[must_use]
    pub fn source<C: SourceConnector>(self) -> Self {
        self.add::<C>(Kind::Source, C::MAX_TASKS, |it| Ok(Role::Source(Arc::new(build::<C>(it)?))))
    }

    /// Adds a sink, in place of any with the same type.
    #[must_use]
    pub fn sink<C: SinkConnector>(self) -> Self {
        self.add::<C>(Kind::Sink, MAX_TASKS, |it| Ok(Role::Sink(Arc::new(build::<C>(it)?))))
    }

    fn add<C: Connector>(
        mut self,
        kind: Kind,
        max_tasks: u32,
        build: fn(&Values) -> Result<Role, Error>,
    ) -> Self {
        self.0.retain(|it| (it.type_name, it.kind) != (C::TYPE, kind));
        let (type_name, guarantee, settings) = (C::TYPE, C::GUARANTEE, C::settings());
        self.0.push(Plugin { type_name, kind, guarantee, settings, max_tasks, build });
        self
    }

    /// All of them.
    pub fn plugins(&self) -> &[Plugin] {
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
        let plugin = of_kind().find(|plugin| plugin.type_name == type_name).ok_or_else(|| {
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
        let (common, own): (Values, Values) =
            secrets::resolve(&config.values).map_err(unfit)?.into_iter().partition(is_common);
        let (role, common): (_, Common) =
            ((plugin.build)(&own)?, config::read(&common, &[]).map_err(unfit)?);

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
        Ok(Prepared {
            config: config.clone(),
            tasks: common.tasks.min(plugin.max_tasks),
            guarantee: plugin.guarantee,
            transforms: Transforms::new(&common.transform)?,
            common,
            role,
        })
    }
}

fn unfit(problem: BadSetting) -> Error {
    Error::new(ErrorKind::Invalid, problem)
}

fn build<C: Connector>(values: &Values) -> Result<C, Error> {
    let connector: C = config::read(values, &Common::KEYS).map_err(unfit)?;
    connector.validate().map(|()| connector)
}

/// A connector whose config has been checked.
pub(crate) struct Prepared {
    pub(crate) config: Config,
    pub(crate) common: Common,
    pub(crate) tasks: u32,
    pub(crate) guarantee: Guarantee,
    pub(crate) transforms: Transforms,
    pub(crate) role: Role,
}

impl Prepared {
    /// The error as it may be shown: with the connector's name, and without its secrets.
    pub(crate) fn explain(&self, error: &Error) -> Error {
        if error.downcast_ref::<BadSetting>().is_some() {
            return self.config.locate(error.clone());
        }
        let Config { kind, name, values, .. } = &self.config;
        let text = secrets::scrub(&format!("{error:#}"), values);
        // The stages within a connector mean nothing to those who run it.
        let stage = error.stage().map(|stage| format!("in {stage}: ")).unwrap_or_default();
        let text = text.strip_prefix(&stage).unwrap_or(&text);
        Error::new(error.kind(), format!("{kind} {name}: {text}"))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}

#[derive(Clone)]
pub(crate) enum Role {
    Source(Arc<dyn AnySource>),
    Sink(Arc<dyn AnySink>),
}

type Outcome<'a, T = ()> = BoxFuture<'a, Result<T, Error>>;

pub(crate) trait AnySource: Send + Sync {
    fn check(&self) -> Outcome<'_>;
    fn source(&self, context: SourceContext) -> Source<SourceBatch>;
    fn destination(&self) -> Option<Location>;
}

impl<C: SourceConnector> AnySource for C {
    fn check(&self) -> Outcome<'_> {
        Connector::check(self).boxed()
    }

    fn source(&self, context: SourceContext) -> Source<SourceBatch> {
        SourceConnector::source(self, context)
    }

    fn destination(&self) -> Option<Location> {
        SourceConnector::destination(self)
    }
}

pub(crate) trait AnySink: Send + Sync {
    fn check(&self) -> Outcome<'_>;
    fn open(&self, context: SinkContext) -> Outcome<'_, Box<dyn AnyTask>>;
    fn batching(&self) -> Batching;
}

impl<C: SinkConnector> AnySink for C {
    fn check(&self) -> Outcome<'_> {
        Connector::check(self).boxed()
    }

    fn open(&self, context: SinkContext) -> Outcome<'_, Box<dyn AnyTask>> {
        async { Ok(Box::new(SinkConnector::open(self, context).await?) as _) }.boxed()
    }

    fn batching(&self) -> Batching {
        let batching = SinkConnector::batching(self);
        Batching { max_records: batching.max_records.max(1), ..batching }
    }
}

pub(crate) trait AnyTask: Send {
    fn claim<'a>(&'a mut self, claims: &'a mut [Claim]) -> Outcome<'a>;
    fn write<'a>(&'a mut self, batch: &'a SinkBatch<'_>) -> Outcome<'a>;
}

impl<T: SinkTask> AnyTask for T {
    fn claim<'a>(&'a mut self, claims: &'a mut [Claim]) -> Outcome<'a> {
        SinkTask::claim(self, claims).boxed()
    }

    fn write<'a>(&'a mut self, batch: &'a SinkBatch<'_>) -> Outcome<'a> {
        SinkTask::write(self, batch).boxed()
    }
}
