//! The rows of a Parquet file, as JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::json;

pub(crate) type Rows = Box<dyn Iterator<Item = Result<Bytes, ParquetError>> + Send>;

pub(crate) fn rows(file: Bytes) -> Result<Rows, ParquetError> {
    let reader = SerializedFileReader::new(file)?;
    let fields = reader.metadata().file_metadata().schema().get_fields().iter();
    let is_json = Vec::from_iter(
        fields.map(|field| field.get_basic_info().converted_type() == ConvertedType::JSON),
    );
    Ok(Box::new(RowIter::from_file_into(Box::new(reader)).map(move |row| {
        let row = row?;
        let fields =
            row.get_column_iter().zip(&is_json).map(|((name, field), is_json)| match field {
                Field::Str(json) if *is_json => (name.clone(), json.clone()),
                _ => (name.clone(), text_of(field)),
            });
        Ok(object(fields).into())
    })))
}

fn object(fields: impl Iterator<Item = (String, String)>) -> String {
    format!(
        "{{{}}}",
        Vec::from_iter(fields.map(|(name, value)| format!("{}:{value}", json!(name)))).join(",")
    )
}

fn text_of(field: &Field) -> String {
    let time = |time: Result<jiff::Timestamp, _>, raw: i64| {
        time.map_or(raw.to_string(), |it| format!("\"{it}\""))
    };
    match field {
        Field::Null => "null".into(),
        Field::Double(number) if number.is_finite() => json!(number).to_string(),
        Field::Float(number) if number.is_finite() => format!("{number:?}"),
        Field::Str(text) => json!(text).to_string(),
        Field::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)).to_string(),
        Field::TimestampMillis(millis) => time(jiff::Timestamp::from_millisecond(*millis), *millis),
        Field::TimestampMicros(micros) => time(jiff::Timestamp::from_microsecond(*micros), *micros),
        Field::Group(row) => {
            object(row.get_column_iter().map(|(name, field)| (name.clone(), text_of(field))))
        }
        Field::ListInternal(list) => {
            format!("[{}]", Vec::from_iter(list.elements().iter().map(text_of)).join(","))
        }
        Field::MapInternal(map) => object(map.entries().iter().map(|(key, value)| match key {
            Field::Str(key) => (key.clone(), text_of(value)),
            _ => (key.to_string(), text_of(value)),
        })),
        Field::Bool(_) | Field::Byte(_) | Field::Short(_) | Field::Int(_) | Field::Long(_) => {
            field.to_string()
        }
        Field::UByte(_) | Field::UShort(_) | Field::UInt(_) | Field::ULong(_) => field.to_string(),
        // Decimals, dates, times of day, and numbers that JSON lacks.
        _ => json!(field.to_string()).to_string(),
    }
}
