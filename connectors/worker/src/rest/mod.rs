//! Kafka Connect's REST API.

mod connectors;
mod offsets;
mod plugins;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use millstream_core::{Error, ErrorKind};
use millstream_http::{Body, Reply, Visitor, probes};
use millstream_protocol::access::AclOperation;
use serde_json::{Value, json};

use crate::control::{BOARD_TOPIC, Entry};
use crate::monitor::{Monitor, Watched};
use crate::{ConnectorTypes, Connectors};

const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Api {
    connectors: Connectors,
    types: ConnectorTypes,
    group: String,
    worker_id: String,
}

type Shared = State<Arc<Api>>;

impl Api {
    async fn entry(&self, name: &str) -> Result<Entry, Error> {
        match self.connectors.entry(name).await? {
            entry if entry.group.as_ref() == Some(&self.group) => Ok(entry),
            _ => Err(Error::new(ErrorKind::NotFound, format!("{name} is not run by this group"))),
        }
    }
}

pub(crate) fn routes(
    connectors: Connectors,
    types: ConnectorTypes,
    group: &str,
    worker_id: &str,
) -> Router {
    use self::connectors::*;
    let watched = Watched::Group(group.into());
    let monitor = Monitor { connectors: connectors.clone(), worker_id: worker_id.into(), watched };
    let api = Api { connectors, types, group: group.into(), worker_id: worker_id.into() };
    let one = Router::new()
        .route("/", get(info).delete(delete))
        .route("/config", get(config).put(put_config).patch(patch_config))
        .route("/status", get(status))
        .route("/pause", put(pause))
        .route("/resume", put(resume))
        .route("/stop", put(stop))
        .route("/restart", post(restart))
        .route("/tasks", get(tasks))
        .route("/tasks/{task}/status", get(task_status))
        .route("/tasks/{task}/restart", post(restart_task))
        .route("/topics", get(topics))
        .route("/topics/reset", put(reset_topics))
        .route("/offsets", get(offsets::read).patch(offsets::alter).delete(offsets::reset));
    Router::new()
        .route("/", get(root))
        .route("/connectors", get(list).post(create))
        .route("/connectors/", get(list).post(create))
        .nest("/connectors/{name}", one)
        .route("/connector-plugins", get(plugins::list))
        .route("/connector-plugins/{class}/config", get(plugins::definitions))
        .route("/connector-plugins/{class}/config/validate", put(plugins::validate))
        .route_layer(middleware::from_fn(authorize))
        .route("/health", get(health))
        .with_state(Arc::new(api))
        .merge(probes::routes(Arc::new(monitor)))
}

/// Whoever may write the connectors' topic could do the same there. Looking takes less than reading
/// it, which would show the secrets that replies mask.
async fn authorize(visitor: Visitor, request: Request, next: Next) -> Reply<Response> {
    let operation =
        if request.method().is_safe() { AclOperation::Describe } else { AclOperation::Write };
    visitor.require(operation, Some(BOARD_TOPIC)).await?;
    Ok(next.run(request).await)
}

async fn root(State(api): Shared) -> Reply {
    let cluster = api.connectors.log.client().describe_cluster().await?;
    Ok(Json(json!({ "version": VERSION, "commit": "unknown", "kafka_cluster_id": cluster.id })))
}

async fn health(State(api): Shared) -> (StatusCode, Json<Value>) {
    let (code, status, message) = match api.connectors.board.catch_up().await {
        Ok(()) => (StatusCode::OK, "healthy", "The worker is ready to handle requests."),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "unhealthy", "The log does not answer."),
    };
    (code, Json(json!({ "status": status, "message": message })))
}
