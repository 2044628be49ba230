//! How a request reaches a registry: over HTTP, or through the same routes in this process.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Method, Request, header};
use millstream_core::{Error, ErrorKind};
use millstream_security::Secret;
use reqwest::{Certificate, Client, Identity, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::ServiceExt;

use super::SchemaRegistry;
use crate::fault::{Fault, fault};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// TLS and a login for a registry at a URL.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RegistryOptions {
    login: Option<(String, Secret)>,
    token: Option<Secret>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
}

impl RegistryOptions {
    /// Basic authentication, which a URL can also give as `USER:PASSWORD@`.
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some((user.into(), Secret::new(password))), ..self }
    }

    /// A bearer token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Secret::new(token)), ..self }
    }

    /// Trusts only the CAs in this PEM file.
    pub fn ca(self, path: impl Into<PathBuf>) -> Self {
        Self { ca: Some(path.into()), ..self }
    }

    /// Shows the certificate in this PEM file, which holds its key too.
    pub fn certificate(self, path: impl Into<PathBuf>) -> Self {
        Self { certificate: Some(path.into()), ..self }
    }

    /// The registry at `urls`, with commas between those of several nodes. Nothing is sent yet.
    pub fn at(self, urls: &str) -> Result<SchemaRegistry, Error> {
        let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
        let parse = |url: &str| {
            Url::parse(url.trim()).ok().filter(|it| ["http", "https"].contains(&it.scheme()))
        };
        // The text may hold a password.
        let urls = urls.split(',').map(parse).collect::<Option<_>>();
        let urls =
            urls.ok_or_else(|| invalid("a registry's URL is like http://HOST:PORT".into()))?;
        millstream_security::prepare_tls();
        let mut client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let read = |path: &PathBuf| Secret::from_file(path).map_err(|it| invalid(it.to_string()));
        let unfit = |path: &PathBuf| {
            invalid(format!("{} lacks a certificate or its key, in PEM", path.display()))
        };
        if let Some(path) = &self.ca {
            let found = Certificate::from_pem_bundle(read(path)?.expose().as_bytes())
                .ok()
                .filter(|it| !it.is_empty());
            client = client.tls_certs_only(found.ok_or_else(|| unfit(path))?);
        }
        if let Some(path) = &self.certificate {
            client = client.identity(
                Identity::from_pem(read(path)?.expose().as_bytes()).map_err(|_| unfit(path))?,
            );
        }
        let client = client.build().map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
        Ok(SchemaRegistry(Arc::new(Transport::Remote(Remote {
            client,
            urls,
            options: self,
            current: AtomicUsize::new(0),
        }))))
    }
}

pub(super) enum Transport {
    Local(Router),
    Remote(Remote),
}

pub(super) struct Remote {
    client: Client,
    urls: Vec<Url>,
    options: RegistryOptions,
    /// The one that last answered.
    current: AtomicUsize,
}

fn interpret<T: DeserializeOwned>(status: u16, body: &[u8], place: &str) -> Result<T, Error> {
    let foreign =
        || format!("{place} answered with status {status}, and not as a schema registry does");
    match (status, serde_json::from_slice::<Fault>(body)) {
        (200..300, _) => {
            serde_json::from_slice(body).map_err(|_| Error::new(ErrorKind::Invalid, foreign()))
        }
        (_, Ok(known)) if known.status() == status => {
            Err(fault(known.error_code, format!("{:.4000}", known.message)))
        }
        _ => Err(fault(status.into(), foreign())),
    }
}

impl Transport {
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Error> {
        let body = body.map(|it| it.to_string()).unwrap_or_default();
        let remote = match self {
            Self::Remote(remote) => remote,
            Self::Local(routes) => {
                let request = Request::builder()
                    .method(method)
                    .uri(path)
                    .header(header::CONTENT_TYPE, CONTENT_TYPE);
                let request = request
                    .body(Body::from(body))
                    .map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
                let Ok(answer) = routes.clone().oneshot(request).await;
                let (status, body) =
                    (answer.status().as_u16(), to_bytes(answer.into_body(), usize::MAX).await);
                return interpret(status, &body.unwrap_or_default(), "the log");
            }
        };
        let mut others = remote.urls.len();
        loop {
            let current = remote.current.load(Relaxed);
            others -= 1;
            match remote.call(&remote.urls[current], method.clone(), path, body.clone()).await {
                Err(error) if error.is_outage() => {
                    remote.current.store((current + 1) % remote.urls.len(), Relaxed);
                    if others == 0 {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
    }
}

impl Remote {
    async fn call<T: DeserializeOwned>(
        &self,
        base: &Url,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<T, Error> {
        let place = base.origin().ascii_serialization();
        let mut request =
            self.client.request(method, format!("{}{path}", base.as_str().trim_end_matches('/')));
        if let Some((user, password)) = &self.options.login {
            request = request.basic_auth(user, Some(password.expose()));
        } else if let Some(token) = &self.options.token {
            request = request.bearer_auth(token.expose());
        }
        let unreachable = |cause: reqwest::Error| {
            let cause = Error::new(ErrorKind::Unavailable, cause.without_url());
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot reach the registry at {place}: {cause:#}"),
            )
        };
        let mut answer = request
            .header(header::CONTENT_TYPE, CONTENT_TYPE)
            .body(body)
            .send()
            .await
            .map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(Error::new(
                    ErrorKind::LimitExceeded,
                    format!("the answer of {place} is over 64 MiB"),
                ));
            }
        }
        interpret(answer.status().as_u16(), &body, &place)
    }
}
