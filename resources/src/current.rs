//! What a log has now, as a declaration.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use millstream_client::{Client, ConfigResource, ConfigSource, ErrorKind, TopicMetadata};
use millstream_protocol::topic_names::is_own_topic;

use crate::{Declared, DeclaredQuota, DeclaredTopic, DeclaredUser, Error, Grant, Text};

const MAX_DESCRIBED_AT_ONCE: usize = 8;

/// Whether brokers, apps or workers keep the topic for themselves, going by its name.
pub fn is_managed_elsewhere(name: &str) -> bool {
    // Other programs that work with Kafka begin theirs with an underscore.
    is_own_topic(name) || name.starts_with('_')
}

impl DeclaredTopic {
    /// With the configs that are set on the topic itself.
    pub async fn current(client: &Client, topic: &TopicMetadata) -> Result<Self, Error> {
        let configs = client.describe_configs(&ConfigResource::Topic(topic.name.to_string())).await;
        let own = configs?.into_iter().filter(|it| it.source == ConfigSource::Topic);
        Ok(Self {
            partitions: Some(topic.partition_count()),
            // A partition that is moving has more.
            replicas: topic.partitions.iter().map(|it| it.replicas.len() as u16).min(),
            configs: own.map(|it| (it.name, Text(it.value.unwrap_or_default()))).collect(),
        })
    }
}

pub(crate) async fn topics(
    client: &Client,
    listed: impl IntoIterator<Item = TopicMetadata>,
) -> Result<BTreeMap<String, DeclaredTopic>, Error> {
    let described = stream::iter(Vec::from_iter(listed)).map(|topic| async move {
        Ok((topic.name.to_string(), DeclaredTopic::current(client, &topic).await?))
    });
    described.buffered(MAX_DESCRIBED_AT_ONCE).try_collect().await
}

impl Declared {
    /// All that the log has, but for passwords, and the topics that it and its apps keep.
    pub async fn current(client: &Client) -> Result<Self, Error> {
        let mut listed = client.list_topics().await?;
        listed.retain(|topic| !is_managed_elsewhere(&topic.name));
        let topics = topics(client, listed).await?.into_iter().map(|(name, it)| (name, Some(it)));
        let users = client.list_users().await?.into_iter();
        Ok(Self {
            topics: Some(topics.collect()),
            users: Some(users.map(|user| (user.name, Some(DeclaredUser::default()))).collect()),
            acls: match client.list_acls().await {
                Err(error) if error.kind() == ErrorKind::Unsupported => None,
                acls => Some(Grant::of(&acls?)),
            },
            quotas: Some(client.list_quotas().await?.iter().map(DeclaredQuota::of).collect()),
        })
    }
}
