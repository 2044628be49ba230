//! Copies topics and group offsets between Kafka-protocol clusters.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod anchors;
mod copier;
mod groups;
mod topics;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use millstream_connect::kit::{Template, matching_topics};
use millstream_connect::{
    Connector, Guarantee, OtherLog, Period, Settings, SourceBatch, SourceConnector, SourceContext,
    bad_setting,
};
use millstream_core::{Error, Source};
use millstream_log::{Location, Log};
use schemars::JsonSchema;
use serde::Deserialize;

use self::copier::Copier;

/// The source `mirror`: committed records from one log to another, exactly once.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Mirror {
    /// The log to copy from, as `HOST:PORT` or a directory. The default is the worker's.
    from: Option<String>,
    /// The log to copy to. The default is the worker's.
    to: Option<String>,
    /// A Kafka client properties file with the TLS and login for `from`.
    from_client_config: Option<PathBuf>,
    /// The same for `to`.
    to_client_config: Option<PathBuf>,
    /// The topics to copy. `*` stands for any text, and `?` for one character.
    include: Vec<String>,
    /// A copy's name, in which `{topic}` stands for the original's.
    #[serde(default = "same_name")]
    rename: String,
    /// The consumer groups whose offsets are translated, with `*` and `?` likewise.
    #[serde(default)]
    groups: Vec<String>,
    /// How often to look for new topics, partitions, configs and group offsets.
    #[serde(default = "default_poll")]
    poll: Period,
}

fn same_name() -> String {
    "{topic}".into()
}

fn default_poll() -> Period {
    Period::seconds(2)
}

impl Mirror {
    fn location(key: &str, text: Option<&String>) -> Result<Option<Location>, Error> {
        text.map(|text| text.parse().map_err(|cause| bad_setting(key, cause))).transpose()
    }

    fn renaming(&self) -> Result<Template, Error> {
        let template =
            Template::try_from(self.rename.clone()).ok().filter(|it| it.names().eq(["topic"]));
        template.ok_or_else(|| bad_setting("rename", "it takes a name with {topic} in it once"))
    }

    async fn open_source(&self) -> Result<Option<Log>, Error> {
        match Self::location("from", self.from.as_ref())? {
            Some(location) => OtherLog::new(&location, self.from_client_config.clone())
                .open(false)
                .await
                .map(Some),
            None => Ok(None),
        }
    }
}

impl Connector for Mirror {
    const TYPE: &str = "mirror";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        if self.from == self.to {
            return Err(bad_setting("from", "name another log in `from` or in `to`"));
        } else if self.include.is_empty() {
            return Err(bad_setting("include", "name the topics to copy"));
        } else if self.poll.0 < Duration::from_millis(100) {
            return Err(bad_setting("poll", "it takes 100ms or more"));
        }
        Self::location("from", self.from.as_ref())
            .and(Self::location("to", self.to.as_ref()))
            .and(self.renaming())
            .map(drop)
    }

    async fn check(&self) -> Result<(), Error> {
        if let Some(source) = self.open_source().await?
            && matching_topics(source.client(), &self.include).await?.is_empty()
        {
            return Err(bad_setting("include", "no topic matches"));
        }
        match self.destination().filter(|_| self.to.as_ref().is_some_and(|it| it.contains(':'))) {
            Some(cluster) => cluster.open(false).await.map(drop),
            None => Ok(()),
        }
    }
}

impl SourceConnector for Mirror {
    const MAX_TASKS: u32 = 256;

    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        let settings = Self::clone(&self);
        let batches = try_stream! {
            let mut copier = Copier::open(settings, context).await?;
            while let Some(batch) = copier.next().await? {
                yield batch;
            }
        };
        Ok(Source::try_from_stream::<Error>(batches))
    }

    fn destination(&self) -> Option<OtherLog> {
        Some(OtherLog::new(&self.to.as_ref()?.parse().ok()?, self.to_client_config.clone()))
    }
}
