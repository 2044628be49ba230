//! A column's type in Parquet, and its values there.

use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::{Date, DateTime, Time, date};
use millstream_connect::Message;
use millstream_connect::kit::json::{Cell, Shape};
use millstream_connect::kit::types::{ColumnType, Scalar, unscaled};
use millstream_core::Error;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedColumnWriter;
use parquet::schema::types::Type;

use crate::parquet_writer::{time_of, unwritable};

/// Few readers have decimals with more digits, so those are text.
const MAX_PRECISION: u16 = 38;
const EPOCH: Date = date(1970, 1, 1);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Typed(ColumnType),
    /// Any value, as its JSON.
    AnyJson,
}

impl Kind {
    fn parts(self) -> (Option<Scalar>, bool) {
        match self {
            Self::Typed(ColumnType { scalar, is_array }) => (Some(scalar), is_array),
            Self::AnyJson => (None, false),
        }
    }

    pub(crate) fn field(self, name: &str) -> Result<Type, ParquetError> {
        let ((scalar, is_array), micros) = (self.parts(), TimeUnit::MICROS);
        let item = |physical, logical| {
            Type::primitive_type_builder(if is_array { "element" } else { name }, physical)
                .with_repetition(Repetition::OPTIONAL)
                .with_logical_type(logical)
        };
        let item = match scalar.unwrap_or(Scalar::Json) {
            Scalar::Boolean => item(Physical::BOOLEAN, None),
            Scalar::SmallInt | Scalar::Integer => item(Physical::INT32, None),
            Scalar::BigInt => item(Physical::INT64, None),
            Scalar::Real => item(Physical::FLOAT, None),
            Scalar::Double => item(Physical::DOUBLE, None),
            Scalar::Decimal(Some((precision @ 1..=MAX_PRECISION, scale))) => {
                let (precision, scale) = (precision.into(), scale.into());
                let item = item(Physical::BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)));
                item.with_precision(precision).with_scale(scale)
            }
            Scalar::Date => item(Physical::INT32, Some(LogicalType::Date)),
            Scalar::Time => item(Physical::INT64, Some(LogicalType::time(false, micros))),
            Scalar::Timestamp => item(Physical::INT64, Some(LogicalType::timestamp(false, micros))),
            Scalar::TimestampTz => {
                item(Physical::INT64, Some(LogicalType::timestamp(true, micros)))
            }
            Scalar::Bytes => item(Physical::BYTE_ARRAY, None),
            Scalar::Json | Scalar::Jsonb => item(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
            _ => item(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        if !is_array {
            return item.build();
        }
        let group = |name, repetition, inner: Type| {
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_fields(vec![Arc::new(inner)])
        };
        let list = group("list", Repetition::REPEATED, item.build()?).build()?;
        group(name, Repetition::OPTIONAL, list).with_logical_type(Some(LogicalType::List)).build()
    }
}

/// One column of one row group.
pub(crate) struct Values<'a> {
    pub(crate) name: &'a str,
    /// Each with its row. Nulls are left out.
    pub(crate) cells: &'a [(usize, Cell<'a>)],
    pub(crate) rows: Range<usize>,
    pub(crate) messages: &'a [&'a Message],
}

fn parsed<T: std::str::FromStr>(cell: Cell<'_>) -> Option<T> {
    cell.text().ok()??.parse().ok()
}

fn micros(since: jiff::SignedDuration) -> Option<i64> {
    since.as_micros().try_into().ok()
}

impl Values<'_> {
    pub(crate) fn write(
        &self,
        kind: Kind,
        writer: SerializedColumnWriter<'_>,
    ) -> Result<(), Error> {
        let (scalar, is_array) = kind.parts();
        let column = (writer, is_array);
        let bytes = |column, what, convert: &dyn Fn(&str) -> Option<Vec<u8>>| {
            self.write_as::<ByteArrayType>(column, what, |it| {
                convert(&it.text().ok()??).map(ByteArray::from)
            })
        };
        let Some(scalar) = scalar else {
            return self.write_as::<ByteArrayType>(column, "JSON", |it| Some(it.0.into()));
        };
        match scalar {
            Scalar::Boolean => {
                self.write_as::<BoolType>(column, "true or false", |it| it.0.parse().ok())
            }
            Scalar::SmallInt | Scalar::Integer => {
                self.write_as::<Int32Type>(column, "a whole number of 32 bits", parsed)
            }
            Scalar::BigInt => {
                self.write_as::<Int64Type>(column, "a whole number of 64 bits", parsed)
            }
            Scalar::Real => self.write_as::<FloatType>(column, "a number", parsed),
            Scalar::Double => self.write_as::<DoubleType>(column, "a number", parsed),
            Scalar::Decimal(Some((1..=MAX_PRECISION, scale))) => {
                bytes(column, "a decimal of its type", &|text| unscaled(text, scale))
            }
            Scalar::Date => self.write_as::<Int32Type>(column, "a date", |it| {
                (parsed::<Date>(it)?.duration_since(EPOCH).as_hours() / 24).try_into().ok()
            }),
            Scalar::Time => self.write_as::<Int64Type>(column, "a time of day", |it| {
                micros(parsed::<Time>(it)?.duration_since(Time::midnight()))
            }),
            Scalar::Timestamp => self.write_as::<Int64Type>(column, "a time", |it| {
                micros(parsed::<DateTime>(it)?.duration_since(EPOCH.into()))
            }),
            Scalar::TimestampTz => self
                .write_as::<Int64Type>(column, "a time", |it| Some(time_of(it)?.as_microsecond())),
            Scalar::Bytes => bytes(column, "base64", &|text| BASE64_STANDARD.decode(text).ok()),
            // Readers refuse a whole file for one value that is not JSON.
            Scalar::Json | Scalar::Jsonb => self.write_as::<ByteArrayType>(column, "JSON", |it| {
                Some(if it.is_unavailable() { it.0.into() } else { (*it.text().ok()??).into() })
            }),
            _ => bytes(column, "text", &|text| Some(text.into())),
        }
    }

    fn write_as<T: DataType>(
        &self,
        (mut writer, is_array): (SerializedColumnWriter<'_>, bool),
        what: &str,
        convert: impl Fn(Cell<'_>) -> Option<T::T>,
    ) -> Result<(), Error> {
        // How much of the way to each value exists, and whether it continues a list.
        let (mut depths, mut continues) = (Vec::with_capacity(self.rows.len()), Vec::new());
        let (mut values, mut cells) =
            (Vec::with_capacity(self.cells.len()), self.cells.iter().peekable());
        for row in self.rows.clone() {
            let unfit = |cell: Cell<'_>, what| {
                let problem = format!("{:.40} in the field {} is not {what}", cell.0, self.name);
                self.messages[row]
                    .reject(format!("{problem}; `types` can make the column a string"))
            };
            let mut take = |cell: Cell<'_>| {
                convert(cell).map(|it| values.push(it)).ok_or_else(|| unfit(cell, what))
            };
            let first = depths.len();
            match cells.next_if(|(at, _)| *at == row).map(|&(_, cell)| cell) {
                None => depths.push(0),
                Some(cell) if !is_array => depths.push(take(cell).map(|()| 1)?),
                Some(cell) => {
                    let items = cell.items().map_err(|_| unfit(cell, "an array"))?;
                    depths.extend(items.is_empty().then_some(1));
                    for item in items {
                        depths.push(match item.shape() {
                            Shape::Null => 2,
                            Shape::Array => return Err(unfit(cell, "an array of one dimension")),
                            _ => take(item).map(|()| 3)?,
                        });
                    }
                }
            }
            continues
                .extend((first..depths.len()).filter(|_| is_array).map(|it| i16::from(it > first)));
        }
        let continues = is_array.then_some(&continues[..]);
        writer.typed::<T>().write_batch(&values, Some(&depths), continues).map_err(unwritable)?;
        writer.close().map_err(unwritable)
    }
}
