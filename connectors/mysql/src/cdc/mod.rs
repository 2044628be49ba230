//! The source `mysql-cdc`.

mod binlog_table;
mod catalog;
mod charset;
mod gtid;
mod json;
mod reader;
mod selection;
mod server;
mod statement;
mod stream;
mod survey;
mod transaction;
mod values;

use std::path::PathBuf;
use std::sync::Arc;

use millstream_connect::{
    Connector, Guarantee, Reporter, Settings, SourceBatch, SourceConnector, SourceContext,
    bad_setting,
};
use millstream_connect_cdc::debezium::{Translation, Values};
use millstream_connect_cdc::{Capture, Filter, Outcome, capture_settings};
use millstream_core::{Error, ErrorKind, Source};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use self::server::Server;
use crate::connection::{connect, failure, parse_url};

/// The log may be slow for as long as it likes, and waiting for a lock would hold up the
/// application's statements behind it.
const SESSION: &str = "SET NAMES utf8mb4; SET time_zone = '+00:00', sql_mode = '', \
    net_write_timeout = 86400, wait_timeout = 2000000, lock_wait_timeout = 1, autocommit = 1; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";

capture_settings! {
    /// The source `mysql-cdc`, also for MariaDB: every row of some tables, and then every change,
    /// exactly once.
    pub struct MysqlCdc {
        /// As `mysql://USER:PASSWORD@HOST:PORT/DATABASE`. Without `schemas`, tables that are not
        /// named with a database are in that one. Add `?require_ssl=true` for TLS. Percent-encode any `@`, `/`,
        /// `#`, `?` or `%` in the password.
        url: String,
        /// The PEM certificates to check the server's by. It turns TLS on.
        tls_ca: Option<PathBuf>,
        /// Its id as a replica, which no other may have. The default is a random one.
        server_id: Option<u32>,
    }
}

impl MysqlCdc {
    fn scope(&self) -> Outcome<Capture> {
        let mut capture = self.capture()?;
        if self.schemas.is_empty() {
            let database = parse_url(&self.url)?.db_name().unwrap_or_default().to_owned();
            let is_placed = |it: &str| it.contains('.') || it.starts_with('/');
            let place =
                |it: &String| if is_placed(it) { it.clone() } else { format!("{database}.{it}") };
            capture.tables =
                Filter::new("tables", &Vec::from_iter(self.tables.iter().map(place)), 2)?;
            if self.tables.is_empty() {
                capture.schemas = Filter::new("url", &[database], 1)?;
            }
        }
        Ok(capture)
    }

    async fn connect(&self) -> Outcome<Conn> {
        let mut connection = connect(&self.url, self.tls_ca.as_deref()).await?;
        connection.query_drop(SESSION).await.map_err(failure).map(|()| connection)
    }
}

impl Connector for MysqlCdc {
    const TYPE: &str = "mysql-cdc";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn take_name(&mut self, name: &str) {
        self.name = name.into();
    }

    fn validate(&self) -> Outcome {
        if self.server_id == Some(0) {
            return Err(bad_setting("server_id", "it takes 1 or more"));
        }
        parse_url(&self.url).and(self.scope()).map(drop)
    }

    async fn check(&self) -> Outcome {
        let capture = Arc::new(self.scope()?);
        let server = Server::connect(self.clone(), capture.clone(), Reporter::default()).await?;
        millstream_connect_cdc::check(server, &capture).await
    }
}

impl SourceConnector for MysqlCdc {
    const WRITES_TABLES: bool = true;
    const FOREIGN_CLASSES: &[&str] = &[
        "io.debezium.connector.mysql.MySqlConnector",
        "io.debezium.connector.mariadb.MariaDbConnector",
    ];

    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        let settings = Self::clone(&self);
        Ok(millstream_connect_cdc::source(self.scope(), context, move |capture, context| {
            Server::connect(settings.clone(), capture, context.reporter().clone())
        }))
    }

    fn translate(foreign: Values) -> Outcome<Values> {
        let mut config = Translation::new(foreign);
        let (plain, secure) = ("", "?require_ssl=true");
        let modes = [
            ("preferred", plain),
            ("disabled", plain),
            ("required", "?require_ssl=true&verify_ca=false&verify_identity=false"),
            ("verify_ca", "?require_ssl=true&verify_identity=false"),
            ("verify_identity", secure),
        ];
        let query = config.choose("database.ssl.mode", &modes)?;
        config.url("mysql", 3306, Some("information_schema"), query)?;
        config.carry("database.server.id", "server_id", None);
        config.choose("time.precision.mode", &[("adaptive_time_microseconds", ())])?;
        let locking = ["minimal", "minimal_percona", "extended"].map(|mode| (mode, ()));
        config.choose("snapshot.locking.mode", &locking)?;
        config.finish("database")
    }
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Codec, format!("cannot read the binlog: {cause}"))
}
