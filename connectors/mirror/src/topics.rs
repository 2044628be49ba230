//! Keeps a copy's partitions and configs like its original's.

use std::collections::BTreeMap;

use millstream_client::{
    Client, ConfigChange, ConfigResource, ConfigSource, ErrorKind, NewTopic, TopicMetadata,
};
use millstream_core::Error;
use millstream_log::topics;

/// These belong to a cluster, or would have the copy refuse or change the original's timestamps.
const LEFT_OUT: [&str; 6] = [
    "min.insync.replicas",
    "unclean.leader.election",
    "replication.throttled",
    "message.timestamp.",
    "remote.",
    "placement.",
];

/// Kept even where they are only the original cluster's defaults, since they decide what stays.
const ALWAYS: [&str; 4] =
    ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"];

type Configs = BTreeMap<String, String>;

async fn configs(
    client: &Client,
    topic: &str,
    is_wanted: impl Fn(&str, ConfigSource) -> bool,
) -> Result<Configs, Error> {
    let entries = client.describe_configs(&ConfigResource::Topic(topic.into())).await?;
    Ok(entries
        .into_iter()
        .filter(|it| is_wanted(&it.name, it.source))
        .filter_map(|it| Some((it.name, it.value?)))
        .collect())
}

/// `applied` has the configs that were last copied, so that a change made to the copy by hand
/// stands until the original changes. Only one task of a topic has them.
pub(crate) async fn align(
    (source, original): (&Client, &TopicMetadata),
    (target, name): (&Client, &str),
    applied: Option<&mut Configs>,
) -> Result<(), Error> {
    let (count, found) = (original.partition_count(), topics::find(target, name).await?);
    let is_copied = |key: &str, from| {
        (from == ConfigSource::Topic || ALWAYS.contains(&key))
            && LEFT_OUT.iter().all(|it| !key.contains(it))
    };
    match &found {
        None => {
            let mut topic = NewTopic::new(name)
                .partitions(count)
                .config("message.timestamp.type", "CreateTime");
            topic = topic.config("message.timestamp.after.max.ms", i64::MAX.to_string());
            let essential = configs(source, &original.name, |key, _| ALWAYS.contains(&key)).await?;
            target
                .ensure_topic(
                    essential.into_iter().fold(topic, |it, (key, value)| it.config(key, value)),
                )
                .await
                .map_err(Error::from)?;
        }
        Some(copy) if copy.partition_count() < count => {
            let added = target.grow_topic(name, count).await;
            // Another task may have been first.
            if topics::partitions(target, name).await?.len() < count as usize {
                added.map_err(Error::from)?;
            }
        }
        Some(_) => {}
    }
    let Some(applied) = applied else { return Ok(()) };
    if found.is_none() {
        applied.clear();
    }
    let wanted = configs(source, &original.name, is_copied).await?;
    let changed = wanted.iter().filter(|(key, value)| applied.get(*key) != Some(value));
    let removed = applied.keys().filter(|key| !wanted.contains_key(*key)).map(ConfigChange::unset);
    for change in
        Vec::from_iter(changed.map(|(key, value)| ConfigChange::set(key, value)).chain(removed))
    {
        match target.alter_configs(&ConfigResource::Topic(name.into()), vec![change]).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                tracing::warn!("a config of {name} is not copied: {error}")
            }
            altered => altered.map_err(Error::from)?,
        }
    }
    *applied = wanted;
    Ok(())
}
