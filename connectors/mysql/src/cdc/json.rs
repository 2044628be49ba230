//! MySQL's binary JSON, as the text that the server would print for it.

use std::io::{self, Write};

use mysql_common::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar, Value};

/// The server writes a number with an exponent once its point is further than this from its start.
const MAX_PLAIN_DIGITS: i32 = 15;

pub(super) fn text_of(value: Value<'_>) -> io::Result<Vec<u8>> {
    let mut output = Vec::new();
    write(value.parse()?, &mut output).map(|()| output)
}

fn write(value: JsonDom, output: &mut Vec<u8>) -> io::Result<()> {
    let (items, close) = match value {
        JsonDom::Container(JsonContainer::Array(items)) => {
            output.push(b'[');
            (Vec::from_iter(items.into_iter().map(|item| (None, item))), b"]")
        }
        JsonDom::Container(JsonContainer::Object(fields)) => {
            output.push(b'{');
            let mut fields = Vec::from_iter(fields.into_iter().map(|(key, it)| (Some(key), it)));
            fields.sort_by_key(|(key, _)| key.as_ref().map(String::len));
            (fields, b"}")
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => {
            return write!(output, "{number}");
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) => {
            return output.write_all(double_text(number).as_bytes());
        }
        JsonDom::Scalar(other) => {
            return Ok(serde_json::to_writer(output, &serde_json::Value::from(other))?);
        }
    };
    for (index, (key, item)) in items.into_iter().enumerate() {
        output.extend_from_slice(if index > 0 { b", " } else { b"" });
        if let Some(key) = key {
            write!(output, "{}: ", serde_json::json!(key))?;
        }
        write(item, output)?;
    }
    output.write_all(close)
}

fn double_text(number: f64) -> String {
    let (scientific, plain) = (format!("{number:e}"), number.to_string());
    let exponent = scientific.rsplit('e').next().and_then(|it| it.parse().ok()).unwrap_or(0);
    match plain.contains('.') {
        true if exponent >= -MAX_PLAIN_DIGITS => plain,
        false if exponent < MAX_PLAIN_DIGITS => plain + ".0",
        _ => scientific,
    }
}

/// Without the spaces between its tokens.
pub(super) fn compact(text: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_kept = |&c: &char| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_quoted || c != ' '
    };
    text.chars().filter(is_kept).collect()
}
