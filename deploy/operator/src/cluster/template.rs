//! Merging a user's `podTemplate` into one of the operator's pods.

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use crate::problem::{Outcome, Problem};

/// Lists merge as in `kubectl patch`: containers, variables and volumes by name.
pub(super) fn merged(own: Value, field: &str, given: Option<&Value>) -> Outcome<PodTemplateSpec> {
    let mut pod: PodTemplateSpec = serde_json::from_value(own).expect("our own pod is well formed");
    let Some(given) = given.map(quantities_as_text) else { return Ok(pod) };
    let read: PodTemplateSpec = serde_path_to_error::deserialize(&given).map_err(|error| {
        Problem::impossible(format!("{field}.{}: {}", error.path(), error.inner()))
    })?;
    if let Some(path) = first_missing(&given, &json!(read)) {
        return Err(Problem::impossible(format!("a pod has no {field}{path}")));
    }
    pod.merge_from(read);
    Ok(pod)
}

/// Kubernetes takes `cpu: 2`, and its Rust types only `cpu: "2"`.
fn quantities_as_text(value: &Value) -> Value {
    let as_text = |(name, it): (&String, &Value)| {
        (name.clone(), it.as_number().map_or(it.clone(), |it| json!(it.to_string())))
    };
    match value {
        Value::Array(items) => items.iter().map(quantities_as_text).collect(),
        Value::Object(fields) => {
            Value::from_iter(fields.iter().map(|(name, it)| match (name.as_str(), it) {
                ("limits" | "requests", Value::Object(amounts)) => {
                    (name, amounts.iter().map(as_text).collect())
                }
                _ => (name, quantities_as_text(it)),
            }))
        }
        plain => plain.clone(),
    }
}

/// The path of a field that `read` has dropped, as those types do with any that they do not know.
fn first_missing(given: &Value, read: &Value) -> Option<String> {
    match given {
        Value::Null => None,
        _ if read.is_null() => Some(String::new()),
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, it)| Some(format!(".{name}{}", first_missing(it, &read[name])?))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, it)| Some(format!("[{at}]{}", first_missing(it, &read[at])?))),
        _ => None,
    }
}
