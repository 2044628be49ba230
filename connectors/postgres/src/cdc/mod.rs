//! The source `postgres-cdc`.

mod catalog;
mod reader;
mod server;
mod snapshot;
mod stream;
mod survey;
mod values;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use millstream_connect::{
    Connector, Guarantee, Reporter, Settings, SourceBatch, SourceConnector, SourceContext,
    bad_setting,
};
use millstream_connect_cdc::debezium::{Translation, Values};
use millstream_connect_cdc::{Outcome, capture_settings};
use millstream_core::{Error, Source};

use self::server::Server;
use crate::connection::parse_url;

const MAX_NAME_BYTES: usize = 63;

capture_settings! {
    /// The source `postgres-cdc`: every row of some tables, and then every change, exactly once.
    pub struct PostgresCdc {
        /// As `postgres://USER:PASSWORD@HOST:PORT/DATABASE`. Add `?sslmode=require` for TLS, with
        /// the server's certificate checked. Percent-encode any `@`, `/` or `%` in the password.
        url: String,
        /// The PEM certificates to check it by, in place of the system's. It turns TLS on.
        tls_ca: Option<PathBuf>,
        /// The replication slot, which is created if it is missing. The default is `millstream_NAME`.
        slot: Option<String>,
        /// The publication, which is created and added to as needed. The default is `millstream_NAME`.
        publication: Option<String>,
        /// Whether to create the publication and add tables to it. If not, only the tables that it has are captured.
        #[serde(default = "yes")]
        publish: bool,
    }
}

impl PostgresCdc {
    fn default_name(&self) -> String {
        let name = self.name.to_ascii_lowercase().replace(['.', '-'], "_");
        format!("millstream_{name}")
    }

    fn slot(&self) -> String {
        self.slot.clone().unwrap_or_else(|| self.default_name())
    }

    fn publication(&self) -> String {
        self.publication.clone().unwrap_or_else(|| self.default_name())
    }

    async fn look(&self) -> Outcome<Server> {
        Server::connect(self.clone(), Arc::new(self.capture()?), Reporter::default(), false).await
    }
}

impl Connector for PostgresCdc {
    const TYPE: &str = "postgres-cdc";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn take_name(&mut self, name: &str) {
        self.name = name.into();
    }

    fn validate(&self) -> Outcome {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        let fits = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0');
        if parse_url(&self.url)?.get_hosts().len() != 1 {
            return Err(bad_setting("url", "it takes one host"));
        } else if !fits(&self.slot()) || !self.slot().chars().all(is_plain) {
            return Err(bad_setting(
                "slot",
                "set it to 1 to 63 lower-case letters, digits and `_`",
            ));
        } else if !fits(&self.publication()) {
            return Err(bad_setting("publication", "set it to a name of 1 to 63 bytes"));
        }
        self.capture().map(drop)
    }

    async fn check(&self) -> Outcome {
        let server = self.look().await?;
        millstream_connect_cdc::check(server, &self.capture()?).await
    }
}

impl SourceConnector for PostgresCdc {
    const WRITES_TABLES: bool = true;
    const FOREIGN_CLASSES: &[&str] = &["io.debezium.connector.postgresql.PostgresConnector"];

    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        let settings = Self::clone(&self);
        Ok(millstream_connect_cdc::source(self.capture(), context, move |capture, context| {
            let (reporter, is_temporary) = (context.reporter().clone(), context.logs().is_none());
            Server::connect(settings.clone(), capture, reporter, is_temporary)
        }))
    }

    async fn release(&self) -> Outcome<Vec<String>> {
        self.look().await?.release().await
    }

    fn translate(foreign: Values) -> Outcome<Values> {
        let mut config = Translation::new(foreign);
        let (plain, secure) = ("", "?sslmode=require");
        let modes = [
            ("prefer", plain),
            ("allow", plain),
            ("disable", plain),
            ("require", secure),
            ("verify-ca", secure),
            ("verify-full", secure),
        ];
        let query = config.choose("database.sslmode", &modes)?;
        config.url("postgres", 5432, None, query)?;
        config.carry("database.sslrootcert", "tls_ca", None);
        config.carry("slot.name", "slot", Some("debezium"));
        config.carry("publication.name", "publication", Some("dbz_publication"));
        let modes = [
            ("all_tables", "true"),
            ("filtered", "true"),
            ("no_tables", "false"),
            ("disabled", "false"),
        ];
        let publish = config.choose("publication.autocreate.mode", &modes)?;
        config.set("publish", publish);
        config.choose("snapshot.locking.mode", &[("none", ()), ("shared", ())])?;
        config.finish("schema")
    }
}

/// A string constant, whatever the server makes of backslashes.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
