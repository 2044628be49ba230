//! Connecting, quoting, and what the server's errors mean.

use std::path::Path;
use std::time::Duration;

use millstream_connect::kit::{outage, prepare_tls};
use millstream_connect::{Premature, bad_setting};
use millstream_core::{Error, ErrorKind, Rejected};
use mysql_async::{Conn, DriverError, IoError, Opts, OptsBuilder, SslOpts};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const UNKNOWN_DATABASE: u16 = 1049;

pub(crate) fn parse_url(url: &str) -> Result<Opts, Error> {
    let advice = "it takes mysql://USER:PASSWORD@HOST:PORT/DATABASE";
    let options = Opts::from_url(&url.replacen("mariadb://", "mysql://", 1));
    let options = options.map_err(|cause| bad_setting("url", format_args!("{cause}; {advice}")))?;
    Some(options).filter(|it| it.db_name().is_some()).ok_or_else(|| bad_setting("url", advice))
}

pub(crate) async fn connect(url: &str, tls_ca: Option<&Path>) -> Result<Conn, Error> {
    prepare_tls();
    let given = parse_url(url)?;
    let database = quoted(given.db_name().unwrap_or_default());
    let failure = |error| match error {
        mysql_async::Error::Server(refusal) if refusal.code == UNKNOWN_DATABASE => bad_setting(
            "url",
            format_args!("its database is missing; run: CREATE DATABASE {database}"),
        ),
        other => failure(other),
    };
    let mut options = OptsBuilder::from_opts(given).prefer_socket(false).client_found_rows(true);
    if let Some(path) = tls_ca {
        options =
            options.ssl_opts(SslOpts::default().with_root_certs(vec![path.to_owned().into()]));
    }
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options)).await;
    connected.map_err(|_| outage("the server has not answered in 10 s"))?.map_err(failure)
}

pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Tells outages from records that will never fit, and both from settings that are wrong.
pub(crate) fn failure(error: mysql_async::Error) -> Error {
    use mysql_async::Error::{Driver, Io, Server};
    let rejected = |message| Error::new(ErrorKind::Failed, Rejected::new(message));
    let refusal = match error {
        Server(refusal) => refusal,
        Io(IoError::Io(cause)) if cause.kind() != std::io::ErrorKind::InvalidData => {
            return outage(cause);
        }
        Driver(DriverError::ConnectionClosed) => return outage("the connection was closed"),
        other => return Error::new(ErrorKind::Invalid, other.to_string()),
    };
    let message = format!("{:.600}", refusal.message);
    match (refusal.code, refusal.state.get(..2).unwrap_or_default()) {
        (1216 | 1217 | 1451 | 1452, _) => Premature::new(message).into(),
        (1242, _) => rejected("it conflicts with another row in a unique index".into()),
        // Wrong values, missing defaults, checks, and names or rows that a table cannot have.
        (1103 | 1117 | 1118 | 1166 | 1265 | 1300 | 1364 | 1366 | 3819, _)
        | (_, "22" | "23" | "45") => rejected(message),
        // A full disk, limits, locks, a replica, a killed query, and a table changed meanwhile.
        (3 | 1021 | 1030 | 1040 | 1114 | 1203 | 1205 | 1226 | 1290 | 1792 | 1836 | 4031, _)
        | (1050 | 1054 | 1060 | 1146 | 1412, _)
        | (_, "08" | "40" | "70") => outage(message),
        _ => Error::new(ErrorKind::Invalid, message),
    }
}
