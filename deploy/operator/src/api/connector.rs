//! `Connector`

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Status;

/// A source or a sink, kept running on a cluster's workers.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millstream.io", version = "v1", kind = "Connector", namespaced)]
#[kube(status = "ConnectorStatus", shortname = "mscon", category = "millstream")]
#[kube(doc = "A source or a sink, kept running on a cluster's workers.")]
#[kube(printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#)]
#[kube(printcolumn = r#"{"name":"State","type":"string","jsonPath":".spec.state"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[0].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::keep_target)]
pub(crate) struct ConnectorSpec {
    /// The Cluster, in the same namespace.
    #[schemars(length(max = 52), regex(pattern = "^[a-z][-a-z0-9]*$"))]
    pub(crate) cluster: String,
    /// The connector's name, if it is not the resource's.
    #[schemars(length(max = 249), regex(pattern = "^[A-Za-z0-9_][-.A-Za-z0-9_]*$"))]
    pub(crate) name: Option<String>,
    /// A source's type and settings, as in a connector file.
    #[serde(default)]
    #[schemars(schema_with = "super::any_object")]
    pub(crate) source: Option<Value>,
    /// Or a sink's.
    #[serde(default)]
    #[schemars(schema_with = "super::any_object")]
    pub(crate) sink: Option<Value>,
    /// Running, Paused, or Stopped so that its offsets can be changed.
    #[serde(default)]
    pub(crate) state: Target,
    /// Resets its offsets when this resource is deleted.
    #[serde(default)]
    pub(crate) delete_data: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Target {
    #[default]
    Running,
    Paused,
    Stopped,
}

pub(crate) type ConnectorStatus = Status<ConnectorDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConnectorDetails {
    /// Whether the workers have ever taken its config.
    #[serde(rename = "submitted")]
    pub(crate) is_submitted: bool,
    /// Its tasks.
    pub(crate) tasks: Vec<Task>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Task {
    /// Its number.
    pub(crate) id: u32,
    /// Its state, under Kafka Connect's name.
    pub(crate) state: String,
    /// Why it has failed.
    pub(crate) trace: Option<String>,
}
