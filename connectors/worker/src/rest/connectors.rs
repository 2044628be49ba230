//! The routes of connectors and their tasks.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use millstream_core::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Body, Reply, Shared};
use crate::config::{Values, secrets};
use crate::control::{Entry, Target};
use crate::{Config, ConnectorType, ConnectorTypes, bad_setting, invalid};

pub(super) const CLASS: &str = "connector.class";
pub(super) const TASKS: &str = "tasks.max";

/// Null removes a key.
pub(super) type Flat = BTreeMap<String, Value>;

pub(super) fn plugin<'a>(types: &'a ConnectorTypes, class: &str) -> Option<&'a ConnectorType> {
    let by_type = Vec::from_iter(types.all().iter().filter(|it| it.type_name == class));
    let by_class =
        types.all().iter().find(|it| it.class() == class || it.foreign_classes.contains(&class));
    by_class.or(by_type.first().copied().filter(|_| by_type.len() == 1))
}

pub(super) fn text_of(flat: Flat) -> impl Iterator<Item = (String, Option<String>)> {
    flat.into_iter().map(|(key, value)| match value {
        Value::Null => (key, None),
        Value::String(text) => (key, Some(text)),
        other => (key, Some(other.to_string())),
    })
}

pub(super) fn from_flat(
    types: &ConnectorTypes,
    name: &str,
    mut values: Values,
) -> Result<Config, Error> {
    if values.remove("name").is_some_and(|other| other != name) {
        return Err(bad_setting("name", format_args!("it differs from {name:.120}")));
    }
    let class = values.remove(CLASS).unwrap_or_default();
    let plugin = plugin(types, &class).ok_or_else(|| {
        let known = Vec::from_iter(types.all().iter().map(ConnectorType::class)).join(", ");
        bad_setting(CLASS, format_args!("{class:.100?} is not one of {known}"))
    })?;
    let tasks = values.remove(TASKS);
    values.extend(tasks.map(|tasks| ("tasks".into(), tasks)));
    let is_foreign = plugin.foreign_classes.contains(&class.as_str());
    let mut config =
        Config::new(plugin.kind, name, if is_foreign { &class } else { plugin.type_name });
    config.values = values;
    Ok(config)
}

fn to_flat(config: &Config, mut values: Values) -> Values {
    let tasks = values.remove("tasks");
    values.extend(tasks.map(|tasks| (TASKS.into(), tasks)));
    values.insert("name".into(), config.name.clone());
    // Another program's class is a Java name, and stays as it was given.
    let suffix =
        if config.type_name.contains('.') { String::new() } else { format!("-{}", config.kind) };
    values.insert(CLASS.into(), format!("{}{suffix}", config.type_name));
    values
}

fn shown(entry: &Entry) -> Values {
    to_flat(&entry.config, secrets::masked(&entry.config.values))
}

fn task_ids(entry: &Entry) -> impl Iterator<Item = Value> {
    (0..entry.running_tasks()).map(|task| json!({ "connector": entry.config.name, "task": task }))
}

fn info_of(entry: &Entry) -> Value {
    let (Config { name, kind, .. }, tasks) = (&entry.config, Vec::from_iter(task_ids(entry)));
    json!({ "name": name, "config": shown(entry), "tasks": tasks, "type": kind })
}

fn status_of(api: &Api, entry: &Entry) -> Value {
    let status = api.connectors.status_of(entry);
    let worker_id = status.tasks.iter().map(|it| &it.worker_id).find(|it| !it.is_empty());
    let connector =
        json!({ "state": status.state, "worker_id": worker_id.unwrap_or(&api.worker_id) });
    json!({ "name": status.name, "type": status.kind, "connector": connector, "tasks": status.tasks })
}

async fn existing(api: &Api, name: &str) -> Result<Option<Entry>, Error> {
    match api.entry(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

async fn store(
    api: &Api,
    name: &str,
    values: Values,
    earlier: Option<Entry>,
    target: Option<Target>,
) -> Reply<Response> {
    let mut config = from_flat(&api.types, name, values)?;
    let stored = earlier.as_ref().map(|it| it.config.values.clone()).unwrap_or_default();
    secrets::unmask(&mut config.values, &stored).map_err(|problem| invalid(problem.to_string()))?;
    // Tools put the same config again and again, which must not restart anything.
    if let Some(same) = earlier.as_ref().filter(|it| it.config == config) {
        return Ok(Json(info_of(same)).into_response());
    }
    let connector = api.types.prepare(&config)?;
    let info = Json(info_of(&api.connectors.put(&connector, Some(&api.group), target).await?));
    Ok(match earlier {
        Some(_) => info.into_response(),
        None => (StatusCode::CREATED, [(header::LOCATION, format!("/connectors/{name}"))], info)
            .into_response(),
    })
}

fn present(flat: Flat) -> Values {
    text_of(flat).filter_map(|(key, text)| Some((key, text?))).collect()
}

fn has(query: &RawQuery, pair: &str) -> bool {
    query.0.iter().flat_map(|query| query.split('&')).any(|it| it == pair)
}

pub(super) async fn list(State(api): Shared, query: RawQuery) -> Reply {
    api.connectors.board.catch_up().await?;
    api.connectors.board.check_readable()?;
    let mut entries = api.connectors.board.connectors();
    entries.retain(|entry| entry.group.as_ref() == Some(&api.group));
    let (with_status, with_info) = (has(&query, "expand=status"), has(&query, "expand=info"));
    if !with_status && !with_info {
        return Ok(Json(entries.iter().map(|entry| entry.config.name()).collect()));
    }
    let expanded = |entry: &Entry| {
        let status = with_status.then(|| ("status", status_of(&api, entry)));
        let parts = status.into_iter().chain(with_info.then(|| ("info", info_of(entry))));
        (entry.config.name.clone(), Value::from_iter(parts))
    };
    Ok(Json(entries.iter().map(expanded).collect()))
}

#[derive(Deserialize)]
pub(super) struct Creation {
    name: String,
    config: Flat,
    initial_state: Option<Target>,
}

pub(super) async fn create(State(api): Shared, Body(new): Body<Creation>) -> Reply<Response> {
    if existing(&api, &new.name).await?.is_some() {
        return Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("the connector {} exists", new.name),
        )
        .into());
    }
    store(&api, &new.name, present(new.config), None, new.initial_state).await
}

pub(super) async fn put_config(
    State(api): Shared,
    Path(name): Path<String>,
    Body(flat): Body<Flat>,
) -> Reply<Response> {
    store(&api, &name, present(flat), existing(&api, &name).await?, None).await
}

pub(super) async fn patch_config(
    State(api): Shared,
    Path(name): Path<String>,
    Body(flat): Body<Flat>,
) -> Reply<Response> {
    let entry = api.entry(&name).await?;
    let mut values = to_flat(&entry.config, entry.config.values.clone());
    for (key, text) in text_of(flat) {
        match text {
            Some(text) => values.insert(key, text),
            None => values.remove(&key),
        };
    }
    store(&api, &name, values, Some(entry), None).await
}

pub(super) async fn info(State(api): Shared, Path(name): Path<String>) -> Reply {
    Ok(Json(info_of(&api.entry(&name).await?)))
}

pub(super) async fn config(State(api): Shared, Path(name): Path<String>) -> Reply<Json<Values>> {
    Ok(Json(shown(&api.entry(&name).await?)))
}

pub(super) async fn status(State(api): Shared, Path(name): Path<String>) -> Reply {
    Ok(Json(status_of(&api, &api.entry(&name).await?)))
}

macro_rules! command {
    ($($name:ident $code:ident,)*) => {$(
        pub(super) async fn $name(State(api): Shared, Path(name): Path<String>) -> Reply<StatusCode> {
            api.entry(&name).await?;
            api.connectors.$name(&name).await?;
            Ok(StatusCode::$code)
        }
    )*};
}

command! {
    delete NO_CONTENT,
    pause ACCEPTED,
    resume ACCEPTED,
    stop NO_CONTENT,
}

/// A connector is nothing but its tasks, so they restart even without `includeTasks`.
pub(super) async fn restart(
    State(api): Shared,
    Path(name): Path<String>,
    query: RawQuery,
) -> Reply<Response> {
    let (entry, only_failed) = (api.entry(&name).await?, has(&query, "onlyFailed=true"));
    let mut status = status_of(&api, &entry);
    for task in api.connectors.status_of(&entry).tasks {
        if !only_failed || task.state == crate::State::Failed {
            api.connectors.restart(&name, Some(task.id)).await?;
            status["tasks"][task.id as usize]["state"] = json!(crate::State::Restarting);
        }
    }
    Ok(match only_failed || has(&query, "includeTasks=true") {
        true => (StatusCode::ACCEPTED, Json(status)).into_response(),
        false => StatusCode::NO_CONTENT.into_response(),
    })
}

pub(super) async fn tasks(State(api): Shared, Path(name): Path<String>) -> Reply {
    let entry = api.entry(&name).await?;
    Ok(Json(task_ids(&entry).map(|id| json!({ "id": id, "config": shown(&entry) })).collect()))
}

async fn task(api: &Api, (name, task): &(String, String)) -> Result<crate::TaskStatus, Error> {
    let mut tasks = api.connectors.status_of(&api.entry(name).await?).tasks.into_iter();
    let missing = || Error::new(ErrorKind::NotFound, format!("{name} has no task {task:.20}"));
    tasks.find(|it| it.id.to_string() == *task).ok_or_else(missing)
}

pub(super) async fn task_status(State(api): Shared, Path(id): Path<(String, String)>) -> Reply {
    Ok(Json(json!(task(&api, &id).await?)))
}

pub(super) async fn restart_task(
    State(api): Shared,
    Path(id): Path<(String, String)>,
) -> Reply<StatusCode> {
    api.connectors.restart(&id.0, Some(task(&api, &id).await?.id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn topics(State(api): Shared, Path(name): Path<String>) -> Reply {
    api.entry(&name).await?;
    let topics = api.connectors.board.names(&format!("topic/{name}/"));
    Ok(Json(json!({ name: { "topics": topics } })))
}

pub(super) async fn reset_topics(
    State(api): Shared,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    api.entry(&name).await?;
    api.connectors.remove_all(&format!("topic/{name}/")).await?;
    Ok(StatusCode::ACCEPTED)
}
