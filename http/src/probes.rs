//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use millstream_core::Error;
use millstream_log::Log;
use millstream_metrics::{CONTENT_TYPE, Report};
use millstream_protocol::access::AclOperation;
use tokio_util::task::AbortOnDropHandle;

use crate::{Gate, Http, Reply, Visitor};

/// A broker, an app or a worker.
pub trait Probed: Send + Sync + 'static {
    /// Why it cannot do its work now. Anyone may ask, so it names nothing private.
    fn check_ready(&self) -> impl Future<Output = Result<(), String>> + Send;

    /// Its metrics.
    fn report(&self) -> impl Future<Output = Report> + Send;
}

/// What a probe gets for the outcome of a check.
pub fn answer(checked: Result<(), String>) -> (StatusCode, String) {
    match checked {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
    }
}

/// The probes are open to all. The metrics are for users who may describe the cluster.
pub fn routes(probed: Arc<impl Probed>) -> Router {
    let asked = probed.clone();
    let ready = async move || answer(asked.check_ready().await);
    let metrics = async move |visitor: Visitor| -> Reply<_> {
        visitor.require(AclOperation::Describe, None).await?;
        Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], probed.report().await.into_text()))
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}

/// Serves `/metrics`, `/healthz` and `/readyz` until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it closes the port"]
pub struct MetricsServer {
    url: String,
    _serving: AbortOnDropHandle<()>,
}

impl MetricsServer {
    #[doc(hidden)]
    pub async fn start(log: &Log, http: Http, probed: impl Probed) -> Result<Self, Error> {
        let listener = http.bind().await?;
        let routes = Gate::new(&listener, log.clone()).await?.guard(routes(Arc::new(probed)));
        Ok(Self { url: listener.url(), _serving: listener.spawn(routes) })
    }

    /// Where it listens, such as `http://127.0.0.1:9100`.
    pub fn url(&self) -> &str {
        &self.url
    }
}
