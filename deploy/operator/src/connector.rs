//! Keeping a connector on the workers.

use kube::ResourceExt;
use reqwest::Method;
use serde_json::{Map, Value};

use crate::api::{Connector, ConnectorDetails, ConnectorSpec, ConnectorStatus, Target, Task};
use crate::context::Context;
use crate::controller::Managed;
use crate::problem::{Outcome, Problem};

const MAX_TRACE_CHARS: usize = 500;

impl Connector {
    fn name_in_log(&self) -> String {
        self.spec.name.clone().unwrap_or_else(|| self.name_any())
    }
}

impl Managed for Connector {
    type Details = ConnectorDetails;

    fn status(&self) -> Option<&ConnectorStatus> {
        self.status.as_ref()
    }

    fn target(&self) -> Option<(&str, String)> {
        Some((&self.spec.cluster, self.name_in_log()))
    }

    async fn reconcile(&self, context: &Context, details: &mut ConnectorDetails) -> Outcome {
        let (name, config) = (self.name_in_log(), flat_config(&self.spec)?);
        let link = context.link(self, &self.spec.cluster).await?;
        let workers = link.workers.as_ref().ok_or_else(|| {
            Problem::waiting(format!(
                "the Cluster {} has no workers; set its workers.count",
                self.spec.cluster
            ))
        })?;
        let (state, route) = match self.spec.state {
            Target::Running => ("RUNNING", "/resume"),
            Target::Paused => ("PAUSED", "/pause"),
            Target::Stopped => ("STOPPED", "/stop"),
        };
        let status = match workers.status(&name).await? {
            // Putting a config would start it first.
            None => {
                workers.create(&name, config, state).await?;
                details.is_submitted = true;
                return Err(Problem::waiting("it has been created"));
            }
            Some(status) => status,
        };
        workers.call(Method::PUT, &name, "/config", Some(&config)).await?;
        details.is_submitted = true;
        details.tasks = serde_json::from_value(status["tasks"].clone()).map_err(Problem::failed)?;
        for trace in details.tasks.iter_mut().filter_map(|task| task.trace.as_mut()) {
            *trace = trace.chars().take(MAX_TRACE_CHARS).collect();
        }
        let present = status["connector"]["state"].as_str().unwrap_or_default();
        let is_held = |state| matches!(state, "PAUSED" | "STOPPED");
        if present != state && (is_held(present) || is_held(state)) {
            workers.call(Method::PUT, &name, route, None).await?;
            return Err(Problem::waiting(format!(
                "it is {present}, and has been told to be {state}"
            )));
        }
        match details
            .tasks
            .iter()
            .find(|task| task.state != state && self.spec.state != Target::Stopped)
        {
            Some(Task { id, trace: Some(trace), .. }) => {
                Err(Problem::failed(format!("task {id}: {trace}")))
            }
            Some(Task { id, state, .. }) => Err(Problem::waiting(format!("task {id} is {state}"))),
            None => Ok(()),
        }
    }

    fn needs_clean_up(&self) -> bool {
        true
    }

    async fn clean_up(&self, context: &Context) -> Outcome {
        // A resource that was refused from the start has no say over a connector of its name.
        if !self.status.as_ref().is_some_and(|it| it.details.is_submitted) {
            return Ok(());
        }
        let Some(link) = context.link_if_any(self, &self.spec.cluster).await? else {
            return Ok(());
        };
        // Left alone, it would start again with the next worker.
        let stuck =
            || Problem::waiting("only a worker can delete it; set the Cluster's workers.count");
        let workers = link.workers.as_ref().ok_or_else(stuck)?;
        let name = self.name_in_log();
        if self.spec.delete_data {
            workers.call(Method::PUT, &name, "/stop", None).await?;
            // It is refused until the tasks have gone.
            workers
                .call(Method::DELETE, &name, "/offsets", None)
                .await
                .map_err(|it| Problem::waiting(it.message))?;
        }
        workers.call(Method::DELETE, &name, "", None).await.map(drop)
    }
}

/// As Kafka Connect's API takes it, with dots between nested keys.
fn flat_config(spec: &ConnectorSpec) -> Outcome<Value> {
    let (kind, settings) = match (&spec.source, &spec.sink) {
        (Some(source), None) => ("source", source),
        (None, Some(sink)) => ("sink", sink),
        _ => return Err(Problem::impossible("give either `source` or `sink`")),
    };
    let mut flat = Map::new();
    flatten(String::new(), settings, &mut flat)?;
    let Some(Value::String(name)) = flat.remove("type") else {
        return Err(Problem::impossible(format!(
            "the {kind} needs a `type`; `millstream connect types` lists them"
        )));
    };
    // Another program's class is a Java name, and says its kind itself.
    let class = if name.contains('.') { name } else { format!("{name}-{kind}") };
    flat.insert("connector.class".into(), class.into());
    Ok(flat.into())
}

fn flatten(key: String, value: &Value, flat: &mut Map<String, Value>) -> Outcome {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let value = match value {
        Value::Null => return Ok(()),
        Value::Object(table) => {
            let inner =
                |rest| if key.is_empty() { String::clone(rest) } else { format!("{key}.{rest}") };
            return table.iter().try_for_each(|(rest, value)| flatten(inner(rest), value, flat));
        }
        Value::Array(items) if items.iter().any(|it| it.is_object() || it.is_array()) => {
            return Err(Problem::impossible(format!("{key}: a list here holds plain values only")));
        }
        Value::Array(items) => Value::from_iter(items.iter().map(text)).to_string(),
        plain => text(plain),
    };
    match flat.insert(key.clone(), value.into()) {
        Some(_) => Err(Problem::impossible(format!("{key} is set twice"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn flat(mut spec: Value) -> Result<Value, String> {
        spec["cluster"] = json!("main");
        flat_config(&serde_json::from_value(spec).unwrap()).map_err(|problem| problem.message)
    }

    #[test]
    fn nested_keys_get_dots_and_a_list_keeps_its_commas() {
        let sink = json!({ "type": "file", "tasks": 2, "topics": ["a,b", 7], "transform": { "unwrap": true } });
        let expected = json!({
            "connector.class": "file-sink", "tasks": "2", "topics": r#"["a,b","7"]"#, "transform.unwrap": "true",
        });
        assert_eq!(flat(json!({ "sink": sink })), Ok(expected));
    }

    #[test]
    fn mistakes_are_named() {
        for (spec, advice) in [
            (json!({}), "either `source` or `sink`"),
            (json!({ "source": {}, "sink": {} }), "either `source` or `sink`"),
            (json!({ "source": { "path": "a" } }), "needs a `type`"),
            (json!({ "source": { "a.b": 1, "a": { "b": 2 } } }), "a.b is set twice"),
            (json!({ "source": { "a": [{}] } }), "plain values only"),
        ] {
            assert!(flat(spec).unwrap_err().contains(advice), "{advice}");
        }
    }
}
