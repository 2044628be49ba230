//! Takes requests, and answers each once its records are durable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use bytes::Bytes;
use millstream_connect::kit::{check_topic_name, json, outage};
use millstream_connect::{
    Connector, Guarantee, Message, Settings, Size, SourceBatch, SourceConnector, SourceContext,
    bad_setting,
};
use millstream_core::{Error, ErrorKind, Source};
use millstream_http::{Http, Listener};
use schemars::JsonSchema;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// Requests that are being read or wait for the log take at most this much memory.
const MAX_BYTES_IN_FLIGHT: usize = 256 << 20;
const MAX_REQUESTS_IN_FLIGHT: usize = 1024;
/// A short line takes far more memory as a record.
const MAX_LINES: usize = 10_000;
const MAX_REQUEST_LIMIT: Size = Size(16 << 20);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// How long requests under way have for their answers, once the task stops.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(1);

/// The source `http`: a webhook.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct HttpSource {
    /// The address to take requests at, such as `127.0.0.1:8090`.
    #[schemars(with = "String")]
    listen: SocketAddr,
    /// The topic to write to.
    topic: String,
    /// The path that takes `POST` and `PUT`.
    #[serde(default = "root")]
    path: String,
    /// What requests must carry as `Authorization: Bearer TOKEN`.
    token: Option<String>,
    /// Lets it listen beyond loopback without a `token` or a `tls_client_ca`.
    #[serde(default)]
    allow_anonymous: bool,
    /// A PEM file with the certificate for HTTPS, and perhaps its key.
    tls_cert: Option<PathBuf>,
    /// The file of that key.
    tls_key: Option<PathBuf>,
    /// A PEM file of CAs, from one of which every caller must have a certificate.
    tls_client_ca: Option<PathBuf>,
    /// The request header whose value is the key.
    key_header: Option<String>,
    /// Request headers to keep as the record's.
    #[serde(default)]
    keep_headers: Vec<String>,
    /// The largest body, up to 16MiB.
    #[serde(default = "default_max_request")]
    max_request: Size,
}

fn root() -> String {
    "/".into()
}

fn default_max_request() -> Size {
    Size(1_000_000)
}

impl Connector for HttpSource {
    const TYPE: &str = "http";
    const GUARANTEE: Guarantee = Guarantee::AtLeastOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        check_topic_name(&self.topic).map_err(|problem| bad_setting("topic", problem))?;
        let names = self.keep_headers.iter().map(|name| ("keep_headers", name));
        for (key, name) in names.chain(self.key_header.iter().map(|name| ("key_header", name))) {
            HeaderName::try_from(name)
                .map_err(|_| bad_setting(key, format_args!("{name:.60?} cannot name a header")))?;
        }
        if !self.path.starts_with('/') {
            Err(bad_setting("path", "it begins with /"))
        } else if self.token.as_deref() == Some("") {
            Err(bad_setting("token", "it is empty"))
        } else if !(self.listen.ip().is_loopback()
            || self.allow_anonymous
            || self.token.is_some()
            || self.tls_client_ca.is_some())
        {
            Err(bad_setting(
                "listen",
                "beyond loopback it needs `token`, `tls_client_ca` or `allow_anonymous = true`",
            ))
        } else if !(Size(1)..=MAX_REQUEST_LIMIT).contains(&self.max_request) {
            Err(bad_setting("max_request", format_args!("it takes up to {MAX_REQUEST_LIMIT}")))
        } else {
            Ok(())
        }
    }

    async fn check(&self) -> Result<(), Error> {
        self.bind().await.map(drop)
    }
}

impl HttpSource {
    /// The port may still be held by the task before this one.
    async fn bind(&self) -> Result<Listener, Error> {
        let http = self.tls_cert.iter().fold(Http::from(self.listen), Http::certificate);
        let http = self
            .tls_client_ca
            .iter()
            .fold(self.tls_key.iter().fold(http, Http::key), Http::client_ca);
        http.bind().await.map_err(|error| match error.kind() {
            ErrorKind::Io => outage(error.to_string()),
            _ => bad_setting("tls_cert", error),
        })
    }

    fn messages(&self, headers: &HeaderMap, body: Bytes) -> Result<Vec<Message>, String> {
        let media_type =
            headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
        let values = match media_type.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "application/json" => json::check(&body).map(|_| vec![body.clone()])?,
            "application/x-ndjson" | "application/jsonl" => {
                if body
                    .trim_ascii_end()
                    .iter()
                    .filter(|&&byte| byte == b'\n')
                    .nth(MAX_LINES - 1)
                    .is_some()
                {
                    return Err("it has over 10,000 lines; send them in several requests".into());
                }
                let lines = body.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
                let checked = |(line, number)| {
                    json::check(line)
                        .map(|_| body.slice_ref(line))
                        .map_err(|it| format!("line {number}: {it}"))
                };
                lines.filter(|(line, _)| !line.is_empty()).map(checked).collect::<Result<_, _>>()?
            }
            _ => vec![body],
        };
        let value_of = |name: &String| Some(Bytes::copy_from_slice(headers.get(name)?.as_bytes()));
        let mut model = Message::new(&*self.topic, "");
        model.key = self.key_header.as_ref().and_then(value_of);
        let kept = self
            .keep_headers
            .iter()
            .filter_map(|name| Some((name.clone().into(), Some(value_of(name)?))));
        model.headers = kept.collect();
        let message = |value| {
            let mut message = model.clone();
            message.value = Some(value);
            message
        };
        Ok(values.into_iter().map(message).collect())
    }
}

async fn serve(listener: Listener, routes: Router, stop: CancellationToken) {
    let mut connections = JoinSet::new();
    stop.run_until_cancelled(listener.serve(routes, &mut connections)).await;
    drop(listener);
    _ = tokio::time::timeout(LAST_ANSWERS_TIMEOUT, connections.join_all()).await;
}

impl SourceConnector for HttpSource {
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        if context.stops_at_end() {
            return Ok(Source::empty());
        }
        let settings = Self::clone(&self);
        let batches = try_stream! {
            let (listener, stop) = (settings.bind().await?, CancellationToken::new());
            let _stop_with_the_stream = stop.clone().drop_guard();
            let room = MAX_REQUESTS_IN_FLIGHT.min(MAX_BYTES_IN_FLIGHT / settings.max_request.0);
            let (sender, mut batches) = mpsc::channel(room);
            let webhook = Arc::new(Webhook { settings, sender, room: Semaphore::new(room) });
            tokio::spawn(serve(listener, Router::new().fallback(answer).with_state(webhook), stop));
            while let Some(batch) = batches.recv().await {
                yield batch;
            }
        };
        Ok(Source::try_from_stream::<Error>(batches))
    }
}

struct Webhook {
    settings: HttpSource,
    sender: mpsc::Sender<SourceBatch>,
    room: Semaphore,
}

async fn answer(
    State(webhook): State<Arc<Webhook>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, (StatusCode, String)> {
    let (settings, refusal) = (&webhook.settings, |code, why: &str| (code, format!("{why}\n")));
    let token =
        headers.get(header::AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    if settings
        .token
        .as_ref()
        .is_some_and(|right| !bool::from(right.as_bytes().ct_eq(token.unwrap_or_default())))
    {
        return Err(refusal(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong"));
    } else if uri.path() != settings.path {
        return Err(refusal(StatusCode::NOT_FOUND, "there is no webhook at this path"));
    } else if !matches!(method, Method::POST | Method::PUT) {
        return Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST or PUT"));
    }
    let again =
        |why: &str| refusal(StatusCode::SERVICE_UNAVAILABLE, &format!("{why}; send it again"));
    let _room = webhook.room.try_acquire().map_err(|_| again("too many requests are waiting"))?;
    let body = timeout(BODY_TIMEOUT, to_bytes(body, settings.max_request.0)).await;
    let body = body.map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, "the body took over 30 s"))?;
    let too_large = |_| {
        refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            &format!("the body is cut short, or over {}", settings.max_request),
        )
    };
    let messages = settings
        .messages(&headers, body.map_err(too_large)?)
        .map_err(|it| refusal(StatusCode::BAD_REQUEST, &it))?;

    let (committed, is_committed) = oneshot::channel();
    let batch = SourceBatch::new(messages)
        .from_place("a request")
        .on_commit(move || _ = committed.send(()));
    _ = webhook.sender.send(batch).await;
    is_committed
        .await
        .map(|()| StatusCode::NO_CONTENT)
        .map_err(|_| again("the log has not confirmed it"))
}

impl std::fmt::Debug for HttpSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HttpSource").field("listen", &self.listen).finish_non_exhaustive()
    }
}
