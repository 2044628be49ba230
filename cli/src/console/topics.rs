//! Topics. A page works out their throughput from how their ends move, which any broker can tell.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::Query;
use axum::response::IntoResponse;
use millstream_client::{OffsetSpec, TopicMetadata};
use millstream_http::{Reply, Visitor};
use millstream_protocol::topic_names::is_own_topic;
use millstream_protocol::{Offset, TopicPartition};
use serde_json::json;
use tokio::time::timeout;

use super::Named;
use crate::commands::topic::Described;

/// A leader that has just died would hold up the whole list.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn list(Visitor { log, .. }: Visitor) -> Reply {
    let (client, topics) = (log.client(), log.client().list_topics().await?);
    let partitions =
        topics.iter().flat_map(|topic| topic.topic_partitions().zip(&topic.partitions));
    let led = Vec::from_iter(partitions.filter(|(_, it)| it.leader.is_some()).map(|(at, _)| at));
    let bounds = async {
        tokio::try_join!(
            client.list_offsets(&led, OffsetSpec::Earliest),
            client.list_offsets(&led, OffsetSpec::Latest)
        )
    };
    let (starts, ends) =
        timeout(OFFSETS_TIMEOUT, bounds).await.unwrap_or(Ok(Default::default()))?;
    let describe = |topic: &TopicMetadata| {
        let sum = |all: &BTreeMap<TopicPartition, Offset>| {
            topic.topic_partitions().map(|at| Some(all.get(&at)?.0)).sum::<Option<u64>>()
        };
        let partitions = &topic.partitions;
        json!({
            "name": *topic.name,
            "internal": topic.is_internal || is_own_topic(&topic.name),
            "partitions": partitions.len(),
            "replicas": partitions.first().map(|it| it.replicas.len()),
            "start": sum(&starts),
            "end": sum(&ends),
            "offline": partitions.iter().filter(|it| it.leader.is_none()).count(),
            "under_replicated": partitions.iter().filter(|it| it.in_sync_replicas.len() < it.replicas.len()).count(),
        })
    };
    Ok(Json(topics.iter().map(describe).collect()))
}

pub(super) async fn describe(
    Visitor { log, .. }: Visitor,
    Query(Named { name }): Query<Named>,
) -> Reply<impl IntoResponse> {
    Ok(Json(Described::new(log.describe_topic(&name).await?, false)))
}
