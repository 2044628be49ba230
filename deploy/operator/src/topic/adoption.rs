//! Resources for the topics that clients create. One follows its topic until someone edits it.

use std::collections::BTreeSet;

use crc_fast::{CrcAlgorithm, checksum};
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use millstream_client::{Client, TopicMetadata};
use millstream_resources::{DeclaredTopic, is_managed_elsewhere};
use serde_json::{Value, json};

use super::current;
use crate::api::{Cluster, Topic, TopicSpec};
use crate::context::Context;
use crate::problem::{Outcome, Problem};

/// The spec as the operator last wrote it.
const ADOPTED: &str = "millstream.io/adopted";
const MAX_ADOPTED_IN_A_PASS: usize = 100;

pub(super) fn is_unedited(topic: &Topic) -> bool {
    let written = topic.annotations().get(ADOPTED).and_then(|it| serde_json::from_str(it).ok());
    written.is_some_and(|written: TopicSpec| written == topic.spec)
}

fn spec_of(cluster: &str, name: Option<String>, topic: DeclaredTopic) -> TopicSpec {
    let DeclaredTopic { partitions, replicas, configs } = topic;
    TopicSpec { cluster: cluster.into(), name, partitions, replicas, configs, delete_data: false }
}

/// Kubernetes takes fewer names than the log does, and several clusters may share a namespace.
fn resource_name(cluster: &str, topic: &str, is_taken: bool) -> String {
    let lowered = topic.to_ascii_lowercase();
    let words = Vec::from_iter(
        lowered.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()),
    );
    let is_label = |it: &str| {
        !it.is_empty()
            && it.trim_matches('-') == it
            && it.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    if !is_taken && topic.split('.').all(is_label) {
        return topic.into();
    }
    let digest = checksum(CrcAlgorithm::Crc32Iscsi, format!("{cluster}/{topic}").as_bytes());
    format!("{:.200}-{digest:08x}", words.join("-")).trim_start_matches('-').into()
}

/// Makes a resource for each topic of `cluster` that has none.
pub(crate) async fn adopt(context: &Context, cluster: &Cluster, client: &Client) -> Outcome {
    context.topics.wait_until_ready().await.map_err(Problem::failed)?;
    let (name, mut resources) = (cluster.name_any(), context.topics.state());
    resources.retain(|it| it.namespace() == cluster.namespace());
    let taken = BTreeSet::from_iter(resources.iter().map(|it| it.name_any()));
    let known = BTreeSet::from_iter(resources.iter().filter_map(|it| match &it.0 {
        Ok(topic) => (topic.spec.cluster == name).then(|| topic.name_in_log()),
        Err(_) => Some(it.name_any()),
    }));
    let mut topics = client.list_topics().await?;
    topics.retain(|it| !is_managed_elsewhere(&it.name) && !known.contains(&*it.name));
    for topic in topics.iter().take(MAX_ADOPTED_IN_A_PASS) {
        let resource = resource_name(&name, &topic.name, taken.contains(&*topic.name));
        let own_name = (resource != *topic.name).then(|| topic.name.to_string());
        let mut adopted =
            Topic::new(&resource, spec_of(&name, own_name, current(client, topic).await?));
        let written = json!(adopted.spec).to_string();
        adopted.annotations_mut().insert(ADOPTED.into(), written);
        match context.api(cluster).create(&PostParams::default(), &adopted).await {
            // The store has yet to hear of it.
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            created => tracing::info!("adopted {} as {}", topic.name, created?.name_any()),
        }
    }
    Ok(())
}

/// Deletes the resource, unless someone has edited it meanwhile.
pub(super) async fn withdraw(context: &Context, resource: &Topic) -> Outcome {
    let unchanged =
        Preconditions { resource_version: resource.resource_version(), uid: resource.uid() };
    let how = DeleteParams::default().preconditions(unchanged);
    context.api::<Topic>(resource).delete(&resource.name_any(), &how).await?;
    Ok(())
}

/// Brings the resource to the topic, or deletes it once the topic is gone.
pub(super) async fn follow(
    context: &Context,
    client: &Client,
    resource: &Topic,
    topic: Option<TopicMetadata>,
) -> Outcome {
    let Some(topic) = topic else { return withdraw(context, resource).await };
    let spec =
        spec_of(&resource.spec.cluster, resource.spec.name.clone(), current(client, &topic).await?);
    if spec != resource.spec {
        let metadata = json!({
            "resourceVersion": resource.resource_version(),
            "annotations": { ADOPTED: json!(spec).to_string() },
        });
        let mut patch = json!({ "metadata": metadata, "spec": spec });
        for gone in resource.spec.configs.keys().filter(|it| !spec.configs.contains_key(*it)) {
            patch["spec"]["configs"][gone] = Value::Null;
        }
        context
            .api::<Topic>(resource)
            .patch(&resource.name_any(), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::resource_name;

    #[test]
    fn a_name_that_kubernetes_refuses_gets_a_digest_of_its_own() {
        assert_eq!(resource_name("main", "shop.public-2", false), "shop.public-2");
        let odd = ["Orders", "orders_", "a..b", "a.-b", "-", "ORDERS"]
            .map(|it| resource_name("main", it, false));
        let stems = odd.each_ref().map(|it| &it[..it.len() - 8]);
        assert_eq!(stems, ["orders-", "orders-", "a-b-", "a-b-", "", "orders-"]);
        assert!(odd[0] != odd[1] && odd[0] != odd[5]);
        assert_ne!(resource_name("a", "orders", true), resource_name("b", "orders", true));
    }
}
