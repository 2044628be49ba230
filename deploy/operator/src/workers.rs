//! Calls to the workers' REST API. Only they know which connectors their image has.

use std::error::Error;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Method, StatusCode};
use serde_json::{Value, json};

use crate::link::WorkerAccess;
use crate::problem::{Outcome, Problem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct WorkerApi {
    client: Client,
    access: WorkerAccess,
}

impl WorkerApi {
    pub(crate) fn new(access: &WorkerAccess) -> Outcome<Self> {
        let client = Certificate::from_pem_bundle(access.ca.as_bytes()).and_then(|trusted| {
            let builder = Client::builder().no_proxy().tls_certs_only(trusted);
            builder.connect_timeout(CONNECT_TIMEOUT).timeout(REQUEST_TIMEOUT).build()
        });
        Ok(Self { client: client.map_err(Problem::failed)?, access: access.clone() })
    }

    pub(crate) async fn status(&self, connector: &str) -> Outcome<Option<Value>> {
        self.call(Method::GET, connector, "/status", None).await
    }

    pub(crate) async fn create(&self, connector: &str, config: Value, state: &str) -> Outcome {
        let body = json!({ "name": connector, "config": config, "initial_state": state });
        self.call(Method::POST, "", "", Some(&body)).await.map(drop)
    }

    /// The reply from a route of `connector`, or `None` if there is no such connector.
    pub(crate) async fn call(
        &self,
        method: Method,
        connector: &str,
        route: &str,
        body: Option<&Value>,
    ) -> Outcome<Option<Value>> {
        let WorkerAccess { url, login, .. } = &self.access;
        let request = (self.client.request(method, format!("{url}/connectors/{connector}{route}")))
            .basic_auth(&login.user, Some(login.password.expose()));
        let request = match body {
            Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => request,
        };
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let reply: Value = serde_json::from_slice(&response.bytes().await.map_err(unanswered)?)
            .unwrap_or_default();
        let message = reply["message"].as_str().unwrap_or(status.as_str());
        match status {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT | StatusCode::PAYLOAD_TOO_LARGE => {
                Err(Problem::impossible(message))
            }
            _ if status.is_success() => Ok(Some(reply)),
            _ => Err(Problem::failed(format!("the workers: {message}"))),
        }
    }
}

fn unanswered(error: reqwest::Error) -> Problem {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
    Problem::waiting(format!("the workers do not answer: {}", causes.last().unwrap_or(&error)))
}
