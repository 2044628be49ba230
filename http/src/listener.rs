//! Where and how to listen, and the loop that accepts.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use millstream_core::{Error, ErrorKind};
use millstream_security::{Certificate, ClientCertificates, Pem, Tls, TlsFiles};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

const MAX_CONNECTIONS: usize = 1024;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// For a TLS handshake, and for the headers of each request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Where to serve HTTP, and for whom. An address such as `"127.0.0.1:9100"`, or a listener, turns
/// into one.
///
/// On loopback anyone is served. Beyond it, callers log in with the name and password of one of
/// the log's users, and that user's ACLs apply.
#[derive(Debug)]
#[must_use]
pub struct Http {
    place: Place,
    tls: TlsFiles,
    loaded: Option<(Arc<Tls>, ClientCertificates)>,
    needs_login: Option<bool>,
}

#[derive(Debug)]
enum Place {
    Address(String),
    Bound(TcpListener),
}

impl Http {
    /// At `HOST:PORT`.
    pub fn at(address: impl Into<String>) -> Self {
        Self {
            place: Place::Address(address.into()),
            tls: TlsFiles::default(),
            loaded: None,
            needs_login: None,
        }
    }

    /// Serves HTTPS with the certificate in this PEM file, which may hold its key too. It is read
    /// again when it changes.
    pub fn certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.certificate = Some(Pem::File(path.into()));
        self
    }

    /// The file of that certificate's key, if it has one of its own.
    pub fn key(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.key = Some(Pem::File(path.into()));
        self
    }

    /// Takes only callers who have a certificate from a CA in this file.
    pub fn client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.ca = Some(Pem::File(path.into()));
        self
    }

    /// Asks for a login on loopback too.
    pub fn require_login(self) -> Self {
        Self { needs_login: Some(true), ..self }
    }

    /// Serves anyone who can reach the address, with the rights of this process.
    pub fn allow_anonymous(self) -> Self {
        Self { needs_login: Some(false), ..self }
    }

    #[doc(hidden)]
    pub async fn bind(self) -> Result<Listener, Error> {
        let clients = if self.tls.ca.is_some() {
            ClientCertificates::Required
        } else {
            ClientCertificates::Ignored
        };
        let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
        let tls = match &self.tls.certificate {
            Some(_) => Some((Tls::load(self.tls).map_err(|it| invalid(it.to_string()))?, clients)),
            None if self.tls == TlsFiles::default() => self.loaded,
            None => return Err(invalid("HTTPS needs a certificate of its own".into())),
        };
        let socket = match self.place {
            Place::Bound(socket) => socket,
            Place::Address(address) => TcpListener::bind(&address).await.map_err(|cause| {
                Error::new(ErrorKind::Io, format!("cannot listen on {address}: {cause}"))
            })?,
        };
        let address = socket.local_addr()?;
        let needs_login = self.needs_login.unwrap_or(!address.ip().is_loopback());
        Ok(Listener { socket, address, tls, needs_login })
    }
}

#[doc(hidden)]
impl From<Listener> for Http {
    fn from(Listener { socket, tls, needs_login, .. }: Listener) -> Self {
        Self { loaded: tls, needs_login: Some(needs_login), ..socket.into() }
    }
}

impl From<&str> for Http {
    fn from(address: &str) -> Self {
        Self::at(address)
    }
}

impl From<String> for Http {
    fn from(address: String) -> Self {
        Self::at(address)
    }
}

impl From<SocketAddr> for Http {
    fn from(address: SocketAddr) -> Self {
        Self::at(address.to_string())
    }
}

impl From<TcpListener> for Http {
    fn from(socket: TcpListener) -> Self {
        Self { place: Place::Bound(socket), ..Self::at("") }
    }
}

/// The other end of a request's connection. It is among the request's extensions.
#[derive(Clone, Debug)]
pub struct Caller {
    /// Its address.
    pub ip: IpAddr,
    /// What it has shown, which the CA has signed.
    pub certificate: Option<Certificate>,
}

/// A port that is open.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    /// Where.
    pub address: SocketAddr,
    /// With what, if it speaks TLS.
    pub tls: Option<(Arc<Tls>, ClientCertificates)>,
    /// Whether callers must say who they are.
    pub needs_login: bool,
}

impl Listener {
    /// For people.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until the result is dropped, which closes every connection.
    pub fn spawn(self, routes: Router) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            self.serve(routes, &mut JoinSet::new()).await
        }))
    }

    /// Accepts until the future is dropped. The `connections` go on.
    pub async fn serve(&self, routes: Router, connections: &mut JoinSet<()>) {
        loop {
            let accepted = self.socket.accept().await;
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok(_) if connections.len() >= MAX_CONNECTIONS => {
                    tracing::debug!(
                        "refusing an HTTP connection past the limit of {MAX_CONNECTIONS}"
                    );
                }
                Ok((stream, peer)) => {
                    let served = serve(stream, peer.ip(), self.tls.clone(), routes.clone());
                    connections.spawn(async move {
                        served.await.unwrap_or_else(
                            |error| tracing::debug!(%peer, "an HTTP connection ended: {error}"),
                        );
                    });
                }
                Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    }
}

async fn serve(
    stream: TcpStream,
    ip: IpAddr,
    tls: Option<(Arc<Tls>, ClientCertificates)>,
    routes: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some((tls, clients)) = tls else {
        return speak(stream, Caller { ip, certificate: None }, routes).await;
    };
    let (stream, certificate) = timeout(HEADER_TIMEOUT, tls.accept(clients, stream)).await??;
    speak(stream, Caller { ip, certificate }, routes).await
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: Caller,
    routes: Router,
) -> io::Result<()> {
    let service = hyper::service::service_fn(move |mut request| {
        request.extensions_mut().insert(caller.clone());
        routes.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
