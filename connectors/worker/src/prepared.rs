//! A connector that is ready to run, whatever its type.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_core::{Error, Source};

use crate::config::{BadSetting, Common, secrets};
use crate::transform::Transforms;
use crate::{
    Batching, Claim, Config, Connector, Guarantee, SinkBatch, SinkConnector, SinkContext, SinkTask,
    SourceBatch, SourceConnector, SourceContext,
};

/// A connector whose config has been checked.
pub(crate) struct Prepared {
    pub(crate) config: Config,
    pub(crate) common: Common,
    pub(crate) tasks: u32,
    pub(crate) guarantee: Guarantee,
    pub(crate) writes_tables: bool,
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
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error>;
    fn destination(&self) -> Option<crate::OtherLog>;
    fn release(&self) -> Outcome<'_, Vec<String>>;
}

impl<C: SourceConnector> AnySource for C {
    fn check(&self) -> Outcome<'_> {
        Connector::check(self).boxed()
    }

    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        SourceConnector::source(self, context)
    }

    fn destination(&self) -> Option<crate::OtherLog> {
        SourceConnector::destination(self)
    }

    fn release(&self) -> Outcome<'_, Vec<String>> {
        SourceConnector::release(self).boxed()
    }
}

pub(crate) trait AnySink: Send + Sync {
    fn check(&self) -> Outcome<'_>;
    fn open(self: Arc<Self>, context: SinkContext) -> Outcome<'static, Box<dyn AnyTask>>;
    fn batching(&self) -> Batching;
}

impl<C: SinkConnector> AnySink for C {
    fn check(&self) -> Outcome<'_> {
        Connector::check(self).boxed()
    }

    fn open(self: Arc<Self>, context: SinkContext) -> Outcome<'static, Box<dyn AnyTask>> {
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
