//! Which topics, and which of their partitions, a source reads.

use std::sync::Arc;

use millstream_client::Client;
use millstream_core::{Error, ErrorKind};
use millstream_protocol::TopicPartition;
use wildmatch::WildMatch;

use crate::{Cursor, ReadOptions};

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

    /// Why it can select nothing, or cannot be what the cursors of `options` came from.
    pub(super) fn problem(&self, options: &ReadOptions) -> Option<String> {
        let mut topics = options.cursors().flat_map(Cursor::partitions).map(|(topic, _)| topic);
        let pattern = match self {
            Self::Pattern(pattern) => pattern,
            Self::Name(name) => {
                let named = topics.flatten().next()?;
                return Some(format!(
                    "the cursor names topic {named:.249}, so it is a pattern's; \
                     to read {name} alone, give a cursor such as 0:4638,1:4102"
                ));
            }
        };
        let can_match = |c: char| c.is_ascii_alphanumeric() || "._-*?".contains(c);
        if pattern.is_empty() || !pattern.chars().all(can_match) {
            return Some(format!(
                "no topic can match {pattern:?}: a pattern is a name with the wildcards * and ?, \
                 not a regular expression"
            ));
        }
        let matcher = WildMatch::new(pattern);
        topics.find(|topic| topic.is_none_or(|topic| !matcher.matches(topic))).map(|stray| {
            let named = stray.map_or("no topic".into(), |topic| format!("topic {topic:.249}"));
            format!("the cursor names {named}, so it did not come from reading {pattern}")
        })
    }

    /// The partitions that it selects now, or only the `chosen` ones.
    pub(super) async fn partitions(
        &self,
        client: &Client,
        chosen: Option<&[u32]>,
    ) -> Result<Vec<TopicPartition>, Error> {
        let topics = match self {
            Self::Name(name) => {
                let topic = client.describe_topic(name).await?;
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
                let mut topics = client.list_topics().await?;
                topics.retain(|topic| !topic.is_internal && pattern.matches(&topic.name));
                topics
            }
        };
        let is_chosen = |p: &TopicPartition| chosen.is_none_or(|ids| ids.contains(&p.partition.0));
        Ok(topics.iter().flat_map(|topic| topic.topic_partitions()).filter(is_chosen).collect())
    }
}
