//! What the group's tasks last reported, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::extract::State;

use super::{Reply, Shared};

pub(super) async fn show(State(api): Shared) -> Reply<String> {
    api.connectors.board.catch_up().await?;
    let mut families = BTreeMap::<String, String>::new();
    for entry in api.connectors.board.connectors() {
        let status = Some(&entry).filter(|it| it.group.as_ref() == Some(&api.group));
        for task in status.into_iter().flat_map(|entry| api.connectors.status_of(entry).tasks) {
            let counts =
                [("records_total", task.records), ("dead_letters_total", task.dead_letters)];
            let own = task.figures.iter().map(|(name, &value)| (name.as_str(), value));
            for (name, value) in counts.into_iter().chain(task.lag.map(|it| ("lag", it))).chain(own)
            {
                let name = format!(
                    "millstream_connector_{}",
                    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                );
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                let lines = families
                    .entry(name.clone())
                    .or_insert_with(|| format!("# TYPE {name} {kind}\n"));
                _ = writeln!(
                    lines,
                    r#"{name}{{connector="{}",task="{}"}} {value}"#,
                    entry.config.name(),
                    task.id
                );
            }
        }
    }
    Ok(families.into_values().collect())
}
