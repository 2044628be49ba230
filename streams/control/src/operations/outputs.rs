//! The topics that an app writes for others to read.

use std::collections::{BTreeMap, BTreeSet};

use millstream_client::{Client, ConfigEntry, ConfigResource};
use millstream_core::Error;
use millstream_protocol::topic_names::is_own_topic;
use wildmatch::WildMatch;

use crate::format::Manifest;
use crate::{AppControl, OutputEffect, topics};

pub(super) async fn configs(client: &Client, topic: &str) -> Result<Vec<ConfigEntry>, Error> {
    client.describe_configs(&ConfigResource::Topic(topic.into())).await.map_err(Error::from)
}

/// Those that exist, each with what a replay means for it if nothing is done about it.
pub(super) async fn find(
    app: &AppControl,
    manifest: &Manifest,
) -> Result<BTreeMap<String, OutputEffect>, Error> {
    let (client, sections) = (app.client(), &manifest.sections);
    let mut names: BTreeSet<_> = sections.iter().flat_map(|it| it.outputs.clone()).collect();
    names.extend(manifest.dead_letters.clone());
    let patterns = sections.iter().flat_map(|section| &section.routed_outputs);
    let patterns: Vec<_> = patterns.map(|pattern| WildMatch::new(pattern)).collect();
    if !patterns.is_empty() {
        let all = client.list_topics().await?;
        let routed = all.iter().map(|topic| topic.name.to_string()).filter(|topic| {
            patterns.iter().any(|it| it.matches(topic)) && !is_never_output(manifest, topic)
        });
        names.extend(routed);
    }

    let mut outputs = BTreeMap::new();
    for topic in names {
        if topics::find(client, &topic).await?.is_some() {
            let is_compacted =
                configs(client, &topic).await?.iter().any(|ConfigEntry { name, value, .. }| {
                    name == "cleanup.policy"
                        && value.as_ref().is_some_and(|it| it.contains("compact"))
                });
            let effect = if is_compacted { OutputEffect::Kept } else { OutputEffect::Appended };
            outputs.insert(topic, effect);
        }
    }
    Ok(outputs)
}

/// A pattern such as `orders-*` also matches the topics of an app called `orders`.
fn is_never_output(manifest: &Manifest, topic: &str) -> bool {
    is_own_topic(topic)
        || manifest.inputs().any(|input| input.topic == topic)
        || manifest.globals.iter().any(|global| global == topic)
}
