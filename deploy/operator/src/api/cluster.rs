//! `Cluster`

use std::collections::BTreeMap;

use kube::CustomResource;
use millstream_resources::{Rate, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Status;

/// The nodes of a log, with TLS and logins, and perhaps connector workers.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millstream.io", version = "v1", kind = "Cluster", namespaced)]
#[kube(status = "ClusterStatus", shortname = "msc", category = "millstream")]
#[kube(doc = "The nodes of a log, with TLS and logins, and perhaps connector workers.")]
#[kube(printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".spec.nodes"}"#)]
#[kube(printcolumn = r#"{"name":"Up","type":"integer","jsonPath":".status.readyNodes"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[0].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClusterSpec {
    /// How many nodes. The first three vote, or the first alone if there are fewer.
    #[schemars(range(min = 1, max = 100))]
    pub(crate) nodes: u32,
    /// The image. The default is the operator's own version.
    pub(crate) image: Option<String>,
    /// Each node's volume. It cannot change.
    #[serde(default)]
    pub(crate) storage: Storage,
    /// Settings of `millstream serve`, such as log.retention.ms.
    #[serde(default)]
    pub(crate) settings: BTreeMap<String, Text>,
    /// The nodes' certificate.
    #[serde(default)]
    pub(crate) tls: Tls,
    /// A load balancer for each node, for clients outside Kubernetes.
    pub(crate) external: Option<External>,
    /// Merged into the nodes' pods. Their container is called millstream.
    #[serde(default)]
    #[schemars(schema_with = "super::any_object")]
    pub(crate) pod_template: Option<Value>,
    /// The workers that run Connectors.
    pub(crate) workers: Option<Workers>,
    /// The most that a node sends or receives for moving replicas, such as 50MB.
    pub(crate) throttle: Option<Rate>,
    /// Makes a Topic for each topic that clients create.
    #[serde(default)]
    pub(crate) adopt_topics: bool,
    /// Restarts nodes even if that stops partitions that have no replica to spare when all is well.
    #[serde(default)]
    pub(crate) allow_downtime: bool,
    /// Deletes the volumes and the Secrets with this resource.
    #[serde(default)]
    pub(crate) delete_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Storage {
    /// Its size.
    #[schemars(regex(pattern = "^[1-9][0-9]{0,8}[MGT]i?$"))]
    pub(crate) size: String,
    /// Its storage class, if not the default one.
    pub(crate) class: Option<String>,
    /// Keeps records only as long as each pod lasts, for trying things out.
    pub(crate) ephemeral: bool,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: "10Gi".into(), class: None, ephemeral: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Tls {
    /// A Secret with tls.crt, tls.key and ca.crt. Without it, the operator issues them.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9][-.a-z0-9]*$"))]
    pub(crate) secret: Option<String>,
    /// How long those that it issues last. It renews them after two thirds of that.
    #[schemars(range(min = 1, max = 825))]
    pub(crate) days: u32,
}

impl Default for Tls {
    fn default() -> Self {
        Self { secret: None, days: 90 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct External {
    /// Clients reach each node at POD.DOMAIN:9094.
    #[schemars(length(max = 180), regex(pattern = r"^[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+$"))]
    pub(crate) domain: String,
    /// For each node's Service.
    #[serde(default)]
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Workers {
    /// How many.
    #[schemars(range(max = 100))]
    pub(crate) count: u32,
    /// An image with connectors of your own. The default is the nodes'.
    pub(crate) image: Option<String>,
    /// A Secret with tls.crt, tls.key and ca.crt for their REST API. Without it, the operator issues them.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9][-.a-z0-9]*$"))]
    pub(crate) tls_secret: Option<String>,
    /// Merged into their pods, whose container is called millstream.
    #[serde(default)]
    #[schemars(schema_with = "super::any_object")]
    pub(crate) pod_template: Option<Value>,
}

pub(crate) type ClusterStatus = Status<ClusterDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterDetails {
    /// The address for clients inside Kubernetes.
    pub(crate) bootstrap: Option<String>,
    /// How many nodes' pods are ready.
    pub(crate) ready_nodes: u32,
    /// When the nodes' certificate expires.
    pub(crate) certificate_expires: Option<String>,
}
