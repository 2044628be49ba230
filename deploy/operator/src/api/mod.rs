//! The four resources. Their comments become the text of `kubectl explain`.

mod cluster;
mod connector;
mod status;
mod topic;
mod user;

use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};

pub(crate) use self::cluster::*;
pub(crate) use self::connector::*;
pub(crate) use self::status::*;
pub(crate) use self::topic::*;
pub(crate) use self::user::*;

/// A resource with another cluster or name would leave behind what it had made.
const SAME_TARGET: (&str, &str) = (
    "self.cluster == oldSelf.cluster && has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name)",
    "cluster and name cannot change; make another resource",
);

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true })
}

fn keep_target(schema: &mut Schema) {
    let (rule, message) = SAME_TARGET;
    schema.insert(
        "x-kubernetes-validations".into(),
        serde_json::json!([{ "rule": rule, "message": message }]),
    );
}

/// As one YAML file.
pub(crate) fn definitions() -> String {
    let all = [Cluster::crd(), Topic::crd(), User::crd(), Connector::crd()];
    let text = |it| serde_saphyr::to_string(it).expect("a definition is plain data");
    format!(
        "# Made by `millstream-operator --print-crds`.\n{}",
        Vec::from_iter(all.iter().map(text)).join("---\n")
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_chart_has_the_present_definitions() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/millstream-operator/crds/all.yaml");
        if std::env::var_os("MILLSTREAM_UPDATE_DOCS").is_some() {
            std::fs::write(path, super::definitions()).unwrap();
        }
        let is_same = std::fs::read_to_string(path).unwrap() == super::definitions();
        assert!(is_same, "run this test with MILLSTREAM_UPDATE_DOCS=1");
    }
}
