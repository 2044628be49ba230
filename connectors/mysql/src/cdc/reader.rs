//! Reads a table's rows, a range of its key at a time.

use std::io::Write;
use std::sync::Arc;

use millstream_connect::kit::outage;
use millstream_connect_cdc::{Copier, Outcome, Provenance, Reader, Table, View, now_micros};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::catalog::{Facts, Layout, describe, first, parse_gtids};
use super::charset::Charset;
use super::gtid::GtidSet;
use super::survey::full_name;
use super::values::{Column, Kind};
use super::{MysqlCdc, garbled};
use crate::connection::{failure, quoted};

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const LOCK_TIMEOUT: u16 = 1205;
/// The table's writers queue behind each attempt, which lasts a second.
const LOCK_RETRY_DELAY: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) struct TableReader {
    connection: Conn,
    settings: MysqlCdc,
    facts: Arc<Facts>,
    open: Option<(Layout, String)>,
}

/// Begins a transaction, and gives exactly what it sees.
pub(super) async fn mariadb_view(connection: &mut Conn) -> Outcome<GtidSet> {
    connection.query_drop(BEGIN).await.map_err(failure)?;
    let status = |name| {
        format!(
            "(SELECT variable_value FROM information_schema.session_status WHERE variable_name = 'binlog_snapshot_{name}')"
        )
    };
    let query = format!("SELECT BINLOG_GTID_POS({}, {})", status("file"), status("position"));
    let gtids: Option<String> = first(connection, &query).await?;
    parse_gtids(
        gtids
            .ok_or_else(|| outage("the server cannot tell where its snapshot is in the binlog"))?,
    )
}

impl TableReader {
    pub(super) fn new(connection: Conn, settings: MysqlCdc, facts: Arc<Facts>) -> Self {
        Self { connection, settings, facts, open: None }
    }

    /// MySQL cannot say what a view includes, so the table's writers are held back while it is
    /// taken. One table at a time, since a lock on two could make the application deadlock.
    async fn mysql_view(&mut self, target: &str, is_exact: bool) -> Outcome<GtidSet> {
        let mut locker = None;
        if is_exact {
            let locker = locker.insert(self.settings.connect().await?);
            loop {
                match locker.query_drop(format!("LOCK TABLES {target} READ")).await {
                    Err(mysql_async::Error::Server(it)) if it.code == LOCK_TIMEOUT => {
                        tracing::warn!(
                            "the copy of {target} waits for a transaction that writes to it"
                        );
                        tokio::time::sleep(LOCK_RETRY_DELAY).await;
                    }
                    locked => break locked.map_err(failure)?,
                }
            }
        }
        let cut = self.facts.executed(&mut self.connection).await?;
        self.connection.query_drop(BEGIN).await.map_err(failure)?;
        if let Some(mut locker) = locker {
            locker.query_drop("UNLOCK TABLES").await.map_err(failure)?;
        }
        Ok(cut)
    }
}

/// A part of the key as text that sorts, once [`literal`] has quoted it, as the index does.
fn key_text(column: &Column) -> String {
    let name = quoted(&column.name);
    match column.kind {
        Kind::Bytes => format!("HEX({name})"),
        Kind::Labels | Kind::Bits(_) => format!("CAST(CAST({name} AS UNSIGNED) AS CHAR)"),
        Kind::Float => format!("CAST({name} + 0e0 AS CHAR)"),
        _ => format!("CAST({name} AS CHAR)"),
    }
}

fn literal(column: &Column, text: &str) -> Outcome<String> {
    let checked = |allowed: &str, form: String| match text.chars().all(|c| allowed.contains(c)) {
        true => Ok(form),
        false => {
            Err(garbled(format_args!("{text:.60?} in a position is no value of {}", column.name)))
        }
    };
    match column.kind {
        Kind::Bytes => checked("0123456789ABCDEF", format!("X'{text}'")),
        Kind::Float | Kind::Double if !text.contains('e') => {
            checked("0123456789.-", format!("{text}e0"))
        }
        Kind::Integer { .. }
        | Kind::Year
        | Kind::Decimal { .. }
        | Kind::Float
        | Kind::Double
        | Kind::Labels
        | Kind::Bits(_) => checked("0123456789.e-", text.into()),
        _ => Ok(format!("_utf8mb4 X'{}'", hex::encode(text))),
    }
}

/// Spelled out, since the server uses no index for a comparison of rows.
fn condition(key: &[&Column], after: &[String]) -> Outcome<String> {
    key.iter().zip(after).rev().try_fold(String::new(), |rest, (column, value)| {
        let (name, value) = (quoted(&column.name), literal(column, value)?);
        Ok(match &*rest {
            "" => format!("{name} > {value}"),
            _ => format!("({name} > {value} OR {name} = {value} AND {rest})"),
        })
    })
}

impl Reader<GtidSet> for TableReader {
    async fn open(&mut self, table: &Table, is_whole: bool) -> Outcome<View<GtidSet>> {
        let target = full_name(&table.name);
        let cut = match self.facts.is_mariadb {
            true => mariadb_view(&mut self.connection).await?,
            false => self.mysql_view(&target, is_whole).await?,
        };
        self.connection.query_drop("SAVEPOINT unlocked").await.map_err(failure)?;
        let (columns, key) = describe(&mut self.connection, &table.name).await?;
        let layout = self.facts.layout(&table.name, columns, key);
        let mut provenance = Provenance::default();
        provenance.set_time(now_micros());
        _ = write!(
            provenance.0,
            r#","server_id":0,"gtid":null,"file":"","pos":0,"row":0,"thread":null"#
        );
        let shape = layout.shape.clone();
        self.open = Some((layout, target));
        Ok(View { shape, cut: Some(cut), provenance })
    }

    async fn read(
        &mut self,
        after: &[String],
        limit: usize,
        copier: &mut Copier<GtidSet>,
    ) -> Outcome<bool> {
        let (layout, target) = self.open.as_ref().expect("a view is open");
        let (key, format) = (
            Vec::from_iter(layout.key.iter().map(|&it| &layout.columns[it])),
            self.facts.capture.value_format,
        );
        let listed = layout.columns.iter().zip(&layout.is_needed);
        let listed = listed.map(|(column, is_needed)| match is_needed {
            false => "NULL".into(),
            // The server would convert a few characters unlike the binlog's reader.
            true if column.charset != Charset::UTF_8 => {
                format!("CAST({} AS BINARY)", quoted(&column.name))
            }
            true => quoted(&column.name),
        });
        let list = Vec::from_iter(listed.chain(key.iter().map(|it| key_text(it)))).join(", ");
        let mut query =
            format!("SELECT {} FROM {target}", if list.is_empty() { "NULL" } else { &list });
        if !key.is_empty() {
            if !after.is_empty() {
                query += &format!(" WHERE {}", condition(&key, after)?);
            }
            let order =
                Vec::from_iter(key.iter().map(|it| format!("{target}.{}", quoted(&it.name))))
                    .join(", ");
            query += &format!(" ORDER BY {order} LIMIT {limit}");
        }
        // A prepared statement gives floating point with all its digits.
        let mut rows = self.connection.exec_iter(query, ()).await.map_err(failure)?;
        let mut count = 0;
        while let Some(values) = rows.next().await.map_err(failure)? {
            let (values, row) = (values.unwrap(), &mut copier.row);
            for ((column, &is_needed), value) in
                layout.columns.iter().zip(&layout.is_needed).zip(&values)
            {
                if is_needed {
                    let written = column.write(format, value, &mut row.cells.json);
                    written.map_err(|cause| layout.shape.unreadable(&column.name, cause))?;
                }
                row.cells.end_cell();
            }
            row.key.clear();
            row.key.extend(values.into_iter().skip(layout.columns.len()).map(
                |value| match value {
                    Value::Bytes(text) => String::from_utf8_lossy(&text).into_owned(),
                    _ => String::new(),
                },
            ));
            copier.push().await?;
            count += 1;
        }
        drop(rows);
        self.connection.query_drop("ROLLBACK TO unlocked").await.map_err(failure)?;
        Ok(!key.is_empty() && count == limit)
    }

    async fn close(&mut self) -> Outcome {
        self.connection.query_drop("COMMIT").await.map_err(failure)
    }
}
