//! Rows as the text that the server parses, which keeps every digit.

use std::borrow::Cow;

use millstream_connect::kit::json::{Cell, Shape};
use millstream_connect_sql::{Class, Column, Rows, Table, Write};
use millstream_core::Error;

use crate::connection::quoted;

#[inline]
fn text_of<'a>(
    column: &Column,
    cell: Cell<'a>,
    is_change: bool,
) -> Result<Option<Cow<'a, str>>, String> {
    match column.class {
        Class::Array if cell.shape() == Shape::Array => {
            array_text(column, cell).map(|it| Some(it.into()))
        }
        Class::Bytes => {
            cell.text()?.map(|text| Ok(hex(&column.bytes_of(&text)?).into())).transpose()
        }
        _ => column.text_of(cell, is_change),
    }
}

fn hex(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

fn array_text(column: &Column, array: Cell<'_>) -> Result<String, String> {
    let item = |item: Cell<'_>| match item.text()? {
        None => Ok("NULL".into()),
        Some(_) if item.shape() == Shape::Array => array_text(column, item),
        Some(text) if column.sql_type == "bytea[]" => {
            Ok(format!("\\{}", hex(&column.bytes_of(&text)?)))
        }
        Some(text) => Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))),
    };
    Ok(format!(
        "{{{}}}",
        array.items()?.into_iter().map(item).collect::<Result<Vec<_>, _>>()?.join(",")
    ))
}

/// Calls `take` with each cell's place in its row, and its text.
fn each_text<'a>(
    table: &Table,
    rows: &Rows<'a>,
    mut take: impl FnMut(usize, Option<Cow<'a, str>>),
) -> Result<(), Error> {
    for (cells, message) in rows.cells.chunks(rows.columns.len()).zip(&rows.messages) {
        for (index, (&cell, &column)) in cells.iter().zip(&rows.columns).enumerate() {
            take(
                index,
                text_of(&table.columns[column], cell, rows.is_change)
                    .map_err(|it| message.reject(it))?,
            );
        }
    }
    Ok(())
}

/// The data of a `COPY`.
pub(crate) fn for_copy(table: &Table, rows: &Rows<'_>) -> Result<Vec<u8>, Error> {
    let mut data = Vec::with_capacity(rows.cells.iter().map(|cell| cell.0.len() + 1).sum());
    each_text(table, rows, |index, text| {
        match text.as_deref().map(str::as_bytes) {
            None => data.extend_from_slice(b"\\N"),
            Some(text) if text.iter().all(|&byte| byte >= b' ' && byte != b'\\') => {
                data.extend_from_slice(text)
            }
            Some(text) => text.iter().for_each(|&byte| match byte {
                b'\\' => data.extend_from_slice(b"\\\\"),
                b'\t' => data.extend_from_slice(b"\\t"),
                b'\n' => data.extend_from_slice(b"\\n"),
                b'\r' => data.extend_from_slice(b"\\r"),
                _ => data.push(byte),
            }),
        }
        data.push(if index + 1 == rows.columns.len() { b'\n' } else { b'\t' });
    })?;
    Ok(data)
}

/// An array for each column.
pub(crate) fn as_arrays<'a>(
    table: &Table,
    rows: &Rows<'a>,
) -> Result<Vec<Vec<Option<Cow<'a, str>>>>, Error> {
    let mut arrays = vec![Vec::new(); rows.columns.len()];
    each_text(table, rows, |index, text| arrays[index].push(text)).map(|()| arrays)
}

pub(crate) fn column_list(table: &Table, columns: &[usize]) -> String {
    Vec::from_iter(columns.iter().map(|&place| quoted(&table.columns[place].name))).join(", ")
}

/// The statement that takes [`as_arrays`].
pub(crate) fn statement(
    target: &str,
    table: &Table,
    Rows { write, columns, .. }: &Rows<'_>,
) -> String {
    let list = |item: &dyn Fn(usize, String) -> Option<String>, between| {
        let items = columns
            .iter()
            .enumerate()
            .filter_map(|(index, &place)| item(index, quoted(&table.columns[place].name)));
        Vec::from_iter(items).join(between)
    };
    let (names, is_key) =
        (column_list(table, columns), |index: usize| table.key.contains(&columns[index]));
    // The casts have no lengths, since they would cut what is too long instead of refusing it.
    let casts = list(
        &|index, name| {
            Some(format!("{name}::{} AS {name}", table.columns[columns[index]].sql_type))
        },
        ", ",
    );
    let arrays = list(&|index, _| Some(format!("${}::text[]", index + 1)), ", ");
    let given = format!("SELECT {casts} FROM unnest({arrays}) AS u({names})");
    let same_key =
        list(&|index, name| is_key(index).then(|| format!("t.{name} = excluded.{name}")), " AND ");
    let changes =
        list(&|index, name| (!is_key(index)).then(|| format!("{name} = excluded.{name}")), ", ");
    let insert = format!("INSERT INTO {target} ({names}) OVERRIDING SYSTEM VALUE");
    let key = column_list(table, &table.key);
    match write {
        Write::Delete => {
            format!("DELETE FROM {target} AS t USING ({given}) AS excluded WHERE {same_key}")
        }
        _ if changes.is_empty() => format!("{insert} {given} ON CONFLICT ({key}) DO NOTHING"),
        // An upsert would fail on a required column that it lacks, before it found the conflict.
        Write::Patch => format!(
            "WITH excluded AS ({given}), changed AS (UPDATE {target} AS t SET {changes} FROM excluded WHERE {same_key}) \
             {insert} SELECT * FROM excluded WHERE NOT EXISTS (SELECT FROM {target} AS t WHERE {same_key})"
        ),
        _ => format!("{insert} {given} ON CONFLICT ({key}) DO UPDATE SET {changes}"),
    }
}
