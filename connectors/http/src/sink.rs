//! Sends records to an endpoint, in order, for as long as it takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use millstream_connect::kit::{json, outage, prepare_tls};
use millstream_connect::{
    Batching, Connector, Guarantee, Period, Reporter, Settings, SinkBatch, SinkConnector,
    SinkContext, SinkTask, bad_setting,
};
use millstream_core::{Error, ErrorKind, Rejected};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);
const MAX_BATCH_RECORDS: usize = 100_000;
const MAX_QUOTED_CHARS: usize = 200;

/// The sink `http`: posts batches of records, at least once.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct HttpSink {
    /// Where to post.
    url: String,
    /// The body: a JSON `array` of values, `jsonl` with one on each line, or a `single` value as it is.
    #[serde(default)]
    body: BodyKind,
    /// A header for every request.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The most records in a request, up to 100,000.
    #[serde(default = "default_batch")]
    batch_records: usize,
    /// How long to wait for a batch to fill.
    #[serde(default = "no_time")]
    linger: Period,
    /// The most requests a second from each task, retries included.
    rate_limit: Option<f64>,
    /// How long a request may take before it is sent again.
    #[serde(default = "default_timeout")]
    timeout: Period,
}

fn default_batch() -> usize {
    100
}

fn no_time() -> Period {
    Period::seconds(0)
}

fn default_timeout() -> Period {
    Period::seconds(30)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum BodyKind {
    #[default]
    Array,
    Jsonl,
    Single,
}

impl HttpSink {
    fn url(&self) -> Result<Url, Error> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| bad_setting("url", "it takes a URL that begins with http:// or https://"))
    }

    fn header_map(&self) -> Result<HeaderMap, Error> {
        let media_type =
            if self.body == BodyKind::Jsonl { "application/x-ndjson" } else { "application/json" };
        let mut headers =
            HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(media_type))]);
        for (name, value) in &self.headers {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let problem = || {
                bad_setting(&format!("headers.{name}"), "a header cannot have this name or value")
            };
            headers.extend([pair.ok_or_else(problem)?]);
        }
        Ok(headers)
    }
}

impl Connector for HttpSink {
    const TYPE: &str = "http";
    const GUARANTEE: Guarantee = Guarantee::AtLeastOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        if !(1..=MAX_BATCH_RECORDS).contains(&self.batch_records) {
            return Err(bad_setting("batch_records", "it takes 1 to 100,000"));
        } else if self.rate_limit.is_some_and(|rate| !(0.0001..=1e6).contains(&rate)) {
            return Err(bad_setting("rate_limit", "it takes 0.0001 to 1,000,000"));
        }
        self.url().and(self.header_map()).map(drop)
    }

    /// It only connects, since any request might have an effect.
    async fn check(&self) -> Result<(), Error> {
        let url = self.url()?;
        let address = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        );
        let connected =
            tokio::time::timeout(self.timeout.0, tokio::net::TcpStream::connect(&address)).await;
        connected
            .unwrap_or_else(|late| Err(late.into()))
            .map(drop)
            .map_err(|cause| outage(format!("cannot reach {address}: {cause}")))
    }
}

impl SinkConnector for HttpSink {
    async fn open(self: Arc<Self>, context: SinkContext) -> Result<impl SinkTask, Error> {
        prepare_tls();
        // Following a redirect would turn the post into a get, or take the headers elsewhere.
        let client =
            Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(self.timeout.0);
        Ok(Task {
            client: client
                .default_headers(self.header_map()?)
                .build()
                .map_err(|it| Error::new(ErrorKind::Invalid, it))?,
            url: self.url()?,
            body: self.body,
            interval: self
                .rate_limit
                .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate)),
            next_request: Instant::now(),
            reporter: context.reporter().clone(),
        })
    }

    fn batching(&self) -> Batching {
        let records = if self.body == BodyKind::Single { 1 } else { self.batch_records };
        Batching::default().max_records(records).linger(self.linger.0)
    }
}

struct Task {
    client: Client,
    url: Url,
    body: BodyKind,
    interval: Duration,
    next_request: Instant,
    reporter: Reporter,
}

impl Task {
    /// Tombstones are left out.
    fn bodies(&self, batch: &SinkBatch<'_>) -> Result<Vec<bytes::Bytes>, Error> {
        if self.body == BodyKind::Single {
            return Ok(batch.messages().filter_map(|message| message.value.clone()).collect());
        }
        let mut body = Vec::new();
        for (message, value) in batch.messages().filter_map(|it| Some((it, it.value.as_ref()?))) {
            if self.body == BodyKind::Array {
                let opening = if body.pop().is_none() { b'[' } else { b',' };
                body.push(opening);
            }
            json::write_line(value, &mut body).map_err(|problem| message.reject(problem))?;
        }
        if let Some(last) = body.last_mut().filter(|_| self.body == BodyKind::Array) {
            *last = b']';
        }
        Ok(Vec::from_iter((!body.is_empty()).then(|| body.into())))
    }

    async fn send(&mut self, body: bytes::Bytes) -> Result<(), Error> {
        let mut delay = FIRST_DELAY;
        loop {
            sleep_until(self.next_request).await;
            self.next_request = Instant::now() + self.interval;
            let (problem, wait) =
                match self.client.post(self.url.clone()).body(body.clone()).send().await {
                    Ok(response) if response.status().is_success() => return Ok(()),
                    Ok(response) => {
                        let (status, wait) = (response.status(), retry_after(&response));
                        let problem = self.reporter.without_secrets(&describe(response).await);
                        if status.is_redirection() {
                            return Err(bad_setting(
                                "url",
                                format_args!("{problem}; give the URL that it leads to"),
                            ));
                        } else if status == StatusCode::UNAUTHORIZED {
                            return Err(bad_setting(
                                "headers",
                                format_args!("{problem}; check the credentials"),
                            ));
                        } else if status.is_client_error()
                            && !matches!(
                                status,
                                StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
                            )
                        {
                            return Err(Error::new(ErrorKind::Failed, Rejected::new(problem)));
                        }
                        (problem, wait)
                    }
                    Err(cause) => (format!("{:#}", outage(cause.without_url())), None),
                };
            let wait = wait.map_or(delay, |wait| wait.clamp(FIRST_DELAY, MAX_RETRY_AFTER));
            tracing::warn!("posting again in {wait:.1?}: {problem}");
            self.reporter.waiting(problem);
            sleep(wait).await;
            delay = MAX_DELAY.min(2 * delay);
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

async fn describe(mut response: Response) -> String {
    let (status, start) =
        (response.status(), response.chunk().await.ok().flatten().unwrap_or_default());
    match String::from_utf8_lossy(&start).trim() {
        "" => format!("the endpoint answered {status}"),
        text => format!(
            "the endpoint answered {status}: {:.MAX_QUOTED_CHARS$}",
            text.escape_debug().to_string()
        ),
    }
}

impl SinkTask for Task {
    async fn write(&mut self, batch: &SinkBatch<'_>) -> Result<(), Error> {
        for body in self.bodies(batch)? {
            self.send(body).await?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for HttpSink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HttpSink").finish_non_exhaustive()
    }
}
