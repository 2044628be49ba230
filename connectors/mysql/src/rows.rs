//! Rows as the parameters of statements.

use millstream_connect::kit::json::{Cell, Shape};
use millstream_connect_sql::{Class, Column, Rows, Table, Write};
use millstream_core::Error;
use mysql_async::Value;

use crate::connection::quoted;

const MAX_PARAMETERS: usize = 20_000;
const MAX_STATEMENT_BYTES: usize = 1 << 20;
const SECONDS_END: usize = "2024-03-01T10:30:00".len();

pub(crate) struct Statement {
    pub(crate) text: String,
    pub(crate) values: Vec<Value>,
    /// What to run if it finds no row.
    pub(crate) otherwise: Option<(String, Vec<Value>)>,
}

fn value_of(column: &Column, cell: Cell<'_>, is_change: bool) -> Result<Value, String> {
    let Some(text) = column.text_of(cell, is_change)? else { return Ok(Value::NULL) };
    Ok(match column.class {
        Class::Integer if cell.shape() == Shape::Boolean => Value::Int((cell.0 == "true").into()),
        // Compared as text, a large key would be rounded and match its neighbours.
        Class::Integer => text
            .parse()
            .map(Value::Int)
            .or_else(|_| text.parse().map(Value::UInt))
            .map_err(|_| {
            format!("{text:.40?} in the column {} is not a whole number of 64 bits", column.name)
        })?,
        Class::Bytes => Value::Bytes(column.bytes_of(&text)?),
        // The session is in UTC, and the server takes no zone.
        Class::Time
            if text.get(SECONDS_END..).is_some_and(|rest| rest.contains(['Z', '+', '-'])) =>
        {
            let time: jiff::Timestamp = text
                .parse()
                .map_err(|_| format!("{text:.40?} in the column {} is not a time", column.name))?;
            time.to_string().trim_end_matches('Z').into()
        }
        _ => Value::Bytes(text.into_owned().into_bytes()),
    })
}

/// The statements for `rows`. Each takes a power of two of the rows, so
/// that few different ones are prepared.
pub(crate) fn statements(
    table: &Table,
    rows: &Rows<'_>,
    max_row_bytes: usize,
) -> Result<Vec<Statement>, Error> {
    let (target, width) = (quoted(&table.name), rows.columns.len());
    let names =
        Vec::from_iter(rows.columns.iter().map(|&place| quoted(&table.columns[place].name)));
    let is_key = |index: &usize| table.key.contains(&rows.columns[*index]);
    let (keys, others): (Vec<_>, Vec<_>) = (0..width).partition(is_key);
    let each = |indexes: &[usize], form: &dyn Fn(&str) -> String, between| {
        Vec::from_iter(indexes.iter().map(|&it| form(&names[it]))).join(between)
    };
    let same_key = each(&keys, &|name| format!("{name} = ?"), " AND ");
    let (insert, row) =
        (format!("INSERT INTO {target} ({})", names.join(", ")), vec!["?"; width].join(", "));
    let mut statements = Vec::new();
    let mut next = 0;
    while next < rows.messages.len() {
        let (mut values, mut bytes, mut count) = (Vec::new(), 0, 0usize);
        let most =
            if rows.write == Write::Patch { 1 } else { (MAX_PARAMETERS / width.max(1)).max(1) };
        while next + count < rows.messages.len() && count < most && bytes < MAX_STATEMENT_BYTES {
            let (cells, message) =
                (&rows.cells[(next + count) * width..][..width], rows.messages[next + count]);
            let row_bytes: usize = cells.iter().map(|cell| cell.0.len()).sum();
            if row_bytes > max_row_bytes {
                return Err(message.reject("it is too large for the server's `max_allowed_packet`"));
            }
            for (&cell, &place) in cells.iter().zip(&rows.columns) {
                values.push(
                    value_of(&table.columns[place], cell, rows.is_change)
                        .map_err(|it| message.reject(it))?,
                );
            }
            (bytes, count) = (bytes + row_bytes, count + 1);
        }
        let count = 1 << count.ilog2();
        values.truncate(count * width);
        next += count;

        let all = vec![format!("({row})"); count].join(", ");
        let picked =
            |indexes: &[usize]| Vec::from_iter(indexes.iter().map(|&it| values[it].clone()));
        let mut otherwise = None;
        let (text, values) = match rows.write {
            Write::Delete => {
                let any_key = vec![format!("({same_key})"); count].join(" OR ");
                (format!("DELETE FROM {target} WHERE {any_key}"), values)
            }
            // An upsert would fail on a required column that it lacks, before it found the conflict.
            Write::Patch => {
                let changed = if others.is_empty() { &keys } else { &others };
                let changes = each(changed, &|name| format!("{name} = ?"), ", ");
                let update = format!("UPDATE {target} SET {changes} WHERE {same_key}");
                otherwise = Some((format!("{insert} VALUES {all}"), values.clone()));
                (update, [picked(changed), picked(&keys)].concat())
            }
            Write::Upsert => {
                // A conflict in another unique index would overwrite some other row. A subquery
                // with two rows makes that an error, which null does not in an `AUTO_INCREMENT` key.
                let is_same = each(&keys, &|name| format!("{name} = VALUES({name})"), " AND ");
                let guard = format!(
                    "{0} = IF({is_same}, {0}, (SELECT 1 UNION ALL SELECT 2))",
                    names[keys[0]]
                );
                let changes = each(&others, &|name| format!(", {name} = VALUES({name})"), "");
                (format!("{insert} VALUES {all} ON DUPLICATE KEY UPDATE {guard}{changes}"), values)
            }
            _ => (format!("{insert} VALUES {all}"), values),
        };
        statements.push(Statement { text, values, otherwise });
    }
    Ok(statements)
}
