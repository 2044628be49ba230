//! Connecting, quoting, and what the server's errors mean.

use std::path::Path;
use std::time::Duration;

use millstream_connect::kit::prepare_tls;
use millstream_connect::{Premature, bad_setting};
use millstream_core::{Error, ErrorKind, Rejected};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub(crate) const APPLICATION: &str = "millstream";
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(15);

pub(crate) struct Connection {
    pub(crate) client: Client,
    _socket: AbortOnDropHandle<()>,
}

pub(crate) fn parse_url(url: &str) -> Result<Config, Error> {
    // Its `require` checks the certificate too.
    let url = url.replace("sslmode=verify-full", "sslmode=require");
    let advice = "it takes postgres://USER:PASSWORD@HOST:PORT/DATABASE";
    if !url.contains("://") {
        return Err(bad_setting("url", advice));
    }
    let unfit = |cause| {
        bad_setting("url", format_args!("{:#}; {advice}", Error::new(ErrorKind::Invalid, cause)))
    };
    let mut config: Config = url.parse().map_err(unfit)?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(bad_setting("url", advice));
    }
    config
        .application_name(APPLICATION)
        .connect_timeout(CONNECT_TIMEOUT)
        .keepalives_idle(KEEPALIVE);
    config.tcp_user_timeout(4 * KEEPALIVE);
    Ok(config)
}

pub(crate) async fn connect(url: &str, tls_ca: Option<&Path>) -> Result<Connection, Error> {
    let mut config = parse_url(url)?;
    let database = quoted(config.get_dbname().or(config.get_user()).unwrap_or_default());
    let failure = |error: tokio_postgres::Error| match error.code() {
        Some(&SqlState::INVALID_CATALOG_NAME) => bad_setting(
            "url",
            format_args!("its database is missing; run: CREATE DATABASE {database}"),
        ),
        _ => failure(error),
    };
    let (client, socket) = if config.get_ssl_mode() == SslMode::Require || tls_ca.is_some() {
        let tls = MakeRustlsConnect::new(tls_config(tls_ca)?);
        let (client, socket) =
            config.ssl_mode(SslMode::Require).connect(tls).await.map_err(failure)?;
        (client, tokio::spawn(async { _ = socket.await }))
    } else {
        let (client, socket) = config.connect(NoTls).await.map_err(failure)?;
        (client, tokio::spawn(async { _ = socket.await }))
    };
    Ok(Connection { client, _socket: AbortOnDropHandle::new(socket) })
}

pub(crate) fn tls_config(tls_ca: Option<&Path>) -> Result<ClientConfig, Error> {
    let certificates = match tls_ca {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|it| bad_setting("tls_ca", it))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let builder = ClientConfig::builder_with_provider(prepare_tls());
    let builder = builder.with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Tells outages from records that will never fit, and both from settings that are wrong.
pub(crate) fn failure(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let is_lost = error.is_closed()
            || std::error::Error::source(&error).is_some_and(|it| {
                it.downcast_ref::<std::io::Error>()
                    .is_some_and(|it| it.kind() != std::io::ErrorKind::InvalidData)
            });
        return Error::new(
            if is_lost { ErrorKind::Unavailable } else { ErrorKind::Invalid },
            error,
        );
    };
    let message = [Some(refusal.message()), refusal.detail()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(": ");
    let (message, code) = (format!("{message:.600}"), refusal.code().code());
    match (code, &code[..2]) {
        ("23503", _) => Premature::new(message).into(),
        ("54000" | "54011" | "P0001", _) | (_, "21" | "22" | "23" | "44") => {
            Error::new(ErrorKind::Failed, Rejected::new(message))
        }
        _ if is_passing(code) => Error::new(ErrorKind::Unavailable, message),
        _ => Error::new(ErrorKind::Invalid, message),
    }
}

/// Whether trying again may help. Among these are a standby, and a table that was changed meanwhile.
pub(crate) fn is_passing(code: &str) -> bool {
    matches!(code, "25006" | "25P03" | "42P01" | "42703" | "42701" | "42P07")
        || matches!(code.get(..2), Some("08" | "40" | "53" | "55" | "57" | "58"))
}
