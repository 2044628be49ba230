//! A connection at the level of messages, which replication needs and the driver does not offer.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use millstream_connect::bad_setting;
use millstream_connect::kit::outage;
use millstream_connect_cdc::{Gap, Outcome};
use millstream_core::{Error, ErrorKind};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_rustls::TlsConnector;

use crate::connection::{
    APPLICATION, CONNECT_TIMEOUT, KEEPALIVE, is_passing, parse_url, tls_config,
};

const READ_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 5;

/// Values are printed alike in copies and in the stream, whatever the server's own settings are.
const SESSION: [(&str, &str); 12] = [
    ("application_name", APPLICATION),
    ("bytea_output", "hex"),
    ("client_encoding", "UTF8"),
    ("datestyle", "ISO"),
    ("extra_float_digits", "3"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("intervalstyle", "iso_8601"),
    ("lc_monetary", "C"),
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("timezone", "UTC"),
];

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(super) struct Wire {
    pub(super) incoming: Incoming,
    pub(super) outgoing: Outgoing,
}

pub(super) struct Incoming {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub(super) struct Outgoing(WriteHalf<Box<dyn Socket>>);

fn lost(cause: io::Error) -> Error {
    let is_refusal =
        matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput);
    Error::new(if is_refusal { ErrorKind::Invalid } else { ErrorKind::Unavailable }, cause)
}

pub(super) fn garbled<T>(_: T) -> Error {
    Error::new(ErrorKind::Codec, "the server sent a message that is not PostgreSQL's")
}

/// Takes the text up to a zero byte.
pub(super) fn take_text<'a>(bytes: &mut &'a [u8]) -> Outcome<&'a str> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).map_err(garbled)?;
    bytes.advance(text.count_bytes() + 1);
    text.to_str().map_err(garbled)
}

/// Takes text that follows its length, which is negative for null.
#[inline]
pub(super) fn take_value<'a>(bytes: &mut &'a [u8]) -> Outcome<Option<&'a str>> {
    let Ok(length) = usize::try_from(bytes.try_get_i32().map_err(garbled)?) else {
        return Ok(None);
    };
    str::from_utf8(bytes.split_off(..length).ok_or_else(|| garbled(()))?).map(Some).map_err(garbled)
}

fn refusal(mut body: &[u8]) -> Outcome<Error> {
    let (mut code, mut parts) = ("", Vec::new());
    while let Ok(field @ 1..) = body.try_get_u8() {
        match (field, take_text(&mut body)?) {
            (b'C', text) => code = text,
            (b'M' | b'D', text) => parts.push(text),
            _ => {}
        }
    }
    let message = format!("{:.600}", parts.join(": "));
    Ok(match code {
        // The slot or the publication did not exist, or the WAL is gone.
        "42704" | "58P01" => Gap::error(message),
        _ if is_passing(code) => outage(message),
        _ => Error::new(ErrorKind::Invalid, message),
    })
}

impl Incoming {
    /// The tag and the body of the next message, if it has arrived. An error comes as one.
    #[inline]
    pub(super) fn arrived(&mut self) -> Outcome<Option<(u8, Bytes)>> {
        let Some(&[tag, ref length @ ..]) = self.buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let bytes = HEADER_BYTES.max(1 + u32::from_be_bytes(*length) as usize);
        if self.buffer.len() < bytes {
            return Ok(None);
        }
        let mut body = self.buffer.split_to(bytes).freeze();
        body.advance(HEADER_BYTES);
        if tag == b'E' { Err(refusal(&body)?) } else { Ok(Some((tag, body))) }
    }

    /// Waits for more bytes. Cancelling it loses none.
    pub(super) async fn fill(&mut self) -> Outcome {
        self.buffer.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.buffer).await.map_err(lost)? {
            0 => Err(outage("the server has closed the connection")),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) async fn next(&mut self) -> Outcome<(u8, Bytes)> {
        loop {
            match self.arrived()? {
                Some(message) => return Ok(message),
                None => self.fill().await?,
            }
        }
    }
}

impl Outgoing {
    pub(super) async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Outcome {
        let mut bytes = BytesMut::new();
        write(&mut bytes).map_err(lost)?;
        self.0.write_all(&bytes).await.and(self.0.flush().await).map_err(lost)
    }
}

impl Wire {
    pub(super) async fn open(url: &str, tls_ca: Option<&Path>, replicates: bool) -> Outcome<Self> {
        let config = parse_url(url)?;
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, async {
            let (socket, outgoing) = tokio::io::split(dial(&config, tls_ca).await?);
            let incoming = Incoming { socket, buffer: BytesMut::new() };
            let mut wire = Self { incoming, outgoing: Outgoing(outgoing) };
            wire.log_in(&config, replicates).await.map(|()| wire)
        });
        opened
            .await
            .map_err(|_| outage(format!("the server has not answered in {CONNECT_TIMEOUT:?}")))?
    }

    async fn log_in(&mut self, config: &Config, replicates: bool) -> Outcome {
        let user = config.get_user().ok_or_else(|| bad_setting("url", "it needs a user"))?;
        let own = [
            ("user", Some(user)),
            ("database", config.get_dbname()),
            ("options", config.get_options()),
            ("replication", replicates.then_some("database")),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.outgoing.send(|it| frontend::startup_message(own.chain(SESSION), it)).await?;
        let password = config.get_password().unwrap_or_default();
        let mut scram = None::<ScramSha256>;
        loop {
            let (tag, mut body) = self.incoming.next().await?;
            let request = match tag {
                b'Z' if scram.is_none() => return Ok(()),
                b'R' => body.try_get_u32().map_err(garbled)?,
                b'Z' => return Err(garbled(())),
                _ => continue,
            };
            let outgoing = &mut self.outgoing;
            match (request, &mut scram) {
                (0, None) => {}
                (3, None) => outgoing.send(|it| frontend::password_message(password, it)).await?,
                (5, None) => {
                    let salt = *body.first_chunk().ok_or_else(|| garbled(()))?;
                    let hash = md5_hash(user.as_bytes(), password, salt);
                    outgoing.send(|it| frontend::password_message(hash.as_bytes(), it)).await?;
                }
                (10, None) => {
                    let first =
                        scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    let first = first.message();
                    outgoing
                        .send(|it| frontend::sasl_initial_response(SCRAM_SHA_256, first, it))
                        .await?;
                }
                (11, Some(scram)) => {
                    scram.update(&body).map_err(lost)?;
                    let proof = scram.message();
                    outgoing.send(|it| frontend::sasl_response(proof, it)).await?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(&body).map_err(lost)?;
                    scram = None;
                }
                _ => {
                    return Err(bad_setting(
                        "url",
                        "the server wants a login other than by password",
                    ));
                }
            }
        }
    }

    pub(super) async fn ask(&mut self, sql: &str) -> Outcome {
        self.outgoing.send(|it| frontend::query(sql, it)).await
    }

    /// The values of the next row of an answer, without their count, or `None` at its end.
    #[inline]
    pub(super) async fn next_row(&mut self) -> Outcome<Option<Bytes>> {
        loop {
            match self.incoming.next().await? {
                (b'D', mut row) => return row.try_get_u16().map(|_| Some(row)).map_err(garbled),
                (b'Z', _) => return Ok(None),
                _ => {}
            }
        }
    }

    /// Runs statements, and gives the last row, whose first `N` values it has as text.
    pub(super) async fn run<const N: usize>(&mut self, sql: &str) -> Outcome<[String; N]> {
        self.ask(sql).await?;
        let mut values = [const { String::new() }; N];
        while let Some(row) = self.next_row().await? {
            let mut row = &row[..];
            for value in &mut values {
                *value = take_value(&mut row)?.unwrap_or_default().into();
            }
        }
        Ok(values)
    }
}

async fn dial(config: &Config, tls_ca: Option<&Path>) -> Outcome<Box<dyn Socket>> {
    let port = config.get_ports().first().copied().unwrap_or(5432);
    let host = match &config.get_hosts()[0] {
        Host::Tcp(host) => host,
        Host::Unix(directory) => {
            let socket = UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await;
            return Ok(Box::new(socket.map_err(lost)?));
        }
    };
    let address = config.get_hostaddrs().first().map_or_else(|| host.clone(), ToString::to_string);
    let mut socket = TcpStream::connect((address, port)).await.map_err(lost)?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    socket
        .set_nodelay(true)
        .and(SockRef::from(&socket).set_tcp_keepalive(&keepalive))
        .map_err(lost)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(Some(4 * KEEPALIVE)).map_err(lost)?;
    if config.get_ssl_mode() != SslMode::Require && tls_ca.is_none() {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(lost)?;
    if socket.read_u8().await.map_err(lost)? != b'S' {
        return Err(bad_setting("url", "the server does not offer TLS"));
    }
    let name = host.clone().try_into().map_err(|cause| bad_setting("url", cause))?;
    let secured = TlsConnector::from(Arc::new(tls_config(tls_ca)?)).connect(name, socket).await;
    Ok(Box::new(secured.map_err(lost)?))
}
