//! Which topics, and which of their partitions, a source reads.

use std::sync::Arc;

use millstream_client::Client;
use millstream_core::{Error, ErrorKind};
use millstream_protocol::TopicPartition;
use wildmatch::WildMatch;

use crate::client_error::from_client;

#[derive(Clone, Debug)]
pub(crate) enum Selector {
    Name(Arc<str>),
    Pattern(Arc<str>),
}

impl Selector {
    pub(crate) fn text(&self) -> &Arc<str> {
        let (Self::Name(text) | Self::Pattern(text)) = self;
        text
    }

    pub(crate) fn is_pattern(&self) -> bool {
        matches!(self, Self::Pattern(_))
    }

    /// The partitions that it selects now, or only the `chosen` ones.
    pub(super) async fn partitions(
        &self,
        client: &Client,
        chosen: Option<&[u32]>,
    ) -> Result<Vec<TopicPartition>, Error> {
        let topics = match self {
            Self::Name(name) => {
                let topic = client.describe_topic(name).await.map_err(from_client)?;
                let count = topic.partition_count();
                if let Some(missing) = chosen.unwrap_or_default().iter().find(|&&id| id >= count) {
                    let last = count - 1;
                    let problem =
                        format!("topic {name} has no partition {missing}, only 0 to {last}");
                    return Err(Error::new(ErrorKind::NotFound, problem));
                }
                vec![topic]
            }
            Self::Pattern(pattern) => {
                let pattern = WildMatch::new(pattern);
                let mut topics = client.list_topics().await.map_err(from_client)?;
                topics.retain(|topic| !topic.is_internal && pattern.matches(&topic.name));
                topics
            }
        };
        let is_chosen = |p: &TopicPartition| chosen.is_none_or(|ids| ids.contains(&p.partition.0));
        Ok(topics.iter().flat_map(|topic| topic.topic_partitions()).filter(is_chosen).collect())
    }
}
