//! The routes that describe the types of connectors, and validate configs.

use axum::Json;
use axum::extract::{Path, State};
use millstream_core::{Error, ErrorKind};
use serde_json::{Value, json};

use super::connectors::{CLASS, Flat, TASKS, from_flat, plugin, text_of};
use super::{Api, Body, Reply, Shared, VERSION};
use crate::config::{BadSetting, Values, secrets};
use crate::{ConnectorType, Setting, Settings};

const GROUPS: [&str; 2] = ["Connector", "Common"];

fn find<'a>(api: &'a Api, class: &str) -> Result<&'a ConnectorType, Error> {
    let missing =
        || Error::new(ErrorKind::NotFound, format!("there is no connector class {class:.100}"));
    plugin(&api.types, class).ok_or_else(missing)
}

fn rest_name(key: &str) -> &str {
    if key == "tasks" { TASKS } else { key }
}

fn definition(setting: &Setting, group: &str, order: usize) -> Value {
    let name = rest_name(&setting.key);
    let type_name = match &*setting.takes {
        _ if secrets::is_secret(name) => "PASSWORD",
        "flag" => "BOOLEAN",
        "integer" => "LONG",
        "number" => "DOUBLE",
        "list" => "LIST",
        _ => "STRING",
    };
    json!({
        "name": name,
        "type": type_name,
        "required": setting.is_required,
        "default_value": setting.default,
        "importance": if setting.is_required { "HIGH" } else { "MEDIUM" },
        "documentation": setting.description,
        "group": group,
        "order": order,
        "width": "NONE",
        "display_name": name,
        "dependents": [],
    })
}

fn definitions_of(plugin: &ConnectorType) -> Vec<Value> {
    let common = Settings::common();
    let groups = [&plugin.settings, &common].into_iter().zip(GROUPS);
    groups
        .flat_map(|(all, group)| {
            all.all().iter().zip(1..).map(move |(it, order)| definition(it, group, order))
        })
        .collect()
}

pub(super) async fn list(State(api): Shared) -> Json<Value> {
    let describe =
        |it: &ConnectorType| json!({ "class": it.class(), "type": it.kind, "version": VERSION });
    Json(api.types.all().iter().map(describe).collect())
}

pub(super) async fn definitions(State(api): Shared, Path(class): Path<String>) -> Reply {
    Ok(Json(definitions_of(find(&api, &class)?).into()))
}

pub(super) async fn validate(
    State(api): Shared,
    Path(class): Path<String>,
    Body(flat): Body<Flat>,
) -> Reply {
    let plugin = find(&api, &class)?;
    let mut values: Values = text_of(flat).filter_map(|(key, text)| Some((key, text?))).collect();
    let foreign = plugin.foreign_classes.iter().find(|it| **it == class);
    values.insert(CLASS.into(), foreign.map_or_else(|| plugin.class(), |it| (*it).into()));
    let (shown, name) =
        (secrets::masked(&values), values.get("name").map_or("unnamed".into(), String::clone));
    let checked = from_flat(&api.types, &name, values).and_then(|it| api.types.validate(&it));
    let problem = checked.err().map(|error| match error.downcast_ref::<BadSetting>() {
        Some(bad) => (rest_name(&bad.key).to_owned(), bad.problem.clone()),
        None => (CLASS.to_owned(), error.to_string()),
    });

    let mut definitions = definitions_of(plugin);
    if let Some((key, _)) =
        problem.clone().filter(|(key, _)| definitions.iter().all(|it| it["name"] != **key))
    {
        let (takes, is_required, default, description) = Default::default();
        definitions.push(definition(
            &Setting { key, takes, is_required, default, description },
            GROUPS[0],
            0,
        ));
    }
    let configs = Vec::from_iter(definitions.iter().map(|definition| {
        let name = definition["name"].as_str().unwrap_or_default();
        let errors =
            Vec::from_iter(problem.iter().filter(|(key, _)| key == name).map(|(_, it)| it));
        let value = json!({
            "name": name,
            "value": shown.get(name).map(String::as_str).or(definition["default_value"].as_str()),
            "recommended_values": [],
            "errors": errors,
            "visible": true,
        });
        json!({ "definition": definition, "value": value })
    }));
    Ok(Json(
        json!({ "name": plugin.class(), "error_count": problem.iter().len(), "groups": GROUPS, "configs": configs }),
    ))
}
