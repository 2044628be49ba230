//! Kafka Connect's REST API.

mod connectors;
mod metrics;
mod offsets;
mod plugins;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use millstream_core::{Error, ErrorKind};
use millstream_log::host::from_client;
use serde_json::{Value, json};

use crate::control::Entry;
use crate::{Connectors, Registry};

const MAX_REQUEST_BYTES: usize = 512 << 10;
const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Api {
    connectors: Connectors,
    registry: Registry,
    group: String,
    worker_id: String,
}

type Shared = State<Arc<Api>>;
type Reply<T = Json<Value>> = Result<T, Refusal>;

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
    registry: Registry,
    group: &str,
    worker_id: &str,
    is_loopback: bool,
) -> Router {
    use self::connectors::*;
    let api = Api { connectors, registry, group: group.into(), worker_id: worker_id.into() };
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
        .route("/health", get(health))
        .route("/metrics", get(metrics::show))
        .route("/connectors", get(list).post(create))
        .route("/connectors/", get(list).post(create))
        .nest("/connectors/{name}", one)
        .route("/connector-plugins", get(plugins::list))
        .route("/connector-plugins/{class}/config", get(plugins::definitions))
        .route("/connector-plugins/{class}/config/validate", put(plugins::validate))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "there is no such route".into()))
        .method_not_allowed_fallback(async || {
            Refusal(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method".into())
        })
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(is_loopback, keep_web_pages_out))
        .with_state(Arc::new(api))
}

/// A page in a browser on this machine can reach loopback, directly or under a name of its own.
async fn keep_web_pages_out(
    State(is_loopback): State<bool>,
    request: Request,
    next: Next,
) -> Response {
    let host =
        request.headers().get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or("localhost");
    let host =
        host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |it| it.0);
    let is_local = host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if request.headers().contains_key(header::ORIGIN) || (is_loopback && !is_local) {
        let problem =
            "requests from web pages are refused; on loopback, use an IP address or localhost";
        return Refusal(StatusCode::FORBIDDEN, problem.into()).into_response();
    }
    next.run(request).await
}

async fn root(State(api): Shared) -> Reply {
    let cluster = api.connectors.log.client().describe_cluster().await.map_err(from_client)?;
    Ok(Json(json!({ "version": VERSION, "commit": "unknown", "kafka_cluster_id": cluster.id })))
}

async fn health(State(api): Shared) -> (StatusCode, Json<Value>) {
    let (code, status, message) = match api.connectors.board.catch_up().await {
        Ok(()) => (StatusCode::OK, "healthy", "The worker is ready to handle requests.".into()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, "unhealthy", error.to_string()),
    };
    (code, Json(json!({ "status": status, "message": message })))
}

struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::OutOfRange | ErrorKind::LimitExceeded => {
                StatusCode::BAD_REQUEST
            }
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists => StatusCode::CONFLICT,
            ErrorKind::Unavailable | ErrorKind::TimedOut => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(code, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error_code": self.0.as_u16(), "message": self.1 }))).into_response()
    }
}

/// A JSON body, refused in Connect's format.
struct Body<T>(T);

impl<S: Send + Sync, T: serde::de::DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        Json::from_request(request, state).await.map(|Json(body)| Self(body)).map_err(|rejection| {
            match rejection {
                // Its text would repeat the value, which may be a secret.
                JsonRejection::JsonDataError(_) => Refusal(
                    StatusCode::BAD_REQUEST,
                    "the body does not have the fields that this route takes".into(),
                ),
                other => Refusal(other.status(), other.body_text()),
            }
        })
    }
}
