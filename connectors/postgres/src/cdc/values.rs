//! A column's values as JSON, from the text that the server prints.

use millstream_connect::kit::types::{ColumnType, Scalar};
use millstream_connect_cdc::ValueFormat;
use millstream_connect_cdc::forms::{self, UNAVAILABLE, write_bytes, write_text};

/// A type modifier counts a header of this size.
const MODIFIER_OFFSET: i32 = 4;
const MAX_TIME_DIGITS: u8 = 6;

/// The types that Debezium writes as text, besides those of text, enums and ranges.
const DEBEZIUM_TEXTS: [&str; 12] = [
    "char", "cidr", "citext", "inet", "ltree", "macaddr", "macaddr8", "name", "text", "tsvector",
    "varchar", "xml",
];

/// A type, with domains and arrays taken off.
pub(super) struct BaseType<'a> {
    pub(super) name: &'a str,
    /// As `pg_type.typtype` has it.
    pub(super) class: u8,
    /// For `money`, its scale.
    pub(super) modifier: i32,
    /// Between the items, if it was an array.
    pub(super) delimiter: Option<char>,
}

/// Text that needs work before it is like any other database's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quirk {
    None,
    Money,
    Hstore,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Kind {
    format: ValueFormat,
    scalar: Scalar,
    digits: u8,
    quirk: Quirk,
    delimiter: Option<char>,
    is_recognised: bool,
}

impl Kind {
    pub(super) fn new(format: ValueFormat, base: &BaseType<'_>) -> Self {
        let &BaseType { name, class, modifier, delimiter } = base;
        let length = u32::try_from(modifier - MODIFIER_OFFSET).ok();
        let decimal = length.map(|it| ((it >> 16) as u16, it as u16));
        let scalar = match if class == b'b' { name } else { "" } {
            "bool" => Scalar::Boolean,
            "int2" => Scalar::SmallInt,
            "int4" => Scalar::Integer,
            "int8" | "oid" => Scalar::BigInt,
            "float4" => Scalar::Real,
            "float8" => Scalar::Double,
            // A scale that is negative or over the precision is one that few others can have.
            "numeric" => Scalar::Decimal(decimal.filter(|(precision, scale)| scale <= precision)),
            "money" => Scalar::Decimal(Some((19, modifier as u16))),
            "varchar" => length.map_or(Scalar::Text, Scalar::Varchar),
            "bpchar" => length.map_or(Scalar::Text, Scalar::Char),
            "uuid" => Scalar::Uuid,
            "json" => Scalar::Json,
            "jsonb" | "hstore" => Scalar::Jsonb,
            "bytea" => Scalar::Bytes,
            "date" => Scalar::Date,
            "time" => Scalar::Time,
            "timetz" => Scalar::TimeTz,
            "timestamp" => Scalar::Timestamp,
            "timestamptz" => Scalar::TimestampTz,
            "interval" => Scalar::Interval,
            "bit" if modifier == 1 => Scalar::Boolean,
            "bit" | "varbit" => Scalar::Bits,
            _ => Scalar::Text,
        };
        let quirk = match (name, scalar) {
            ("money", Scalar::Decimal(_)) => Quirk::Money,
            ("hstore", Scalar::Jsonb) => Quirk::Hstore,
            _ => Quirk::None,
        };
        let is_recognised = scalar != Scalar::Text
            || matches!(class, b'e' | b'r')
            || name == "bpchar"
            || DEBEZIUM_TEXTS.contains(&name);
        let digits = u8::try_from(modifier).unwrap_or(MAX_TIME_DIGITS).min(MAX_TIME_DIGITS);
        Self { format, scalar, digits, quirk, delimiter, is_recognised }
    }

    /// `None` if the column is left out.
    pub(super) fn column_type(&self) -> Option<ColumnType> {
        let column_type = ColumnType::new(self.scalar, self.delimiter.is_some());
        (self.is_recognised || self.format == ValueFormat::Readable).then_some(column_type)
    }

    /// Gives `None` if the text is not as the server prints it.
    #[inline]
    pub(super) fn write(&self, text: &str, output: &mut Vec<u8>) -> Option<()> {
        let Some(delimiter) = self.delimiter else { return self.write_item(text, output) };
        // What comes before is the bounds, if they do not start at 1.
        let mut rest = &text[text.find('{')?..];
        while let Some(next) = rest.chars().next() {
            let punctuation = match next {
                '{' => b'[',
                '}' => b']',
                _ if next == delimiter => b',',
                '"' => {
                    self.write_item(&take_quoted(&mut rest)?, output)?;
                    continue;
                }
                _ => {
                    let (item, after) = rest.split_at(rest.find([delimiter, '}'])?);
                    match item {
                        "NULL" => output.extend_from_slice(b"null"),
                        _ => self.write_item(item, output)?,
                    }
                    rest = after;
                    continue;
                }
            };
            output.push(punctuation);
            rest = &rest[1..];
        }
        Some(())
    }

    #[inline]
    fn write_item(&self, text: &str, output: &mut Vec<u8>) -> Option<()> {
        let mut write = |text| forms::write(self.format, (self.scalar, self.digits), text, output);
        match (self.quirk, self.scalar) {
            (Quirk::Money, Scalar::Decimal(Some((_, scale)))) => write(&amount(text, scale.into())),
            (Quirk::Hstore, _) => write(&hstore_json(text)?),
            (_, Scalar::Bytes) => {
                write_bytes(&hex::decode(text.strip_prefix("\\x")?).ok()?, output)
            }
            _ => write(text),
        }
        Some(())
    }

    /// Stands for a large value that an update left alone.
    pub(super) fn write_unavailable(&self, output: &mut Vec<u8>) {
        let is_listed = self.delimiter.is_some() && self.format == ValueFormat::Debezium;
        output.extend(is_listed.then_some(b'['));
        match self.scalar {
            Scalar::Bytes => write_bytes(UNAVAILABLE.as_bytes(), output),
            _ => write_text(UNAVAILABLE, output),
        }
        output.extend(is_listed.then_some(b']'));
    }

    /// Stands for a column that an old row lacks. Debezium makes a value up if null is not allowed.
    pub(super) fn write_missing(&self, is_required: bool, output: &mut Vec<u8>) {
        if self.format == ValueFormat::Readable {
            return;
        }
        let zero = match self.scalar {
            _ if !is_required => return output.extend_from_slice(b"null"),
            _ if self.delimiter.is_some() => "{}",
            _ if self.quirk == Quirk::Hstore => "",
            Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Json | Scalar::Jsonb => {
                ""
            }
            Scalar::Uuid => "00000000-0000-0000-0000-000000000000",
            Scalar::Bytes => "\\x",
            Scalar::Date => "1970-01-01",
            Scalar::TimeTz => "00:00:00+00",
            Scalar::Timestamp => "1970-01-01 00:00:00",
            Scalar::TimestampTz => "1970-01-01 00:00:00+00",
            Scalar::Interval => "PT0S",
            _ => "0",
        };
        self.write(zero, output);
    }
}

/// The session prints `money` as dollars and cents, whatever scale its digits really have.
fn amount(text: &str, scale: usize) -> String {
    let digits = text.replace(|c: char| !c.is_ascii_digit(), "");
    let digits = format!("{:0>width$}", digits.trim_start_matches('0'), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let (sign, point) =
        (if text.starts_with('-') { "-" } else { "" }, if scale > 0 { "." } else { "" });
    format!("{sign}{whole}{point}{fraction}")
}

/// Takes text in double quotes, in which a backslash escapes.
fn take_quoted(text: &mut &str) -> Option<String> {
    let (mut chars, mut content) = (text.strip_prefix('"')?.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => content.push(chars.next()?),
            other => content.push(other),
        }
    }
    *text = chars.as_str();
    Some(content)
}

fn hstore_json(mut text: &str) -> Option<String> {
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let key = take_quoted(&mut text)?;
        text = text.strip_prefix("=>")?;
        let value = take_quoted(&mut text);
        text = text.trim_start_matches("NULL").trim_start_matches(", ");
        pairs.push(format!("{}:{}", serde_json::json!(key), serde_json::json!(value)));
    }
    Some(format!("{{{}}}", pairs.join(",")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn money_has_the_scale_of_its_currency() {
        let amounts = [("$1,012.34", 0), ("-$0.05", 2), ("$12.34", 3), ("$0.00", 0)];
        let amounts = amounts.map(|(text, scale)| super::amount(text, scale));
        assert_eq!(amounts, ["101234", "-0.05", "1.234", "0"]);
    }
}
