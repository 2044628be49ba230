//! Reading and changing the configs of topics and brokers.

use std::fmt;

use millstream_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResource, IncrementalAlterableConfig,
};
use millstream_protocol::{ApiRequest, NodeId};

use crate::cluster::{Retry, Target};
use crate::error::check;
use crate::{Client, Error, ErrorKind, Result};

/// Something that has configs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigResource {
    /// The topic of that name.
    Topic(String),
    /// One broker. Millstream also answers for one that is down.
    Broker(NodeId),
    /// The defaults of all brokers.
    BrokerDefaults,
}

impl ConfigResource {
    /// Kafka's resource type and name, and who answers for it.
    fn to_wire(&self, any: Target) -> (i8, String, Target) {
        match self {
            Self::Topic(name) => (2, name.clone(), any),
            Self::Broker(id) => (4, id.to_string(), Target::BrokerOrAny(*id)),
            Self::BrokerDefaults => (4, String::new(), any),
        }
    }
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerDefaults => f.write_str("the broker defaults"),
        }
    }
}

/// Where a config's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It is set on the topic.
    Topic,
    /// It was set on this broker at run time.
    Broker,
    /// It was set for all brokers at run time.
    BrokerDefaults,
    /// It is in the broker's start-up settings.
    StartUp,
    /// Nobody has set it.
    Default,
    /// A source that this client does not know.
    Other,
}

/// One config with its present value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// Kafka's name for it.
    pub name: String,
    /// Its value, unless it has none or is sensitive.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether it cannot be changed at run time.
    pub is_read_only: bool,
    /// Whether the broker withholds the value.
    pub is_sensitive: bool,
}

impl ConfigEntry {
    fn from_wire(config: DescribeConfigsResourceResult) -> Self {
        let source = match config.config_source {
            1 => ConfigSource::Topic,
            2 => ConfigSource::Broker,
            3 => ConfigSource::BrokerDefaults,
            4 => ConfigSource::StartUp,
            5 => ConfigSource::Default,
            _ => ConfigSource::Other,
        };
        Self {
            name: config.name,
            value: config.value,
            source,
            is_read_only: config.read_only,
            is_sensitive: config.is_sensitive,
        }
    }
}

/// A change to one config.
#[derive(Clone, Debug)]
pub struct ConfigChange(IncrementalAlterableConfig);

impl ConfigChange {
    /// Gives `name` a value.
    pub fn set(name: impl Into<String>, value: impl ToString) -> Self {
        let (name, value) = (name.into(), Some(value.to_string()));
        Self(IncrementalAlterableConfig { name, config_operation: 0, value })
    }

    /// Returns `name` to its default.
    pub fn unset(name: impl Into<String>) -> Self {
        Self(IncrementalAlterableConfig { name: name.into(), config_operation: 1, value: None })
    }
}

impl Client {
    /// Every config of `resource`, by name.
    pub async fn describe_configs(&self, resource: &ConfigResource) -> Result<Vec<ConfigEntry>> {
        let (resource_type, resource_name, target) = resource.to_wire(Target::Any);
        let resources = vec![DescribeConfigsResource {
            resource_type,
            resource_name,
            configuration_keys: None,
        }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        self.request_about(resource, &target, request, |mut response| {
            let result = response.results.pop().ok_or_else(|| Error::unanswered(resource))?;
            check(result.error_code, result.error_message.as_deref(), resource)?;
            let mut entries: Vec<_> =
                result.configs.into_iter().map(ConfigEntry::from_wire).collect();
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        })
        .await
    }

    /// A topic's `max.message.bytes`, unless its configs may not be read.
    #[doc(hidden)]
    pub async fn max_batch_bytes(&self, topic: &str) -> Option<usize> {
        let configs = self.describe_configs(&ConfigResource::Topic(topic.to_owned())).await.ok()?;
        configs.into_iter().find(|config| config.name == "max.message.bytes")?.value?.parse().ok()
    }

    /// Makes all of `changes` or none, leaving other configs as they are.
    pub async fn alter_configs(
        &self,
        resource: &ConfigResource,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Result<()> {
        self.request_changes(resource, Vec::from_iter(changes), false).await
    }

    /// Fails as [`alter_configs`](Self::alter_configs) would, and changes nothing.
    pub async fn check_config_changes(
        &self,
        resource: &ConfigResource,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Result<()> {
        self.request_changes(resource, Vec::from_iter(changes), true).await
    }

    async fn request_changes(
        &self,
        resource: &ConfigResource,
        changes: Vec<ConfigChange>,
        validate_only: bool,
    ) -> Result<()> {
        let (resource_type, resource_name, target) = resource.to_wire(Target::AnyOne);
        let configs = changes.into_iter().map(|change| change.0).collect();
        let resources =
            vec![IncrementalAlterConfigsResource { resource_type, resource_name, configs }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only };
        self.request_about(resource, &target, request, |response| {
            let result = response.responses.first().ok_or_else(|| Error::unanswered(resource))?;
            let subject = format_args!("cannot change {resource}");
            check(result.error_code, result.error_message.as_deref(), subject)
        })
        .await
    }

    /// Believes that a topic is missing only if the metadata agrees: one broker may be behind.
    async fn request_about<R: ApiRequest, T>(
        &self,
        resource: &ConfigResource,
        target: &Target,
        request: R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let ask = || {
            self.request(target, request.clone(), |it| read(it).map_err(Error::final_if_missing))
        };
        let ConfigResource::Topic(name) = resource else { return ask().await };
        let mut retry = Retry::new();
        loop {
            match ask().await {
                Err(error) if error.kind() == ErrorKind::NotFound && self.broker_count() > 1 => {
                    self.describe_topic(name).await?;
                    retry.pause(self, Error::transient(ErrorKind::NotFound, error)).await?;
                }
                outcome => return outcome,
            }
        }
    }
}
