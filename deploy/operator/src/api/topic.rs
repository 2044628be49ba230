//! `Topic`

use std::collections::BTreeMap;

use kube::CustomResource;
use millstream_resources::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Drift, Status};

/// A topic, kept as declared.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millstream.io", version = "v1", kind = "Topic", namespaced)]
#[kube(status = "TopicStatus", shortname = "mst", category = "millstream")]
#[kube(doc = "A topic, kept as declared.")]
#[kube(printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#)]
#[kube(printcolumn = r#"{"name":"Partitions","type":"integer","jsonPath":".status.partitions"}"#)]
#[kube(printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.replicas"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[0].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::keep_target)]
pub(crate) struct TopicSpec {
    /// The Cluster, in the same namespace.
    #[schemars(length(max = 52), regex(pattern = "^[a-z][-a-z0-9]*$"))]
    pub(crate) cluster: String,
    /// The topic's name, if it is not the resource's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub(crate) name: Option<String>,
    /// How many partitions. It can only grow. Left out, it is the broker's default or stays as it is.
    #[schemars(range(min = 1, max = 200_000))]
    pub(crate) partitions: Option<u32>,
    /// How many nodes hold each. Left out, it is the broker's default or stays as it is.
    #[schemars(range(min = 1, max = 100))]
    pub(crate) replicas: Option<u16>,
    /// Under Kafka's names. Any other goes back to its default.
    #[serde(default)]
    pub(crate) configs: BTreeMap<String, Text>,
    /// Deletes the topic and its records with this resource.
    #[serde(default)]
    pub(crate) delete_data: bool,
}

pub(crate) type TopicStatus = Status<TopicDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TopicDetails {
    /// How many partitions it has.
    pub(crate) partitions: Option<u32>,
    /// How many nodes hold each.
    pub(crate) replicas: Option<u16>,
    /// The latest drift.
    pub(crate) last_drift: Option<Drift>,
}
