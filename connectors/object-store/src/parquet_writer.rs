//! JSON rows as a Parquet file, with a column for each field.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use millstream_connect::Message;
use millstream_connect::kit::json::{Cell, MAX_FIELDS, Row, Shape};
use millstream_connect::kit::types::{self, Scalar};
use millstream_connect_sql::Inferred;
use millstream_core::{Error, ErrorKind};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::parquet_columns::{Kind, Values};

const CHANGE_TIME: &str = "__time";
const ROWS_PER_GROUP: usize = 1 << 17;
/// Floating point has every whole number with up to this many digits.
const EXACT_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ColumnType {
    String,
    Integer,
    Number,
    Boolean,
    Timestamp,
    Json,
}

impl From<ColumnType> for Kind {
    fn from(chosen: ColumnType) -> Self {
        Self::Typed(types::ColumnType::new(
            match chosen {
                ColumnType::String => Scalar::Text,
                ColumnType::Integer => Scalar::BigInt,
                ColumnType::Number => Scalar::Double,
                ColumnType::Boolean => Scalar::Boolean,
                ColumnType::Timestamp => Scalar::TimestampTz,
                ColumnType::Json => return Self::AnyJson,
            },
            false,
        ))
    }
}

#[derive(Default)]
struct Column<'a> {
    /// Each with its row. Nulls are left out.
    cells: Vec<(usize, Cell<'a>)>,
    inferred: Option<Inferred>,
    has_long_integer: bool,
}

impl Column<'_> {
    /// Values of several types, and numbers that floating point would change, stay JSON.
    fn inferred_type(&self) -> ColumnType {
        match self.inferred {
            Some(Inferred::Boolean) => ColumnType::Boolean,
            Some(Inferred::Integer) => ColumnType::Integer,
            Some(Inferred::Float) if !self.has_long_integer => ColumnType::Number,
            _ if self.cells.iter().all(|(_, cell)| cell.shape() == Shape::Text) => {
                ColumnType::String
            }
            _ => ColumnType::Json,
        }
    }
}

/// A time in RFC 3339, or in milliseconds since 1970.
pub(crate) fn time_of(cell: Cell<'_>) -> Option<jiff::Timestamp> {
    match cell.shape() {
        Shape::Integer => jiff::Timestamp::from_millisecond(cell.0.parse().ok()?).ok(),
        _ => cell.text().ok()??.parse().ok(),
    }
}

pub(crate) fn unwritable(cause: ParquetError) -> Error {
    Error::new(ErrorKind::Codec, cause)
}

/// A change event whose types are known is its row, with what happened to it and when.
fn fields_of(message: &Message) -> Result<Row<'_>, String> {
    let event = Row::parse(message.value.as_deref().unwrap_or_default())?;
    let Some(op) = event.change().filter(|_| types::is_typed(message)) else { return Ok(event) };
    let row = event.get(if op == 'd' { "before" } else { "after" }).filter(|&it| it != Cell::NULL);
    let mut row = row.map(|it| Row::parse(it.0.as_bytes())).transpose()?.unwrap_or_default();
    let added = [("__op", event.get("op")), (CHANGE_TIME, event.find("source.ts_ms"))];
    row.0.extend(added.into_iter().filter_map(|(name, cell)| Some((name.into(), cell?))));
    Ok(row)
}

pub(crate) fn encode(
    messages: &[&Message],
    types: &BTreeMap<String, ColumnType>,
) -> Result<Vec<u8>, Error> {
    let declared = types::declared(messages.iter().copied())?;
    let columns = declared.iter().map(|(name, _)| (name.into(), Column::default()));
    let mut columns = IndexMap::<std::borrow::Cow<'_, str>, _>::from_iter(columns);
    for (row, message) in messages.iter().enumerate() {
        let fields = fields_of(message).map_err(|it| message.reject(it))?;
        for (index, (name, cell)) in fields.0.into_iter().enumerate() {
            let column = match columns.get_index_mut(index).filter(|(known, _)| **known == name) {
                Some((_, column)) => column,
                None => columns.entry(name).or_default(),
            };
            column.cells.pop_if(|(earlier, _)| *earlier == row);
            if let Some(inferred) = Inferred::of(cell) {
                column.inferred = Some(column.inferred.map_or(inferred, |it| it.and(inferred)));
                column.has_long_integer |=
                    inferred == Inferred::Integer && cell.0.len() > EXACT_DIGITS;
                column.cells.push((row, cell));
            }
        }
        if columns.is_empty() || columns.len() > MAX_FIELDS {
            return Err(message.reject(format!("a Parquet file takes 1 to {MAX_FIELDS} columns")));
        }
    }
    types.keys().for_each(|name| _ = columns.entry(name.into()).or_default());
    let kind = |(place, (name, column)): (usize, (&str, &Column<'_>))| match (
        types.get(name),
        declared.get(place),
    ) {
        (Some(&chosen), _) => chosen.into(),
        (None, Some(&(_, declared))) => Kind::Typed(declared),
        _ if name == CHANGE_TIME && !declared.is_empty() => ColumnType::Timestamp.into(),
        _ => column.inferred_type().into(),
    };
    let kinds: Vec<Kind> =
        columns.iter().map(|(name, it)| (&**name, it)).enumerate().map(kind).collect();
    let fields = columns.keys().zip(&kinds).map(|(name, kind)| kind.field(name).map(Arc::new));
    let schema = fields
        .collect::<Result<_, _>>()
        .and_then(|it| Type::group_type_builder("record").with_fields(it).build());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(
        Vec::new(),
        schema.map_err(unwritable)?.into(),
        properties.into(),
    )
    .map_err(unwritable)?;
    for first in (0..messages.len()).step_by(ROWS_PER_GROUP) {
        let (mut group, rows) = (
            file.next_row_group().map_err(unwritable)?,
            first..messages.len().min(first + ROWS_PER_GROUP),
        );
        for ((name, column), kind) in columns.iter().zip(&kinds) {
            let [start, end] =
                [rows.start, rows.end].map(|row| column.cells.partition_point(|(it, _)| *it < row));
            let values =
                Values { name, cells: &column.cells[start..end], rows: rows.clone(), messages };
            let writer = group.next_column().map_err(unwritable)?.expect("the schema has it");
            values.write(*kind, writer)?;
        }
        group.close().map_err(unwritable)?;
    }
    file.into_inner().map_err(unwritable)
}
