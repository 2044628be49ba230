//! The topics that patterns stand for.

use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_client::{Client, TopicMetadata};
use millstream_core::Error;
use millstream_protocol::topic_names::is_own_topic;
use parking_lot::Mutex;
use wildmatch::WildMatch;

static WARNED: Mutex<BTreeSet<Arc<str>>> = Mutex::new(BTreeSet::new());

/// The topics that are named, and those that a pattern matches unless they are internal.
pub async fn matching_topics(
    client: &Client,
    patterns: &[String],
) -> Result<Vec<TopicMetadata>, Error> {
    let matchers = Vec::from_iter(patterns.iter().map(|pattern| WildMatch::new(pattern)));
    let mut topics = client.list_topics().await?;
    for TopicMetadata { name, .. } in &topics {
        // Such a name may as well be a user's, or another program's.
        let is_doubtful =
            name.ends_with("-changelog") && matchers.iter().any(|it| it.matches(name));
        if is_doubtful
            && !patterns.iter().any(|it| **it == **name)
            && WARNED.lock().insert(name.clone())
        {
            tracing::warn!("{name} is skipped as internal; name it in full to have it read");
        }
    }
    topics.retain(|TopicMetadata { name, .. }| {
        patterns.iter().any(|it| **it == **name)
            || (!is_own_topic(name) && matchers.iter().any(|it| it.matches(name)))
    });
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(topics)
}
