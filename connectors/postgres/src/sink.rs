//! The sink, and PostgreSQL's words for what it does.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::SinkExt;
use millstream_connect::kit::types::Scalar;
use millstream_connect::{
    Connector, Guarantee, Settings, SinkConnector, SinkContext, SinkTask, bad_setting,
};
use millstream_connect_sql::{
    Class, Column, DECLARED, Database, INFERRED, Inferred, NewColumn, NewType, OFFSETS_TABLE, Rows,
    SqlTask, Table, Write, sink_settings,
};
use millstream_core::{Error, ErrorKind};
use tokio_postgres::Statement;

use crate::connection::{APPLICATION, Connection, connect, failure, parse_url, quoted};
use crate::rows;

/// A task that is frozen within a transaction keeps its successor out for this long.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '10s'; SET timezone = 'UTC'";
const MAX_PREPARED: usize = 256;
/// The server takes a `COPY` a whole message at a time.
const COPY_PIECE_BYTES: usize = 64 << 10;
/// Keeps tasks from creating or changing tables at the same moment.
const DEFINITION_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('millstream'))";

sink_settings! {
    /// The sink `postgres`: upserts JSON or applies change events, exactly once.
    pub struct PostgresSink {
        /// As `postgres://USER:PASSWORD@HOST:PORT/DATABASE`. Add `?sslmode=require` for TLS, with
        /// the server's certificate checked. Percent-encode any `@`, `/` or `%` in the password.
        url: String,
        /// The PEM certificates to check it by, in place of the system's. It turns TLS on.
        tls_ca: Option<PathBuf>,
        /// The schema of the tables. The default is the first in the user's search path.
        schema: Option<String>,
    }
}

impl PostgresSink {
    async fn connect(&self, connector: &str) -> Result<Postgres, Error> {
        let connection = connect(&self.url, self.tls_ca.as_deref()).await?;
        connection.client.batch_execute(SESSION).await.map_err(failure)?;
        let query = "SELECT nspname::text FROM pg_namespace WHERE nspname = coalesce($1::text, current_schema())";
        let found = connection.client.query_opt(query, &[&self.schema]).await.map_err(failure)?;
        let missing = || {
            bad_setting(
                "schema",
                format_args!(
                    "it does not exist; run: CREATE SCHEMA {}",
                    quoted(self.schema.as_deref().unwrap_or("public"))
                ),
            )
        };
        Ok(Postgres {
            schema: found.ok_or_else(missing)?.get(0),
            connection,
            connector: connector.into(),
            prepared: HashMap::new(),
        })
    }
}

impl Connector for PostgresSink {
    const TYPE: &str = "postgres";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        parse_url(&self.url).and(self.mapping()).map(drop)
    }

    async fn check(&self) -> Result<(), Error> {
        let mut database = self.connect("").await?;
        let query = "SELECT current_user::text, has_schema_privilege($1::text, 'CREATE'), pg_is_in_recovery()";
        let row = database
            .connection
            .client
            .query_one(query, &[&database.schema])
            .await
            .map_err(failure)?;
        let (user, schema) = (quoted(row.get(0)), quoted(&database.schema));
        let lacks = |problem: String| Err(Error::new(ErrorKind::Invalid, problem));
        if row.get(2) {
            return lacks("the server is a standby; name the primary in `url`".into());
        }
        let fixed_table = self.mapping()?.table.fill(|_| Err(())).ok();
        let mut must_create = self.create && fixed_table.is_none();
        for table in fixed_table.as_deref().into_iter().chain([OFFSETS_TABLE]) {
            let name = database.full_name(table);
            if database.describe(table).await?.is_none() {
                must_create = true;
                if !self.create && table != OFFSETS_TABLE {
                    return lacks(format!(
                        "the table {name} is missing; create it, or turn `create` on"
                    ));
                }
                continue;
            }
            let query = "SELECT bool_and(has_table_privilege($1::text, it)) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) it";
            if !database
                .connection
                .client
                .query_one(query, &[&name])
                .await
                .map_err(failure)?
                .get::<_, bool>(0)
            {
                return lacks(format!(
                    "a right is missing; run: GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {user}"
                ));
            }
        }
        match must_create && !row.get::<_, bool>(1) {
            true => lacks(format!(
                "it cannot create tables; run: GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}"
            )),
            false => Ok(()),
        }
    }
}

impl SinkConnector for PostgresSink {
    async fn open(self: Arc<Self>, context: SinkContext) -> Result<impl SinkTask, Error> {
        let mut database = self.connect(context.name()).await?;
        if database.describe(OFFSETS_TABLE).await?.is_none() {
            let columns = "connector text, topic text, part bigint, owner text NOT NULL, mark text, PRIMARY KEY (connector, topic, part)";
            database
                .define(&format!(
                    "CREATE TABLE IF NOT EXISTS {} ({columns})",
                    database.full_name(OFFSETS_TABLE)
                ))
                .await?;
        }
        Ok(SqlTask::new(database, self.mapping()?))
    }
}

struct Postgres {
    connection: Connection,
    schema: String,
    connector: String,
    prepared: HashMap<String, Statement>,
}

impl Postgres {
    fn full_name(&self, table: &str) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(table))
    }

    async fn prepare(&mut self, text: String) -> Result<Statement, Error> {
        if let Some(statement) = self.prepared.get(&text) {
            return Ok(statement.clone());
        } else if self.prepared.len() == MAX_PREPARED {
            self.prepared.clear();
        }
        let statement = self.connection.client.prepare(&text).await.map_err(failure)?;
        Ok(self.prepared.entry(text).or_insert(statement).clone())
    }

    async fn copy(&mut self, target: &str, table: &Table, rows: &Rows<'_>) -> Result<(), Error> {
        let mut data = Bytes::from(rows::for_copy(table, rows)?);
        let statement = self
            .prepare(format!(
                "COPY {target} ({}) FROM STDIN",
                rows::column_list(table, &rows.columns)
            ))
            .await?;
        let mut input = pin!(self.connection.client.copy_in(&statement).await.map_err(failure)?);
        while !data.is_empty() {
            input.feed(data.split_to(data.len().min(COPY_PIECE_BYTES))).await.map_err(failure)?;
        }
        input.finish().await.map(drop).map_err(failure)
    }
}

impl Database for Postgres {
    const MAX_NAME_BYTES: usize = 63;
    const RESERVED_COLUMNS: &[&str] = &["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

    fn fold(name: &str) -> Cow<'_, str> {
        name.into()
    }

    async fn claim(
        &mut self,
        (topic, partition): (&str, u32),
        owner: &str,
    ) -> Result<Option<String>, Error> {
        let offsets = self.full_name(OFFSETS_TABLE);
        // An earlier owner that is frozen within a `COPY` would hold its row for as long as that
        // lasts, since no timeout of the server's applies there.
        let evict = format!(
            "SELECT pg_terminate_backend(pid) FROM {offsets} o JOIN pg_stat_activity ON backend_xid = o.xmax \
             WHERE (connector, topic, part) = ($1, $2, $3) AND usename = session_user AND application_name = '{APPLICATION}'"
        );
        let claim = format!(
            "INSERT INTO {offsets} VALUES ($1, $2, $3, $4) ON CONFLICT (connector, topic, part) DO UPDATE SET owner = $4 RETURNING mark"
        );
        let (evict, claim) = (self.prepare(evict).await?, self.prepare(claim).await?);
        let (client, connector, part) =
            (&self.connection.client, &self.connector, i64::from(partition));
        let claimed = async {
            client.execute(&evict, &[connector, &topic, &part]).await?;
            // It may take the row again in between. The next start then evicts it.
            client.batch_execute("BEGIN; SET LOCAL lock_timeout = '5s'").await?;
            let row = client.query_one(&claim, &[connector, &topic, &part, &owner]).await?;
            client.batch_execute("COMMIT").await.map(|()| row.get(0))
        };
        claimed.await.map_err(failure)
    }

    async fn advance(
        &mut self,
        (topic, partition): (&str, u32),
        owner: &str,
        mark: &str,
    ) -> Result<bool, Error> {
        let offsets = self.full_name(OFFSETS_TABLE);
        let update = self.prepare(format!("UPDATE {offsets} SET mark = $5 WHERE (connector, topic, part, owner) = ($1, $2, $3, $4)")).await?;
        let rows = self
            .connection
            .client
            .execute(&update, &[&self.connector, &topic, &i64::from(partition), &owner, &mark])
            .await;
        Ok(rows.map_err(failure)? == 1)
    }

    async fn describe(&mut self, table: &str) -> Result<Option<Table>, Error> {
        let query = "SELECT attname::text, format_type(base, -1), typcategory::text, attgenerated <> '', \
                col_description(attrelid, attnum), \
                EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)) \
            FROM pg_attribute, LATERAL (WITH RECURSIVE bases(base) AS (SELECT atttypid UNION ALL \
                    SELECT typbasetype FROM bases JOIN pg_type ON oid = base AND typtype = 'd') \
                SELECT base, typcategory FROM bases JOIN pg_type ON oid = base AND typtype <> 'd') t \
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let query = self.prepare(query.into()).await?;
        let rows = self
            .connection
            .client
            .query(&query, &[&self.full_name(table)])
            .await
            .map_err(failure)?;
        let column = |row: &tokio_postgres::Row| {
            let (class, inferred) = match (row.get(1), row.get(2)) {
                (_, "A") => (Class::Array, None),
                ("json" | "jsonb", _) => (Class::Json, None),
                ("bytea", _) => (Class::Bytes, None),
                ("bigint", _) => (Class::Integer, Some(Inferred::Integer)),
                ("smallint" | "integer", _) => (Class::Integer, None),
                _ => (Class::Other, None),
            };
            let comment = row.get::<_, Option<&str>>(4).unwrap_or_default();
            let inferred = inferred.filter(|_| comment == INFERRED);
            Column {
                name: row.get(0),
                sql_type: row.get(1),
                class,
                inferred,
                declared: comment.strip_prefix(DECLARED).and_then(|it| it.parse().ok()),
                is_generated: row.get(3),
            }
        };
        let key = (0..rows.len()).filter(|&place| rows[place].get(5)).collect();
        Ok((!rows.is_empty()).then(|| Table {
            name: table.into(),
            columns: rows.iter().map(column).collect(),
            key,
        }))
    }

    fn definition(
        &self,
        table: &str,
        existing: Option<&Table>,
        columns: &[NewColumn<'_>],
    ) -> String {
        let (target, mut parts, mut comments) = (self.full_name(table), Vec::new(), String::new());
        for NewColumn { name, sql_type, .. } in columns {
            let is_there = existing.map(|table| table.columns.iter().any(|it| it.name == *name));
            let (name, chosen) = (quoted(name), type_for(*sql_type));
            parts.push(match is_there {
                None => format!("{name} {chosen}"),
                Some(false) => format!("ADD COLUMN IF NOT EXISTS {name} {chosen}"),
                Some(true) => {
                    format!("ALTER COLUMN {name} TYPE {chosen} USING {name}::text::{chosen}")
                }
            });
            let comment = match sql_type {
                NewType::Inferred(Inferred::Integer) => INFERRED.into(),
                NewType::Declared(declared) => format!("{DECLARED}{declared}"),
                _ => continue,
            };
            comments += &format!("; COMMENT ON COLUMN {target}.{name} IS '{comment}'");
        }
        let key = Vec::from_iter(columns.iter().filter(|it| it.is_key).map(|it| quoted(it.name)))
            .join(", ");
        parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({key})")));
        match existing {
            None => format!("CREATE TABLE {target} ({}){comments}", parts.join(", ")),
            Some(_) => format!("ALTER TABLE {target} {}{comments}", parts.join(", ")),
        }
    }

    async fn define(&mut self, statement: &str) -> Result<(), Error> {
        self.connection
            .client
            .batch_execute(&format!("{DEFINITION_LOCK}; {statement}"))
            .await
            .map_err(failure)
    }

    async fn transaction(&mut self, word: &str) -> Result<(), Error> {
        self.connection.client.batch_execute(word).await.map_err(failure)
    }

    async fn write(&mut self, table: &Table, rows: &Rows<'_>) -> Result<(), Error> {
        let target = self.full_name(&table.name);
        let text = match rows.write {
            Write::Clear => format!("DELETE FROM {target}"),
            Write::Insert if rows.columns.is_empty() => format!(
                "INSERT INTO {target} SELECT FROM generate_series(1, {})",
                rows.messages.len()
            ),
            Write::Insert => return self.copy(&target, table, rows).await,
            _ => rows::statement(&target, table, rows),
        };
        let arrays =
            if rows.columns.is_empty() { Vec::new() } else { rows::as_arrays(table, rows)? };
        let statement = self.prepare(text).await?;
        self.connection.client.execute_raw(&statement, &arrays).await.map(drop).map_err(failure)
    }
}

fn type_for(sql_type: NewType<'_>) -> Cow<'_, str> {
    match sql_type {
        NewType::Chosen(chosen) => chosen.into(),
        NewType::Declared(it) if it.scalar == Scalar::Elapsed => "interval".into(),
        NewType::Declared(declared) => declared.to_string().into(),
        NewType::Inferred(Inferred::Boolean) => "boolean".into(),
        NewType::Inferred(Inferred::Integer) => "bigint".into(),
        NewType::Inferred(Inferred::Float | Inferred::Decimal) => "numeric".into(),
        NewType::Inferred(Inferred::Json) => "jsonb".into(),
        NewType::Inferred(Inferred::Text) => "text".into(),
    }
}
