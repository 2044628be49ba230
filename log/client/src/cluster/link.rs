//! One connection with its negotiated versions.

use std::future::{pending, poll_fn};
use std::io;
use std::ops::RangeInclusive;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_protocol::messages::{
    ApiVersion, ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use millstream_protocol::{ApiKey, ApiRequest, Call, ErrorCode, Request, Response};
use tokio::time::{Instant, sleep};
use tower::{Service, ServiceExt};

use super::{Address, Client};
use crate::error::check;
use crate::{Connection, Error, ErrorKind, Login, Result};

/// For connecting and the first exchange together.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// While a response is outstanding, a fresh connection checks this often that the broker lives.
/// That tells a slow broker from a stopped process or a cut cable, which close nothing.
const PROBE_INTERVAL: Duration = Duration::from_secs(4);
/// From when on a broker's silence makes the client ask whether the cluster still lists it.
const OVERDUE_AFTER: Duration = Duration::from_millis(500);
/// How much of a wait that the request itself asks for is added to that.
const MAX_EXCUSED_WAIT: Duration = Duration::from_secs(2);

/// The versions in which the client's way of filling in a request is right.
fn usable_versions(api_key: ApiKey) -> RangeInclusive<i16> {
    let all = api_key.versions();
    match api_key {
        // Later versions of these enrol partitions implicitly and bump the epoch at each commit.
        ApiKey::Produce => 3..=11,
        ApiKey::AddOffsetsToTxn | ApiKey::EndTxn => 0..=3,
        ApiKey::TxnOffsetCommit => 3..=3,
        ApiKey::InitProducerId => 3..=4,
        // Later versions of these take lists instead.
        ApiKey::FindCoordinator => 1..=3,
        ApiKey::OffsetFetch => 7..=7,
        ApiKey::DeleteTopics => 1..=5,
        // Earlier versions of these would silently drop a field that matters.
        ApiKey::ElectLeaders => 1..=*all.end(),
        ApiKey::ListOffsets => 2..=*all.end(),
        ApiKey::SyncGroup | ApiKey::Heartbeat | ApiKey::LeaveGroup => 3..=*all.end(),
        ApiKey::Metadata | ApiKey::CreateTopics => 4..=*all.end(),
        ApiKey::JoinGroup => 5..=*all.end(),
        ApiKey::OffsetCommit => 7..=*all.end(),
        _ => all,
    }
}

pub(crate) struct Link {
    connection: Connection,
    offered: Vec<ApiVersion>,
    peer: Peer,
}

/// The far end of a link.
#[derive(Clone)]
struct Peer {
    client: Client,
    address: Option<Address>,
}

/// A link at rest. It does not refer to its client, which can therefore keep it.
pub(super) struct IdleLink(Connection, Vec<ApiVersion>);

impl Link {
    pub(crate) fn open(
        client: &Client,
        address: Option<Address>,
    ) -> BoxFuture<'static, Result<Self>> {
        let peer = Peer { client: client.clone(), address };
        async move {
            let (connection, offered) = tokio::select! {
                biased;
                greeted = peer.handshake() => greeted?,
                error = peer.fenced_after(OVERDUE_AFTER) => return Err(error),
                () = sleep(CONNECT_TIMEOUT) => {
                    return Err(peer.failed(&io::Error::other("no answer")));
                }
            };
            Ok(Self { connection, offered, peer })
        }
        .boxed()
    }

    pub(super) fn park(self) -> IdleLink {
        IdleLink(self.connection, self.offered)
    }

    pub(super) fn resume(idle: IdleLink, client: &Client, address: Option<Address>) -> Self {
        Self { connection: idle.0, offered: idle.1, peer: Peer { client: client.clone(), address } }
    }

    /// Whether the connection is known to have closed, as brokers do with idle ones.
    pub(crate) fn is_closed(&mut self) -> bool {
        matches!(self.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
    }

    /// The newest version that both sides know.
    pub(crate) fn version(&self, api_key: ApiKey) -> Result<i16> {
        let usable = usable_versions(api_key);
        let offered = self.offered.iter().find(|offered| offered.api_key == api_key.code());
        let newest = offered.and_then(|offered| {
            let newest = offered.max_version.min(*usable.end());
            (newest >= offered.min_version.max(*usable.start())).then_some(newest)
        });
        newest.ok_or_else(|| {
            let cluster = self.peer.client.transport().describe();
            let message = format!("{cluster} does not serve {api_key:?} in versions {usable:?}");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.connection.poll_ready(cx).map_err(|error| self.peer.failed(&error))
    }

    /// Sends `request` at once, behind those sent before. [`Self::poll_ready`] must have succeeded.
    ///
    /// `wait` is how long the request asks the broker to hold it.
    pub(crate) fn start<R: ApiRequest>(
        &mut self,
        request: R,
        version: i16,
        wait: Duration,
    ) -> impl Future<Output = Result<R::Response>> + Send + use<R> {
        let response = self.connection.call(self.peer.call(request.into(), version));
        self.peer.clone().receive(response, wait).map(|response| expect::<R>(response?))
    }

    /// One exchange. After an error, or if the future is dropped, the link is of no further use.
    pub(crate) async fn call<R: ApiRequest>(
        &mut self,
        request: R,
        wait: Duration,
    ) -> Result<R::Response> {
        let version = self.version(R::KEY)?;
        poll_fn(|cx| self.poll_ready(cx)).await?;
        self.start(request, version, wait).await
    }
}

fn expect<R: ApiRequest>(response: Option<Response>) -> Result<R::Response> {
    let response = response.and_then(|response| response.try_into().ok());
    response.ok_or_else(|| Error::unanswered(format_args!("the answer to {:?}", R::KEY)))
}

impl Peer {
    fn call(&self, request: Request, version: i16) -> Call {
        Call { version, client_id: self.client.options().client_id.clone(), request }
    }

    async fn handshake(&self) -> Result<(Connection, Vec<ApiVersion>)> {
        let connecting = self.client.transport().connect(self.address.as_deref());
        let mut connection = connecting.await.map_err(|error| self.failed(&error))?;
        let request = ApiVersionsRequest {
            client_software_name: "millstream".into(),
            client_software_version: env!("CARGO_PKG_VERSION").into(),
        };
        let mut version = 3;
        loop {
            let response = self.exchange(&mut connection, request.clone(), version).await?;
            if response.error_code != ErrorCode::UNSUPPORTED_VERSION || version == 0 {
                check(response.error_code, None, self.client.transport().describe())?;
                if let Some(login) = &self.client.options().security.login {
                    Box::pin(self.log_in(&mut connection, login)).await?;
                }
                *self.client.0.last_contact.lock() = Instant::now();
                return Ok((connection, response.api_keys));
            }
            version = 0;
        }
    }

    async fn exchange<R: ApiRequest>(
        &self,
        connection: &mut Connection,
        request: R,
        version: i16,
    ) -> Result<R::Response> {
        let call = self.call(request.into(), version);
        let response = async { connection.ready().await?.call(call).await }.await;
        expect::<R>(response.map_err(|error| self.failed(&error))?)
    }

    async fn log_in(&self, connection: &mut Connection, login: &Login) -> Result<()> {
        let ((mechanism, user), cluster) = (login.names(), self.client.transport().describe());
        let subject = format!(
            "cannot log in to {cluster}{}",
            user.map_or(String::new(), |it| format!(" as {it}"))
        );
        let mut conversation = Some(login.begin().await?);
        let offer = self
            .exchange(connection, SaslHandshakeRequest { mechanism: mechanism.clone() }, 1)
            .await?;
        let problem = match offer.error_code {
            ErrorCode::ILLEGAL_SASL_STATE => "it takes no logins at this address".into(),
            _ => format!("it takes {}, and not {mechanism}", offer.mechanisms.join(", ")),
        };
        check(offer.error_code, Some(&problem), &subject)?;
        while let Some(turn) = conversation {
            let request = SaslAuthenticateRequest { auth_bytes: turn.message.clone() };
            let answer = self.exchange(connection, request, 1).await?;
            check(answer.error_code, answer.error_message.as_deref(), &subject)?;
            conversation =
                turn.hear(&answer.auth_bytes).map_err(|error| error.context(&subject))?;
        }
        Ok(())
    }

    async fn receive(
        self,
        response: BoxFuture<'static, io::Result<Option<Response>>>,
        wait: Duration,
    ) -> Result<Option<Response>> {
        let limit = self.client.options().request_timeout.saturating_add(wait);
        tokio::select! {
            biased;
            response = response => {
                let response = response.map_err(|error| self.failed(&error))?;
                *self.client.0.last_contact.lock() = Instant::now();
                Ok(response)
            }
            error = self.watch(wait) => Err(error),
            () = sleep(limit) => {
                let cluster = self.client.transport().describe();
                let message = format!("{cluster} did not answer a request within {limit:?}");
                Err(Error::transient(ErrorKind::TimedOut, message))
            }
        }
    }

    /// Returns once there is no point in waiting for a response.
    async fn watch(&self, wait: Duration) -> Error {
        sleep(OVERDUE_AFTER).await;
        // Boxed, because few requests get this far.
        Box::pin(async {
            tokio::select! {
                biased;
                error = self.fenced_after(wait.min(MAX_EXCUSED_WAIT)) => error,
                error = self.probe_until_dead() => error,
            }
        })
        .await
    }

    /// Returns once the cluster no longer lists the broker, which it is first asked after `delay`.
    async fn fenced_after(&self, delay: Duration) -> Error {
        let Some(address) = &self.address else { return pending().await };
        sleep(delay).await;
        self.client.departure(address).await;
        self.failed(&io::Error::other("no answer, and the cluster has lost touch with it too"))
    }

    async fn probe_until_dead(&self) -> Error {
        sleep(PROBE_INTERVAL - OVERDUE_AFTER).await;
        loop {
            if let Err(error) = Link::open(&self.client, self.address.clone()).await {
                return error;
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    fn failed(&self, error: &io::Error) -> Error {
        let cluster = self.client.transport().describe();
        let message = match &self.address {
            Some(address) if self.client.transport().alternatives().contains(address) => {
                format!("cannot reach {address}: {error}")
            }
            // A directory's broker has no address worth naming, and advertises port 0.
            Some(address) if **address != cluster && !address.ends_with(":0") => {
                format!("cannot reach the broker that {cluster} advertises at {address}: {error}")
            }
            _ => format!("cannot reach {cluster}: {error}"),
        };
        let has_heard_nothing =
            self.client.broker_count() == 0 && self.client.options().security.login.is_none();
        match error.kind() {
            // This is all that a listener says to a client that has not logged in.
            io::ErrorKind::ConnectionAborted if has_heard_nothing && cluster.contains(':') => {
                Error::transient(
                    ErrorKind::Unavailable,
                    message + "; if it needs a login, give a user",
                )
            }
            io::ErrorKind::InvalidInput => Error::invalid(error),
            io::ErrorKind::PermissionDenied => Error::new(ErrorKind::Unauthorized, message),
            _ => Error::transient(ErrorKind::Unavailable, message),
        }
    }
}
