//! The names and addresses of a cluster's parts.

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{Cluster, ClusterSpec};

pub(super) const CLIENT_PORT: u16 = 9092;
pub(super) const PEER_PORT: u16 = 9093;
pub(super) const EXTERNAL_PORT: u16 = 9094;
pub(super) const HTTP_PORT: u16 = 8080;
pub(super) const WORKER_PORT: u16 = 8083;
/// A StatefulSet adds eleven characters to it in a label, which holds 63.
pub(super) const MAX_NAME_CHARS: usize = 52;

pub(super) struct Names {
    pub(super) cluster: String,
    namespace: String,
}

impl Names {
    pub(super) fn of(cluster: &Cluster) -> Self {
        Self { cluster: cluster.name_any(), namespace: cluster.namespace().unwrap_or_default() }
    }

    pub(super) fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.cluster.clone())
    }

    /// Such as `main-nodes`, or for a node's id, its pod.
    pub(super) fn part(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}-{suffix}", self.cluster)
    }

    pub(super) fn host(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }

    pub(super) fn pod_host(&self, pod: &str) -> String {
        format!("{pod}.{}", self.host(&self.part("nodes")))
    }

    pub(super) fn bootstrap(&self) -> String {
        format!("{}:{CLIENT_PORT}", self.host(&self.cluster))
    }

    /// Every way to write a Service's name.
    pub(super) fn spellings(&self, service: &str) -> Vec<String> {
        let host = self.host(service);
        vec![
            service.into(),
            format!("{service}.{}", self.namespace),
            format!("{host}.cluster.local"),
            host,
        ]
    }

    /// One certificate serves all nodes, so that a new node needs no new one.
    pub(super) fn node_hosts(&self, spec: &ClusterSpec) -> Vec<String> {
        let external = spec.external.iter().map(|it| format!("*.{}", it.domain));
        let pods = [self.pod_host("*"), self.pod_host("*") + ".cluster.local"];
        self.spellings(&self.cluster).into_iter().chain(pods).chain(external).collect()
    }

    pub(super) fn node_tls(&self, spec: &ClusterSpec) -> String {
        spec.tls.secret.clone().unwrap_or_else(|| self.part("tls"))
    }

    pub(super) fn worker_tls(&self, spec: &ClusterSpec) -> String {
        let given = spec.workers.as_ref().and_then(|it| it.tls_secret.clone());
        given.unwrap_or_else(|| self.part("workers-tls"))
    }

    pub(super) fn node_selector(&self) -> String {
        format!("app.kubernetes.io/instance={},app.kubernetes.io/component=node", self.cluster)
    }

    /// `component` is `node` or `worker`.
    pub(super) fn labels(&self, component: &str) -> Value {
        json!({
            "app.kubernetes.io/name": "millstream",
            "app.kubernetes.io/instance": self.cluster,
            "app.kubernetes.io/component": component,
        })
    }
}
