//! What the server says of types and columns.

use std::collections::HashMap;
use std::sync::Arc;

use millstream_connect_cdc::{Capture, Field, Outcome, Shape, TableName, ValueFormat};
use millstream_core::{Error, ErrorKind};
use parking_lot::Mutex;
use serde_json::json;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::values::{BaseType, Kind};
use crate::connection::{Connection, failure};

/// The names of the key of the table `c`: the index of its replica identity, or else its primary
/// key. One that is deferrable can be repeated within a transaction, and so is none.
pub(super) const KEY: &str = "ARRAY(SELECT attname::text \
    FROM (SELECT * FROM pg_index WHERE indrelid = c.oid AND indimmediate AND (indisreplident OR indisprimary) \
          ORDER BY indisreplident DESC LIMIT 1) i, \
        unnest(indkey::int2[]) WITH ORDINALITY k(number, place) \
        JOIN pg_attribute ON attrelid = c.oid AND attnum = number \
    WHERE place <= indnkeyatts ORDER BY place)";

/// The schemas of the operators that order the key of the table `c`, other than the built-in ones.
pub(super) const KEY_SCHEMAS: &str = "SELECT DISTINCT oprnamespace AS schema \
    FROM pg_index, unnest(indclass::oid[]) class JOIN pg_opclass ON pg_opclass.oid = class \
        JOIN pg_amop ON amopfamily = opcfamily JOIN pg_operator ON pg_operator.oid = amopopr \
    WHERE indrelid = c.oid AND (indisreplident OR indisprimary) AND oprnamespace <> 'pg_catalog'::regnamespace";

pub(super) struct Catalog {
    connection: Connection,
    pub(super) capture: Arc<Capture>,
    pub(super) version: i32,
    database: String,
    /// The digits after the point in the database's currency.
    money_scale: i32,
    kinds: Mutex<HashMap<(u32, i32), Kind>>,
}

/// A column, as the catalog or the stream names it.
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) type_id: u32,
    pub(super) modifier: i32,
    pub(super) is_required: bool,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) is_required: bool,
    /// Whether events have it.
    pub(super) is_needed: bool,
}

/// One version of a table.
pub(super) struct Layout {
    pub(super) shape: Arc<Shape>,
    pub(super) columns: Vec<Column>,
    pub(super) key: Vec<usize>,
}

impl Layout {
    #[inline]
    pub(super) fn write(
        &self,
        column: &Column,
        text: Option<&str>,
        output: &mut Vec<u8>,
    ) -> Outcome {
        let Some(text) = text else {
            output.extend_from_slice(b"null");
            return Ok(());
        };
        let unreadable =
            || self.shape.unreadable(&column.name, format_args!("{text:.60?} is not of its type"));
        column.kind.write(text, output).ok_or_else(unreadable)
    }
}

impl Catalog {
    pub(super) async fn new(connection: Connection, capture: Arc<Capture>) -> Outcome<Self> {
        // Waiting for a lock would hold up the application's statements behind it.
        let query = "SELECT current_setting('server_version_num')::int, current_database()::text, \
            scale(0::money::numeric), set_config('lock_timeout', '1s', false)";
        let row = connection.client.query_one(query, &[]).await.map_err(failure)?;
        let (version, database, money_scale) = (row.get(0), row.get(1), row.get(2));
        Ok(Self { connection, capture, version, database, money_scale, kinds: Mutex::default() })
    }

    pub(super) async fn execute(&self, sql: &str) -> Outcome {
        self.connection.client.batch_execute(sql).await.map_err(failure)
    }

    pub(super) async fn rows(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Outcome<Vec<Row>> {
        self.connection.client.query(sql, values).await.map_err(failure)
    }

    pub(super) async fn row(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Outcome<Row> {
        self.connection.client.query_one(sql, values).await.map_err(failure)
    }

    /// The columns that the stream has, and the key. Both are empty if the table has gone.
    pub(super) async fn table(&self, id: u32) -> Outcome<(Vec<Attribute>, Vec<String>)> {
        let query = "SELECT attname::text, atttypid, atttypmod, attnotnull FROM pg_attribute \
            WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum";
        let attribute = |row: &Row| Attribute {
            name: row.get(0),
            type_id: row.get(1),
            modifier: row.get(2),
            is_required: row.get(3),
        };
        let attributes = self.rows(query, &[&id]).await?.iter().map(attribute).collect();
        let key =
            self.rows(&format!("SELECT {KEY} FROM pg_class c WHERE oid = $1"), &[&id]).await?;
        Ok((attributes, key.first().map(|row| row.get(0)).unwrap_or_default()))
    }

    pub(super) async fn layout(
        &self,
        name: &TableName,
        attributes: Vec<Attribute>,
        key: &[String],
    ) -> Outcome<Layout> {
        let mut columns = Vec::new();
        for Attribute { name, type_id, modifier, is_required } in attributes {
            let kind = self.kind(type_id, modifier).await?;
            columns.push(Column { name, kind, is_required, is_needed: true });
        }
        let place = |part: &String| {
            let problem = format!(
                "the key of {name} has the generated column {part}, which the stream lacks"
            );
            columns
                .iter()
                .position(|it| it.name == *part)
                .ok_or_else(|| Error::new(ErrorKind::Invalid, problem))
        };
        let key = key.iter().map(place).collect::<Outcome<Vec<_>>>()?;
        let fields =
            columns.iter().map(|it| Field { name: &it.name, column_type: it.kind.column_type() });
        let is_debezium = self.capture.value_format == ValueFormat::Debezium;
        let source = format!(
            r#""connector":"postgresql","db":{},"schema":{},"xmin":null{}"#,
            json!(self.database),
            json!(name.schema),
            if is_debezium { r#","origin":null,"origin_lsn":null"# } else { "" }
        );
        let shape = Shape::new(&self.capture, name, &Vec::from_iter(fields), &key, &source);
        columns.iter_mut().enumerate().for_each(|(place, it)| it.is_needed = shape.needs(place));
        Ok(Layout { shape: Arc::new(shape), columns, key })
    }

    /// A type that has been dropped since is taken as text.
    async fn kind(&self, type_id: u32, modifier: i32) -> Outcome<Kind> {
        if let Some(kind) = self.kinds.lock().get(&(type_id, modifier)) {
            return Ok(*kind);
        }
        let query = "SELECT typname::text, typtype, typbasetype, typtypmod, typdelim, \
            (SELECT oid FROM pg_type item WHERE item.typarray = t.oid) FROM pg_type t WHERE oid = $1";
        let (mut id, mut name) = (type_id, String::new());
        let mut base = BaseType { name: "", class: 0, modifier, delimiter: None };
        while let Some(row) = self.rows(query, &[&id]).await?.pop() {
            (name, base.class) = (row.get(0), row.get::<_, i8>(1) as u8);
            match row.get::<_, Option<u32>>(5) {
                _ if base.class == b'd' => {
                    (id, base.modifier) = (row.get(2), base.modifier.max(row.get(3)))
                }
                Some(item) if base.delimiter.is_none() => {
                    (id, base.delimiter) = (item, Some(char::from(row.get::<_, i8>(4) as u8)))
                }
                _ => break,
            }
        }
        base.modifier = if name == "money" { self.money_scale } else { base.modifier };
        let kind = Kind::new(self.capture.value_format, &BaseType { name: &name, ..base });
        self.kinds.lock().insert((type_id, modifier), kind);
        Ok(kind)
    }
}
