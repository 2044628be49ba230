//! `User`

use kube::CustomResource;
use millstream_resources::{Grant, Rate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Drift, Status};

/// A login with its rights, and a Secret that holds it.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millstream.io", version = "v1", kind = "User", namespaced)]
#[kube(status = "UserStatus", shortname = "msu", category = "millstream")]
#[kube(doc = "A login with its rights, and a Secret that holds it.")]
#[kube(printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#)]
#[kube(printcolumn = r#"{"name":"Secret","type":"string","jsonPath":".status.secret"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[0].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::keep_target)]
pub(crate) struct UserSpec {
    /// The Cluster, in the same namespace.
    #[schemars(length(max = 52), regex(pattern = "^[a-z][-a-z0-9]*$"))]
    pub(crate) cluster: String,
    /// The user's name, if it is not the resource's.
    #[schemars(length(max = 255), regex(pattern = "^[A-Za-z0-9_][-@.A-Za-z0-9_]*$"))]
    pub(crate) name: Option<String>,
    /// All of its rights. Any other is taken away.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub(crate) acls: Vec<Grant>,
    /// Its limits on each node.
    pub(crate) quota: Option<Quota>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Quota {
    /// Bytes a second for writing, such as 10MB.
    pub(crate) produce: Option<Rate>,
    /// Bytes a second for reading.
    pub(crate) consume: Option<Rate>,
}

pub(crate) type UserStatus = Status<UserDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct UserDetails {
    /// The Secret, which has the resource's name.
    pub(crate) secret: Option<String>,
    /// The latest drift.
    pub(crate) last_drift: Option<Drift>,
}
