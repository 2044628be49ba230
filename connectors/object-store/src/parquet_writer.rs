//! JSON rows as a Parquet file, with a column for each field.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use millstream_connect::Message;
use millstream_connect::kit::json::{Cell, MAX_FIELDS, Row, Shape};
use millstream_connect_sql::Inferred;
use millstream_core::{Error, ErrorKind};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use schemars::JsonSchema;
use serde::Deserialize;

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

fn unwritable(cause: ParquetError) -> Error {
    Error::new(ErrorKind::Codec, cause)
}

pub(crate) fn encode(
    messages: &[&Message],
    types: &BTreeMap<String, ColumnType>,
) -> Result<Vec<u8>, Error> {
    let mut columns = IndexMap::<_, Column<'_>>::new();
    for (row, message) in messages.iter().enumerate() {
        let fields = Row::parse(message.value.as_deref().unwrap_or_default())
            .map_err(|it| message.reject(it))?;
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
    let kinds = Vec::from_iter(
        columns
            .iter()
            .map(|(name, it)| types.get(&**name).copied().unwrap_or_else(|| it.inferred_type())),
    );
    let fields = columns.keys().zip(&kinds).map(|(name, kind)| field(name, *kind).map(Arc::new));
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
            match kind {
                ColumnType::Boolean => {
                    values.write::<BoolType>(writer, "true or false", |it| it.0.parse().ok())
                }
                ColumnType::Integer => {
                    values.write::<Int64Type>(writer, "a whole number of 64 bits", |it| {
                        it.text().ok()??.parse().ok()
                    })
                }
                ColumnType::Number => values
                    .write::<DoubleType>(writer, "a number", |it| it.text().ok()??.parse().ok()),
                ColumnType::Timestamp => values
                    .write::<Int64Type>(writer, "a time", |it| Some(time_of(it)?.as_microsecond())),
                ColumnType::String => values.write::<ByteArrayType>(writer, "text", |it| {
                    Some(ByteArray::from(&*it.text().ok()??))
                }),
                ColumnType::Json => {
                    values.write::<ByteArrayType>(writer, "JSON", |it| Some(it.0.into()))
                }
            }?;
        }
        group.close().map_err(unwritable)?;
    }
    file.into_inner().map_err(unwritable)
}

fn field(name: &str, kind: ColumnType) -> Result<Type, ParquetError> {
    let (physical, logical) = match kind {
        ColumnType::Boolean => (Physical::BOOLEAN, None),
        ColumnType::Integer => (Physical::INT64, None),
        ColumnType::Number => (Physical::DOUBLE, None),
        ColumnType::Timestamp => {
            (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
        }
        ColumnType::String => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        ColumnType::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    Type::primitive_type_builder(name, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical)
        .build()
}

/// One column of one row group.
struct Values<'a> {
    name: &'a str,
    cells: &'a [(usize, Cell<'a>)],
    rows: std::ops::Range<usize>,
    messages: &'a [&'a Message],
}

impl Values<'_> {
    fn write<T: DataType>(
        &self,
        mut writer: SerializedColumnWriter<'_>,
        what: &str,
        convert: impl Fn(Cell<'_>) -> Option<T::T>,
    ) -> Result<(), Error> {
        let (mut is_present, mut values) =
            (vec![0; self.rows.len()], Vec::with_capacity(self.cells.len()));
        for &(row, cell) in self.cells {
            let unfit = || {
                self.messages[row]
                    .reject(format!("{:.40} in the field {} is not {what}", cell.0, self.name))
            };
            values.push(convert(cell).ok_or_else(unfit)?);
            is_present[row - self.rows.start] = 1;
        }
        writer.typed::<T>().write_batch(&values, Some(&is_present), None).map_err(unwritable)?;
        writer.close().map_err(unwritable)
    }
}
