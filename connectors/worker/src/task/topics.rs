//! The topics that patterns stand for.

use millstream_client::{Client, TopicDescription};
use millstream_core::Error;
use millstream_log::host::from_client;
use wildmatch::WildMatch;

use crate::control::{BOARD_TOPIC, POSITIONS_SUFFIX};

/// Whether a log, a worker or an app keeps `topic` for itself.
fn is_own_topic(topic: &str) -> bool {
    let suffixes = [POSITIONS_SUFFIX, "-millstream-app", "-changelog", "-repartition"];
    topic.starts_with("__") || topic == BOARD_TOPIC || suffixes.iter().any(|it| topic.ends_with(it))
}

/// The topics that are named, and those that a pattern matches unless they are internal.
pub async fn matching_topics(
    client: &Client,
    patterns: &[String],
) -> Result<Vec<TopicDescription>, Error> {
    let matchers = Vec::from_iter(patterns.iter().map(|pattern| WildMatch::new(pattern)));
    let mut topics = client.list_topics().await.map_err(from_client)?;
    topics.retain(|TopicDescription { name, .. }| {
        patterns.iter().any(|it| **it == **name)
            || (!is_own_topic(name) && matchers.iter().any(|it| it.matches(name)))
    });
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(topics)
}
