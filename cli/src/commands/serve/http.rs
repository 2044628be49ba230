//! A node's HTTP listener: the console, the schema registry, its metrics and its probes.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use millstream_broker::{Admission, Broker, ConnectionInfo, ListenerSecurity};
use millstream_client::{ClientOptions, Login, Security};
use millstream_http::probes::{self, Probed};
use millstream_http::{Caller, Doorway, Gate, Http, Listener, Visitor};
use millstream_log::Log;
use millstream_log::serving::log_through;
use millstream_metrics::Report;
use millstream_protocol::access::ANONYMOUS;
use millstream_schemas::{SchemaRegistry, rest};
use millstream_security::{ClientCertificates, Tls};

use super::listeners;
use super::protection::Protection;
use crate::failure::{Failure, Outcome};

/// What `auth` and `plaintext` call it.
pub(super) const NAME: &str = "http";

pub(super) struct Port {
    pub(super) listener: Listener,
    needs_password: bool,
}

pub(super) async fn bind(
    address: &str,
    protection: &Protection,
    tls: Option<&Arc<Tls>>,
) -> Outcome<Port> {
    let bound = listeners::bind_one(NAME, address, None).await?;
    let ListenerSecurity { tls, client_certificates, needs_login } =
        protection.listener(NAME, bound.bound, tls).map_err(Failure::Usage)?;
    let mut listener = Http::from(bound.socket).bind().await?;
    listener.tls = tls.map(|tls| (tls, client_certificates));
    listener.needs_login = needs_login || client_certificates == ClientCertificates::Required;
    Ok(Port { listener, needs_password: needs_login })
}

/// While a node waits for its cluster it is alive, and not ready.
pub(super) fn starting() -> Router {
    let waiting =
        (StatusCode::SERVICE_UNAVAILABLE, [("connection", "close")], "the node is starting\n");
    Router::new()
        .route("/healthz", get(([("connection", "close")], "ok\n")))
        .fallback(async move || waiting)
}

/// `listener` is that of clients whose addresses the console shows.
pub(super) async fn routes(
    port: &Port,
    broker: &Broker,
    listener: &str,
    tls: Option<Arc<Tls>>,
    names_by_subject: bool,
) -> Outcome<Router> {
    // No ACL for a host should apply to all who are not asked who they are.
    let anonymous = ConnectionInfo::remote(
        listener,
        Ipv4Addr::UNSPECIFIED.into(),
        Admission::User(ANONYMOUS.into()),
    );
    let entrance = Entrance {
        anyone: log_through(broker, anonymous, ClientOptions::default()),
        broker: broker.clone(),
        listener: listener.into(),
        needs_password: port.needs_password,
        names_by_subject,
    };
    let asked = broker.clone();
    let probes = probes::routes(Arc::new(Node { broker: broker.clone(), tls }))
        .route("/syncz", get(async move || probes::answer(asked.check_in_sync())));
    let own =
        log_through(broker, ConnectionInfo::new(listener, "this node"), ClientOptions::default());
    let routes = crate::console::routes(SchemaRegistry::in_log(&own)).merge(rest::routes(&own));
    Ok(Gate::new(&port.listener, entrance).await?.guard(routes.merge(probes)))
}

struct Entrance {
    broker: Broker,
    listener: String,
    anyone: Log,
    needs_password: bool,
    names_by_subject: bool,
}

impl Entrance {
    fn log(&self, caller: &Caller, admission: Admission, config: ClientOptions) -> Log {
        log_through(
            &self.broker,
            ConnectionInfo::remote(&*self.listener, caller.ip, admission),
            config,
        )
    }
}

impl Doorway for Entrance {
    fn for_password(&self, caller: &Caller) -> Log {
        // This sets only the mechanism, with which either kind of stored credential works.
        let security = Security::default().login(Login::plain("", ""));
        self.log(caller, Admission::Login, ClientOptions::default().security(security))
    }

    fn for_certificate(&self, caller: &Caller) -> Option<Visitor> {
        let certificate = caller.certificate.clone().filter(|_| !self.needs_password)?;
        let user = if self.names_by_subject { certificate.subject } else { certificate.name };
        Some(Visitor {
            log: self.log(caller, Admission::User(user.clone()), ClientOptions::default()),
            user: Some(user),
        })
    }

    fn for_anyone(&self) -> Log {
        self.anyone.clone()
    }
}

struct Node {
    broker: Broker,
    tls: Option<Arc<Tls>>,
}

impl Probed for Node {
    async fn check_ready(&self) -> Result<(), String> {
        self.broker.check_ready()
    }

    async fn report(&self) -> Report {
        let mut report = self.broker.metrics().await;
        if let Some(own) = self.tls.as_ref().and_then(|tls| tls.certificate()) {
            report.gauge(
                "certificate_expiry_timestamp_seconds",
                "When this node's certificate expires",
                &[],
                own.expires as f64,
            );
        }
        report
    }
}
