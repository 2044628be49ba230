//! The sink, and MySQL's words for what it does.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use millstream_connect::kit::types::{ColumnType, Scalar};
use millstream_connect::{Connector, Guarantee, Settings, SinkConnector, SinkContext, SinkTask};
use millstream_connect_sql::{
    Class, Column, DECLARED, Database, INFERRED, Inferred, NewColumn, NewType, OFFSETS_TABLE, Rows,
    SqlTask, Table, Write, sink_settings,
};
use millstream_core::{Error, ErrorKind};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::connection::{connect, failure, parse_url, quoted};
use crate::rows;

/// Without strictness the server changes values to fit, and without the isolation level tasks lock
/// the gaps between each other's rows.
const SESSION: &str = "SET NAMES utf8mb4; SET time_zone = '+00:00', \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
/// A task that is frozen within a transaction keeps its successor out for this long.
const BEGIN: &str = "SET wait_timeout = 10; BEGIN";
const IDLE: &str = "SET wait_timeout = DEFAULT";
/// What a statement needs besides its largest row.
const PACKET_ROOM_BYTES: usize = 2 << 20;

sink_settings! {
    /// The sink `mysql`, also for MariaDB: upserts JSON or applies change events, exactly once.
    pub struct MysqlSink {
        /// As `mysql://USER:PASSWORD@HOST:PORT/DATABASE`. Add `?require_ssl=true` for TLS.
        /// Percent-encode any `@`, `/`, `#`, `?` or `%` in the password.
        url: String,
        /// The PEM certificates to check the server's by. It turns TLS on.
        tls_ca: Option<PathBuf>,
    }
}

impl MysqlSink {
    async fn connect(&self, connector: &str) -> Result<Mysql, Error> {
        let mut connection = connect(&self.url, self.tls_ca.as_deref()).await?;
        connection.query_drop(SESSION).await.map_err(failure)?;
        let facts = connection
            .query_first("SELECT @@max_allowed_packet, VERSION()")
            .await
            .map_err(failure)?;
        let (packet_bytes, version): (usize, String) = facts.unwrap_or_default();
        // Keys that differ only in case, accents or trailing spaces must stay apart.
        let collation =
            if version.contains("MariaDB") { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        let max_row_bytes = packet_bytes.saturating_sub(PACKET_ROOM_BYTES).max(packet_bytes / 4);
        Ok(Mysql { connection, connector: connector.into(), collation, max_row_bytes })
    }
}

impl Connector for MysqlSink {
    const TYPE: &str = "mysql";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        parse_url(&self.url).and(self.mapping()).map(drop)
    }

    /// Preparing a statement checks the rights for it, and runs nothing.
    async fn check(&self) -> Result<(), Error> {
        let mut database = self.connect("").await?;
        let facts =
            database.connection.query_first("SELECT CURRENT_USER(), DATABASE(), @@read_only").await;
        let (user, schema, is_read_only): (String, String, String) =
            facts.map_err(failure)?.unwrap_or_default();
        let lacks = |problem: String| Err(Error::new(ErrorKind::Invalid, problem));
        if !matches!(&*is_read_only, "0" | "OFF") {
            return lacks("the server is read-only; name the primary in `url`".into());
        }
        let fixed_table = self.mapping()?.table.fill(|_| Err(())).ok();
        for table in fixed_table.as_deref().into_iter().chain([OFFSETS_TABLE]) {
            let (name, found) = (quoted(table), database.describe(table).await?);
            let trials = match found.as_ref().map(|it| quoted(&it.columns[0].name)) {
                Some(column) => vec![
                    format!(
                        "INSERT INTO {name} () VALUES () ON DUPLICATE KEY UPDATE {column} = {column}"
                    ),
                    format!("DELETE FROM {name} WHERE FALSE"),
                ],
                None if self.create || table == OFFSETS_TABLE => {
                    vec![format!("CREATE TABLE {name} (a INT)")]
                }
                None => {
                    return lacks(format!(
                        "the table {name} is missing; create it, or turn `create` on"
                    ));
                }
            };
            for trial in trials {
                if let Err(refusal) = database.connection.prep(trial).await {
                    let user = user.rsplit_once('@').map_or(user.clone(), |(name, host)| {
                        format!("{}@{}", quoted(name), quoted(host))
                    });
                    let grant = format!(
                        "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON {}.* TO {user}",
                        quoted(&schema)
                    );
                    return lacks(format!("{}; run: {grant}", failure(refusal)));
                }
            }
        }
        Ok(())
    }
}

impl SinkConnector for MysqlSink {
    async fn open(self: Arc<Self>, context: SinkContext) -> Result<impl SinkTask, Error> {
        let mut database = self.connect(context.name()).await?;
        if database.describe(OFFSETS_TABLE).await?.is_none() {
            let columns = "connector VARCHAR(100), topic VARCHAR(249), part BIGINT, owner CHAR(32) NOT NULL, mark VARCHAR(255), PRIMARY KEY (connector, topic, part)";
            database.define(&format!("CREATE TABLE IF NOT EXISTS {OFFSETS_TABLE} ({columns}) ENGINE InnoDB COLLATE ascii_bin")).await?;
        }
        Ok(SqlTask::new(database, self.mapping()?))
    }
}

struct Mysql {
    connection: Conn,
    connector: String,
    collation: &'static str,
    max_row_bytes: usize,
}

impl Database for Mysql {
    const MAX_NAME_BYTES: usize = 64;

    fn fold(name: &str) -> Cow<'_, str> {
        name.to_lowercase().into()
    }

    async fn claim(
        &mut self,
        (topic, partition): (&str, u32),
        owner: &str,
    ) -> Result<Option<String>, Error> {
        let claim = format!(
            "INSERT INTO {OFFSETS_TABLE} VALUES (?, ?, ?, ?, NULL) ON DUPLICATE KEY UPDATE owner = VALUES(owner)"
        );
        self.connection
            .exec_drop(claim, (&self.connector, topic, partition, owner))
            .await
            .map_err(failure)?;
        let read = format!(
            "SELECT mark FROM {OFFSETS_TABLE} WHERE connector = ? AND topic = ? AND part = ?"
        );
        self.connection
            .exec_first(read, (&self.connector, topic, partition))
            .await
            .map(Option::flatten)
            .map_err(failure)
    }

    async fn advance(
        &mut self,
        (topic, partition): (&str, u32),
        owner: &str,
        mark: &str,
    ) -> Result<bool, Error> {
        let update = format!(
            "UPDATE {OFFSETS_TABLE} SET mark = ? WHERE connector = ? AND topic = ? AND part = ? AND owner = ?"
        );
        self.connection
            .exec_drop(update, (mark, &self.connector, topic, partition, owner))
            .await
            .map_err(failure)?;
        Ok(self.connection.affected_rows() == 1)
    }

    async fn describe(&mut self, table: &str) -> Result<Option<Table>, Error> {
        let query = "SELECT column_name, data_type, column_key, column_comment, extra, \
                (SELECT transactions FROM information_schema.engines JOIN information_schema.tables USING (engine) \
                 WHERE table_schema = DATABASE() AND table_name = ?) \
            FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position";
        let rows: Vec<(String, String, String, String, String, Option<String>)> =
            self.connection.exec(query, (table, table)).await.map_err(failure)?;
        if rows.first().is_some_and(|row| row.5.as_deref() == Some("NO")) {
            let problem = format!(
                "the table {table} has no transactions; run: ALTER TABLE {} ENGINE InnoDB",
                quoted(table)
            );
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let key = (0..rows.len()).filter(|&place| rows[place].2 == "PRI").collect();
        let columns =
            Vec::from_iter(rows.into_iter().map(|(name, sql_type, _, comment, extra, _)| {
                let (class, inferred) = match &*sql_type {
                    "json" => (Class::Json, None),
                    "bigint" => (Class::Integer, Some(Inferred::Integer)),
                    "double" => (Class::Other, Some(Inferred::Float)),
                    "tinyint" | "smallint" | "mediumint" | "int" => (Class::Integer, None),
                    "datetime" | "timestamp" => (Class::Time, None),
                    other if other.ends_with("blob") || other.ends_with("binary") => {
                        (Class::Bytes, None)
                    }
                    _ => (Class::Other, None),
                };
                let is_generated = extra.contains(" GENERATED");
                Column {
                    name,
                    sql_type,
                    class,
                    inferred: inferred.filter(|_| comment == INFERRED),
                    declared: comment.strip_prefix(DECLARED).and_then(|it| it.parse().ok()),
                    is_generated,
                }
            }));
        Ok((!columns.is_empty()).then(|| Table { name: table.into(), columns, key }))
    }

    fn definition(
        &self,
        table: &str,
        existing: Option<&Table>,
        columns: &[NewColumn<'_>],
    ) -> String {
        let mut parts =
            Vec::from_iter(columns.iter().map(|&NewColumn { name, sql_type, is_key }| {
                let known = existing.and_then(|it| {
                    it.columns.iter().position(|it| Self::fold(&it.name) == Self::fold(name))
                });
                let is_key = is_key
                    || existing.zip(known).is_some_and(|(table, place)| table.key.contains(&place));
                let verb =
                    existing.map_or("", |_| if known.is_some() { "MODIFY " } else { "ADD " });
                let chosen = type_for(sql_type, is_key);
                format!("{verb}{} {chosen}", quoted(name))
            }));
        let key = Vec::from_iter(columns.iter().filter(|it| it.is_key).map(|it| quoted(it.name)))
            .join(", ");
        parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({key})")));
        match existing {
            None => format!(
                "CREATE TABLE {} ({}) ENGINE InnoDB COLLATE {}",
                quoted(table),
                parts.join(", "),
                self.collation
            ),
            Some(_) => format!("ALTER TABLE {} {}", quoted(table), parts.join(", ")),
        }
    }

    async fn define(&mut self, statement: &str) -> Result<(), Error> {
        self.connection.query_drop(statement).await.map_err(failure)
    }

    async fn transaction(&mut self, word: &str) -> Result<(), Error> {
        let statements = if word == "BEGIN" { BEGIN.into() } else { format!("{word}; {IDLE}") };
        self.connection.query_drop(statements).await.map_err(failure)
    }

    async fn write(&mut self, table: &Table, rows: &Rows<'_>) -> Result<(), Error> {
        if rows.write == Write::Clear {
            return self.define(&format!("DELETE FROM {}", quoted(&table.name))).await;
        }
        for statement in rows::statements(table, rows, self.max_row_bytes)? {
            let rows::Statement { text, values, otherwise } = statement;
            self.connection.exec_drop(text, values).await.map_err(failure)?;
            if let Some((text, values)) = otherwise.filter(|_| self.connection.affected_rows() == 0)
            {
                self.connection.exec_drop(text, values).await.map_err(failure)?;
            }
        }
        Ok(())
    }
}

fn type_for(sql_type: NewType<'_>, is_key: bool) -> String {
    match sql_type {
        NewType::Chosen(chosen) => chosen.into(),
        NewType::Declared(it) => format!("{} COMMENT '{DECLARED}{it}'", nearest_type(it, is_key)),
        NewType::Inferred(Inferred::Boolean) => "BOOLEAN".into(),
        NewType::Inferred(Inferred::Integer) => format!("BIGINT COMMENT '{INFERRED}'"),
        NewType::Inferred(Inferred::Float) => format!("DOUBLE COMMENT '{INFERRED}'"),
        NewType::Inferred(_) if is_key => "VARCHAR(255)".into(),
        NewType::Inferred(Inferred::Json) => "JSON".into(),
        NewType::Inferred(Inferred::Decimal | Inferred::Text) => "LONGTEXT".into(),
    }
}

/// A row has room for few long `VARCHAR`s, and a key for no `TEXT`.
fn nearest_type(ColumnType { scalar, is_array }: ColumnType, is_key: bool) -> Cow<'static, str> {
    Cow::Borrowed(match scalar {
        Scalar::Json | Scalar::Jsonb if !is_key => "JSON",
        _ if is_array => {
            if is_key {
                "VARCHAR(255)"
            } else {
                "JSON"
            }
        }
        Scalar::Boolean => "BOOLEAN",
        Scalar::SmallInt => "SMALLINT",
        Scalar::Integer => "INT",
        Scalar::BigInt => "BIGINT",
        Scalar::Real => "FLOAT",
        Scalar::Double => "DOUBLE",
        Scalar::Decimal(Some((precision @ ..=65, scale @ ..=30))) => {
            return format!("DECIMAL({precision},{scale})").into();
        }
        Scalar::Varchar(length) | Scalar::Char(length)
            if length <= if is_key { 768 } else { 255 } =>
        {
            return format!("VARCHAR({length})").into();
        }
        Scalar::Uuid => "CHAR(36)",
        Scalar::Bytes if is_key => "VARBINARY(255)",
        Scalar::Bytes => "LONGBLOB",
        Scalar::Date => "DATE",
        Scalar::Time | Scalar::Elapsed => "TIME(6)",
        Scalar::Timestamp | Scalar::TimestampTz => "DATETIME(6)",
        _ if is_key => "VARCHAR(255)",
        _ => "LONGTEXT",
    })
}
