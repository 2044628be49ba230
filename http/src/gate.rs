//! Who is asking. The log checks each password, and every request then acts as that user.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use millstream_log::serving::log_in_as;
use millstream_protocol::ErrorCode;
use millstream_protocol::access::AclOperation;
use millstream_security::random_token;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::origin::{check_local_name, check_same_site, text};
use crate::sessions::Sessions;
use crate::{Body, Caller, Listener, Refusal, Reply};

const SESSION_LIFETIME: Duration = Duration::from_hours(12);
/// How long a password in a header, or a certificate, goes without being checked again.
const RECHECK_INTERVAL: Duration = Duration::from_mins(1);
const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(250);
/// The same for a browser's session, whose page shows nothing else once the password has changed.
const SESSION_RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Each address has one of these queues, so that one who guesses holds few others up.
const LOGIN_QUEUES: usize = 64;
const MAX_LOGIN_BYTES: usize = 4096;
const MAX_REQUEST_BYTES: usize = 512 << 10;
/// For a request's body to arrive and its answer to begin.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// The log that callers are let into.
pub trait Doorway: Send + Sync + 'static {
    /// What to log in to with a password.
    fn for_password(&self, caller: &Caller) -> Log;

    /// The caller as its certificate names it, if that is enough here.
    fn for_certificate(&self, _: &Caller) -> Option<Visitor> {
        None
    }

    /// What a caller gets where no login is needed.
    fn for_anyone(&self) -> Log;
}

#[doc(hidden)]
impl Doorway for Log {
    fn for_password(&self, _: &Caller) -> Log {
        self.clone()
    }

    fn for_anyone(&self) -> Log {
        self.clone()
    }
}

/// A caller who has been let in. As an extractor, it refuses any other.
#[derive(Clone, Debug)]
pub struct Visitor {
    /// `None` where no login is needed.
    pub user: Option<String>,
    /// The log, with this caller's rights.
    pub log: Log,
}

impl Visitor {
    /// Refuses a user who may not do `operation` to a topic, or with `None` to the cluster. It is
    /// for routes that do not work through the visitor's own log.
    pub async fn require(&self, operation: AclOperation, topic: Option<&str>) -> Reply<()> {
        let Some(user) = &self.user else { return Ok(()) };
        if self.log.client().may(operation, topic).await? {
            return Ok(());
        }
        let resource = topic.map_or("the cluster".into(), |name| format!("topic {name}"));
        Err(Refusal(
            StatusCode::FORBIDDEN,
            format!("no ACL allows user {user} `{operation}` on {resource}"),
        ))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        match (parts.extensions.get::<Arc<Gate>>(), parts.extensions.get()) {
            (Some(gate), Some(caller)) => gate.identify(caller, &parts.headers).await,
            _ => Err(unauthenticated("this listener has no gate")),
        }
    }
}

/// Stands before all routes of one listener.
pub struct Gate {
    doorway: Box<dyn Doorway>,
    needs_login: bool,
    is_loopback: bool,
    is_secure: bool,
    /// Browsers share cookies among the ports of a host.
    cookie_name: String,
    by_cookie: Sessions,
    by_request: Sessions,
    logins: [Mutex<()>; LOGIN_QUEUES],
    hasher: RandomState,
}

fn unauthenticated(problem: &str) -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, problem.into())
}

impl Gate {
    /// Refuses a listener that needs logins to a log that takes none.
    pub async fn new(listener: &Listener, doorway: impl Doorway) -> Result<Arc<Self>, Error> {
        let (url, is_loopback) = (listener.url(), listener.address.ip().is_loopback());
        if listener.needs_login {
            let own = Caller { ip: listener.address.ip(), certificate: None };
            if !doorway.for_password(&own).client().takes_logins().await? {
                let problem = format!(
                    "callers of {url} must log in, but the log takes no passwords; listen on loopback, or let anyone in with --allow-anonymous or `Http::allow_anonymous`"
                );
                return Err(Error::new(ErrorKind::Invalid, problem));
            }
        }
        match (is_loopback, listener.needs_login, &listener.tls) {
            (false, false, _) => {
                tracing::warn!("anyone who can reach {url} is served without a login")
            }
            (false, true, None) => {
                tracing::warn!("passwords reach {url} unencrypted; give it a certificate")
            }
            _ => {}
        }
        Ok(Arc::new(Self {
            doorway: Box::new(doorway),
            needs_login: listener.needs_login,
            is_loopback,
            is_secure: listener.tls.is_some(),
            cookie_name: format!("millstream-{}", listener.address.port()),
            by_cookie: Sessions::default(),
            by_request: Sessions::default(),
            logins: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
        }))
    }

    /// Puts the gate before `routes`. Those that take a [`Visitor`] then need a login.
    pub fn guard(self: Arc<Self>, routes: Router) -> Router {
        routes
            .fallback(async || Refusal(StatusCode::NOT_FOUND, "there is no such route".into()))
            .method_not_allowed_fallback(async || {
                Refusal(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method".into())
            })
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(middleware::from_fn_with_state(self, pass))
    }

    /// Shows, begins and ends a browser's session.
    pub fn session_route() -> MethodRouter {
        let show = async |visitor: Visitor| Json(json!({ "user": visitor.user }));
        get(show)
            .post(begin_session)
            .delete(end_session)
            .layer(DefaultBodyLimit::max(MAX_LOGIN_BYTES))
    }

    fn cookie<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let mut cookies =
            text(headers, header::COOKIE)?.split(';').filter_map(|it| it.trim().split_once('='));
        cookies.find(|(name, _)| *name == self.cookie_name).map(|(_, token)| token)
    }

    fn set_cookie(&self, token: &str, lifetime: Duration) -> [(header::HeaderName, String); 1] {
        let (name, seconds, secure) =
            (&self.cookie_name, lifetime.as_secs(), if self.is_secure { "; Secure" } else { "" });
        [(
            header::SET_COOKIE,
            format!("{name}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
        )]
    }

    async fn identify(&self, caller: &Caller, headers: &HeaderMap) -> Reply<Visitor> {
        if !self.needs_login {
            return Ok(Visitor { user: None, log: self.doorway.for_anyone() });
        }
        if let Some(token) = self.cookie(headers)
            && let Some(visitor) = self.resume(token).await
        {
            return Ok(visitor);
        }
        let authorization = text(headers, header::AUTHORIZATION);
        let proof = format!("{caller:?} {authorization:?}");
        if let Some(visitor) = self.by_request.find(&proof) {
            return Ok(visitor);
        }
        let visitor = match authorization.and_then(basic) {
            Some((user, password)) => self.log_in(caller, &user, &password).await?,
            None => self
                .doorway
                .for_certificate(caller)
                .ok_or_else(|| unauthenticated("log in as one of the log's users"))?,
        };
        self.by_request.begin(&proof, visitor.clone(), RECHECK_INTERVAL);
        Ok(visitor)
    }

    /// A session ends with its password, and outlasts an outage of the log.
    async fn resume(&self, token: &str) -> Option<Visitor> {
        let visitor = self.by_cookie.find(token)?;
        if self.by_request.find(token).is_none() {
            self.by_request.begin(token, visitor.clone(), SESSION_RECHECK_INTERVAL);
            let checked = timeout(SESSION_RECHECK_INTERVAL, visitor.log.client().log_in_again());
            if let Ok(Err(error)) = checked.await
                && error.code() == Some(ErrorCode::SASL_AUTHENTICATION_FAILED)
            {
                self.by_cookie.end(token);
                return None;
            }
        }
        Some(visitor)
    }

    async fn log_in(&self, caller: &Caller, user: &str, password: &str) -> Reply<Visitor> {
        let _turn =
            self.logins[self.hasher.hash_one(caller.ip) as usize % LOGIN_QUEUES].lock().await;
        let error = match log_in_as(&self.doorway.for_password(caller), user, password).await {
            Ok(log) => return Ok(Visitor { user: Some(user.into()), log }),
            Err(error) => error,
        };
        let code = error.downcast_ref().and_then(millstream_client::Error::code);
        if code != Some(ErrorCode::SASL_AUTHENTICATION_FAILED) {
            tracing::warn!("cannot check a login: {:?}", error.to_string());
            return Err(Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "the log cannot check the login now".into(),
            ));
        }
        tracing::warn!(user = format!("{user:.100}"), host = %caller.ip, "a login over HTTP failed");
        sleep(FAILED_LOGIN_DELAY).await;
        Err(unauthenticated("the user's name or password is wrong"))
    }
}

fn basic(authorization: &str) -> Option<(String, String)> {
    let (_, encoded) =
        authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    decoded.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

async fn pass(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    // A page's own script asks for the password, where the browser would open a dialog.
    let is_script =
        text(request.headers(), header::HeaderName::from_static("x-requested-with")).is_some();
    let answer = async {
        check_same_site(request.method(), request.headers())?;
        if gate.is_loopback && !gate.needs_login {
            check_local_name(request.headers())?;
        }
        request.extensions_mut().insert(gate.clone());
        let late =
            |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the request took over two minutes".into());
        timeout(REQUEST_TIMEOUT, next.run(request)).await.map_err(late)
    };
    let mut response = answer.await.into_response();
    let challenge = (response.status() == StatusCode::UNAUTHORIZED && !is_script)
        .then_some((header::WWW_AUTHENTICATE, r#"Basic realm="Millstream", charset="UTF-8""#));
    let always = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = always.into_iter().chain(challenge);
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[derive(Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

async fn begin_session(
    Extension(gate): Extension<Arc<Gate>>,
    Extension(caller): Extension<Caller>,
    Body(Credentials { user, password }): Body<Credentials>,
) -> Reply<impl IntoResponse> {
    if !gate.needs_login {
        return Err(Refusal(StatusCode::BAD_REQUEST, "no login is needed here".into()));
    }
    let (visitor, token) = (gate.log_in(&caller, &user, &password).await?, random_token());
    gate.by_cookie.begin(&token, visitor, SESSION_LIFETIME);
    Ok((gate.set_cookie(&token, SESSION_LIFETIME), Json(json!({ "user": user }))))
}

async fn end_session(
    Extension(gate): Extension<Arc<Gate>>,
    headers: HeaderMap,
) -> impl IntoResponse {
    gate.cookie(&headers).inspect(|token| gate.by_cookie.end(token));
    (gate.set_cookie("", Duration::ZERO), StatusCode::NO_CONTENT)
}
