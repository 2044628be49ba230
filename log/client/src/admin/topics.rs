//! Creating, describing, growing and deleting topics.

use std::sync::Arc;

use millstream_protocol::messages::{
    CreatableTopic, CreatableTopicConfig, CreatePartitionsRequest, CreatePartitionsTopic,
    CreateTopicsRequest, DeleteTopicsRequest,
};

use crate::cluster::Target;
use crate::error::check;
use crate::{Client, Error, ErrorKind, Result, TopicMetadata, wire};

/// A topic to create. What is not set takes the log's default, and a name alone converts to one.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    /// A topic called `name`: 1 to 249 ASCII letters, digits, dots, dashes and underscores.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self(CreatableTopic {
            name,
            num_partitions: -1,
            replication_factor: -1,
            ..Default::default()
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many partitions it has, which is how many tasks can read it at once.
    pub fn partitions(mut self, count: u32) -> Self {
        self.0.num_partitions = wire::saturating(count, i32::MAX);
        self
    }

    /// How many brokers hold each partition.
    pub fn replicas(mut self, count: u16) -> Self {
        self.0.replication_factor = wire::saturating(count, i16::MAX);
        self
    }

    /// Sets a config by Kafka's name, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        let name = name.into();
        self.0.configs.retain(|config| config.name != name);
        self.0.configs.push(CreatableTopicConfig { name, value: Some(value.to_string()) });
        self
    }
}

impl From<&str> for NewTopic {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl Client {
    /// Creates a topic, and returns once its partitions have leaders.
    ///
    /// If the broker's answer is lost, the retry finds the topic there and reports
    /// [`ErrorKind::AlreadyExists`].
    pub async fn create_topic(&self, topic: impl Into<NewTopic>) -> Result<TopicMetadata> {
        let topic = topic.into();
        let name = topic.0.name.as_str().into();
        self.request_topic(topic, false).await?;
        self.await_partitions(name, 1).await
    }

    /// Describes the topic of that name, creating it first if there is none.
    pub async fn ensure_topic(&self, topic: impl Into<NewTopic>) -> Result<TopicMetadata> {
        let topic = topic.into();
        let name: Arc<str> = topic.0.name.as_str().into();
        match self.describe_topic(&name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            described => return described,
        }
        match self.request_topic(topic, false).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => self.await_partitions(name, 1).await,
        }
    }

    /// Fails as [`create_topic`](Self::create_topic) would, and creates nothing.
    pub async fn check_new_topic(&self, topic: impl Into<NewTopic>) -> Result<()> {
        let topic = topic.into();
        self.request_topic(topic, true).await
    }

    async fn request_topic(&self, NewTopic(topic): NewTopic, validate_only: bool) -> Result<()> {
        let subject = format!("cannot create topic {}", topic.name);
        let timeout_ms = wire::millis(self.options().request_timeout);
        let request = CreateTopicsRequest { topics: vec![topic], timeout_ms, validate_only };
        self.request(&Target::Controller, request, |response| {
            let topic = response.topics.first().ok_or_else(|| Error::unanswered("the topic"))?;
            check(topic.error_code, topic.error_message.as_deref(), &subject)
        })
        .await
    }

    /// Waits for a change that the controller has made to reach the broker's metadata.
    async fn await_partitions(&self, name: Arc<str>, count: u32) -> Result<TopicMetadata> {
        let topic = self.retry(|| async {
            match self.fetch_topic(name.clone()).await {
                Ok(topic)
                    if topic.partition_count() >= count
                        && topic.partitions.iter().all(|partition| partition.leader.is_some()) =>
                {
                    Ok(topic)
                }
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => {
                    Err(Error::transient(ErrorKind::TimedOut, format!("topic {name} is not ready")))
                }
            }
        });
        topic.await.inspect(|_| self.forget_topic(&name))
    }

    /// A topic as it is now, or [`ErrorKind::NotFound`].
    pub async fn describe_topic(&self, name: &str) -> Result<TopicMetadata> {
        self.retry(|| self.fetch_topic(name.into())).await
    }

    /// Every topic, internal ones included, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicMetadata>> {
        let topics = self.retry(|| self.fetch_metadata(None)).await?;
        // The others are being created or deleted.
        let mut topics: Vec<_> = topics.into_iter().flatten().collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// Grows a topic to `total` partitions. Keys then map to other partitions than before.
    pub async fn grow_topic(&self, name: &str, total: u32) -> Result<TopicMetadata> {
        let count = wire::saturating(total, i32::MAX);
        let request = CreatePartitionsRequest {
            topics: vec![CreatePartitionsTopic { name: name.into(), count, assignments: None }],
            timeout_ms: wire::millis(self.options().request_timeout),
            validate_only: false,
        };
        self.request(&Target::Controller, request, |response| {
            let topic = response.results.first().ok_or_else(|| Error::unanswered("the topic"))?;
            let subject = format_args!("cannot add partitions to topic {name}");
            check(topic.error_code, topic.error_message.as_deref(), subject)
                .map_err(Error::final_if_missing)
        })
        .await?;
        self.await_partitions(name.into(), total).await
    }

    /// Deletes a topic with all its records, and returns once the broker no longer lists it.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let doomed = self.describe_topic(name).await?;
        let request = DeleteTopicsRequest {
            topic_names: vec![name.into()],
            timeout_ms: wire::millis(self.options().request_timeout),
            ..Default::default()
        };
        self.request(&Target::Controller, request, |response| {
            let topic = response.responses.first().ok_or_else(|| Error::unanswered("the topic"))?;
            let subject = format_args!("cannot delete topic {name}");
            match check(topic.error_code, topic.error_message.as_deref(), subject) {
                // It was there a moment ago, so an attempt whose answer was lost has deleted it.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                deleted => deleted,
            }
        })
        .await?;
        let names = [doomed.name];
        let gone = self.retry(|| async {
            match self.fetch_metadata(Some(&names)).await?.pop() {
                Some(Ok(topic)) if topic.id == doomed.id => Err(Error::transient(
                    ErrorKind::TimedOut,
                    format!("topic {name} is still there"),
                )),
                _ => Ok(()),
            }
        });
        gone.await.inspect(|()| self.forget_topic(name))
    }
}
