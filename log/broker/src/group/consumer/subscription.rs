//! What a member asks to read, and the topics that this comes to.

use std::collections::{BTreeMap, BTreeSet};

use millstream_cluster::Metadata;
use millstream_protocol::TopicId;
use serde::{Deserialize, Serialize};

use crate::pattern::compile_pattern;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub topics: BTreeSet<String>,
    /// Adds the topics whose whole name matches, unless it is empty.
    pub pattern: String,
}

/// The existing topics of each distinct subscription.
pub(super) fn resolve<'a>(
    subscriptions: impl IntoIterator<Item = &'a Subscription>,
    metadata: &Metadata,
) -> BTreeMap<&'a Subscription, BTreeSet<TopicId>> {
    let mut resolved = BTreeMap::new();
    for subscription in subscriptions {
        resolved.entry(subscription).or_insert_with(|| subscription.topic_ids(metadata));
    }
    resolved
}

impl Subscription {
    fn topic_ids(&self, metadata: &Metadata) -> BTreeSet<TopicId> {
        let named = self.topics.iter().filter_map(|name| metadata.topic(name));
        let mut ids: BTreeSet<_> = named.map(|topic| topic.id).collect();
        if !self.pattern.is_empty()
            && let Ok(pattern) = compile_pattern(&self.pattern)
        {
            ids.extend(metadata.topics().filter(|it| pattern.is_match(&it.name)).map(|it| it.id));
        }
        ids
    }
}
