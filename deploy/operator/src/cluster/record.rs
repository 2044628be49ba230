//! What the operator remembers of a cluster, in a ConfigMap that is kept with its volumes.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::{CLIENT_PORT, Names, PEER_PORT};
use crate::api::ClusterSpec;
use crate::problem::{Outcome, Problem};

const VERSION: u64 = 1;
const KEY: &str = "state.json";
/// The pods read it as they start, so a change of voters restarts none.
pub(super) const PEERS_KEY: &str = "peers";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) version: u64,
    /// The last spec that was possible. The cluster is kept to it while a later one is refused.
    pub(super) spec: ClusterSpec,
    /// How many pods to run, which falls only once the last ones are empty.
    pub(super) nodes: u32,
    /// Over how many nodes the replicas have been spread.
    pub(super) balanced_nodes: u32,
    /// A list that the cluster has had, as `--peers` needs.
    pub(super) voters: Vec<u32>,
}

/// Two voters would only double the chance of losing the majority.
pub(super) fn voters_among(nodes: u32) -> Vec<u32> {
    Vec::from_iter(0..if nodes < 3 { 1 } else { 3 })
}

impl Record {
    pub(super) fn new(spec: ClusterSpec, nodes: u32) -> Self {
        Self { version: VERSION, spec, nodes, balanced_nodes: nodes, voters: voters_among(nodes) }
    }

    pub(super) fn read(map: &ConfigMap) -> Outcome<Self> {
        let unfit = |why: String| {
            Problem::failed(format!("cannot read the ConfigMap {}: {why}", map.name_any()))
        };
        let damaged =
            |error: serde_json::Error| unfit(format!("{error}; delete it to have it made again"));
        let text = map.data.as_ref().and_then(|it| it.get(KEY)).map_or("", String::as_str);
        let state: Value = serde_json::from_str(text).map_err(damaged)?;
        match state["version"].as_u64() {
            Some(version) if version > VERSION => {
                Err(unfit(format!("it has version {version}; upgrade the operator")))
            }
            _ => serde_json::from_value(state).map_err(damaged),
        }
    }

    pub(super) fn config_map(&self, names: &Names) -> Value {
        let peers = self
            .voters
            .iter()
            .map(|id| format!("{id}@{}:{PEER_PORT}", names.pod_host(&names.part(id))));
        json!({ "data": { KEY: json!(self).to_string(), PEERS_KEY: Vec::from_iter(peers).join(",") } })
    }

    pub(super) fn addresses(&self, names: &Names) -> String {
        let each = self
            .voters
            .iter()
            .map(|id| format!("{}:{CLIENT_PORT}", names.pod_host(&names.part(id))));
        Vec::from_iter(each).join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Outcome<Record> {
        Record::read(&ConfigMap {
            data: Some([(KEY.into(), text.into())].into()),
            ..Default::default()
        })
    }

    #[test]
    fn version_one_opens_and_a_later_one_is_refused() {
        let stored =
            r#"{"version":1,"spec":{"nodes":3},"nodes":4,"balancedNodes":3,"voters":[0,1,2]}"#;
        let record = read(stored).unwrap();
        assert_eq!((record.spec.nodes, record.nodes, record.balanced_nodes), (3, 4, 3));
        assert!(read(r#"{"version":2}"#).unwrap_err().message.contains("upgrade the operator"));
    }
}
