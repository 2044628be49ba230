//! The types of a row's columns, which travel with it in a header.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use num_bigint::BigInt;
use serde_json::json;

use super::json::Row;
use crate::Message;

/// Its value is a JSON object from each column's name to its type. A later format gets another name.
pub const HEADER: &str = "millstream.types";

/// A type of single values. Most are SQL's own, and print as PostgreSQL spells them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum Scalar {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    /// With its precision and scale, if it has any.
    Decimal(Option<(u16, u16)>),
    Text,
    Varchar(u32),
    Char(u32),
    Uuid,
    Json,
    Jsonb,
    Bytes,
    Bits,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    /// MySQL's `TIME`, which can be negative or longer than a day.
    Elapsed,
}

const NAMES: [(Scalar, &str); 20] = [
    (Scalar::Boolean, "boolean"),
    (Scalar::SmallInt, "smallint"),
    (Scalar::Integer, "integer"),
    (Scalar::BigInt, "bigint"),
    (Scalar::Real, "real"),
    (Scalar::Double, "float8"),
    (Scalar::Decimal(None), "numeric"),
    (Scalar::Text, "text"),
    (Scalar::Uuid, "uuid"),
    (Scalar::Json, "json"),
    (Scalar::Jsonb, "jsonb"),
    (Scalar::Bytes, "bytea"),
    (Scalar::Bits, "varbit"),
    (Scalar::Date, "date"),
    (Scalar::Time, "time"),
    (Scalar::TimeTz, "timetz"),
    (Scalar::Timestamp, "timestamp"),
    (Scalar::TimestampTz, "timestamptz"),
    (Scalar::Interval, "interval"),
    (Scalar::Elapsed, "elapsed"),
];

impl Scalar {
    /// The digits before and after the point, of a type with a fixed number of them.
    fn digits(self) -> Option<(u16, u16)> {
        match self {
            Self::SmallInt => Some((5, 0)),
            Self::Integer => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(size) => size.map(|(precision, scale)| (precision - scale, scale)),
            _ => None,
        }
    }

    fn and(self, other: Self) -> Self {
        use Scalar::*;
        let widest = |ladder: &[Self]| {
            let [own, other] = [self, other].map(|it| ladder.iter().position(|&step| step == it));
            Some(ladder[own?.max(other?)])
        };
        let ladders: [&[Self]; 5] = [
            &[SmallInt, Integer, BigInt],
            &[SmallInt, Integer, Real, Double],
            &[Date, Timestamp, TimestampTz],
            &[Json, Jsonb],
            &[Time, Elapsed],
        ];
        let is_number =
            |it: Self| it.digits().is_some() || matches!(it, Real | Double | Decimal(_));
        match (self, other, self.digits().zip(other.digits())) {
            _ if self == other => self,
            (Integer, Real, _) | (Real, Integer, _) => Double,
            _ if let Some(widest) = ladders.into_iter().find_map(widest) => widest,
            (.., Some((own, other))) => {
                let scale = own.1.max(other.1);
                Decimal(own.0.max(other.0).checked_add(scale).map(|precision| (precision, scale)))
            }
            _ if is_number(self) && is_number(other) => Decimal(None),
            (Varchar(own) | Char(own), Varchar(other) | Char(other), _) => Varchar(own.max(other)),
            _ => Text,
        }
    }
}

/// A column's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnType {
    /// That of its values, or of their items.
    pub scalar: Scalar,
    /// Whether its values are arrays.
    pub is_array: bool,
}

impl ColumnType {
    /// A type, or an array of it.
    pub const fn new(scalar: Scalar, is_array: bool) -> Self {
        Self { scalar, is_array }
    }

    /// One that holds the values of both, which at worst is text.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match self.is_array == other.is_array {
            true => Self::new(self.scalar.and(other.scalar), self.is_array),
            false => Self::new(Scalar::Text, false),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar {
            Scalar::Decimal(Some((precision, scale))) => write!(f, "numeric({precision},{scale})")?,
            Scalar::Varchar(length) => write!(f, "varchar({length})")?,
            Scalar::Char(length) => write!(f, "char({length})")?,
            plain => {
                f.write_str(NAMES.iter().find(|it| it.0 == plain).map_or("text", |it| it.1))?
            }
        }
        f.write_str(if self.is_array { "[]" } else { "" })
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, is_array) = text.strip_suffix("[]").map_or((text, false), |name| (name, true));
        let scalar = || match name.strip_suffix(')').and_then(|it| it.split_once('(')) {
            Some(("varchar", length)) => length.parse().ok().map(Scalar::Varchar),
            Some(("char", length)) => length.parse().ok().map(Scalar::Char),
            Some(("numeric", size)) => {
                let (precision, scale) = size.split_once(',')?;
                let size: (u16, u16) = (precision.parse().ok()?, scale.parse().ok()?);
                (size.1 <= size.0).then_some(Scalar::Decimal(Some(size)))
            }
            _ => NAMES.iter().find(|it| it.1 == name).map(|it| it.0),
        };
        let unknown = || {
            format!("its header {HEADER} has the type {text:.40?}, which needs a newer Millstream")
        };
        scalar().map(|scalar| Self::new(scalar, is_array)).ok_or_else(unknown)
    }
}

/// The header's value.
pub fn encode<'a>(columns: impl Iterator<Item = (&'a str, ColumnType)>) -> Bytes {
    let pairs = columns.map(|(name, column_type)| format!("{}:\"{column_type}\"", json!(name)));
    format!("{{{}}}", Vec::from_iter(pairs).join(",")).into()
}

fn decode(header: &[u8]) -> Result<Vec<(String, ColumnType)>, String> {
    let Row(fields) =
        Row::parse(header).map_err(|problem| format!("its header {HEADER}: {problem}"))?;
    let typed = fields
        .into_iter()
        .map(|(name, it)| Ok((name.into(), it.text()?.unwrap_or_default().parse()?)));
    typed.collect()
}

fn header_of(message: &Message) -> Option<&Bytes> {
    message.headers.iter().find(|(name, _)| name == HEADER)?.1.as_ref()
}

/// Whether the message says what types it has.
pub fn is_typed(message: &Message) -> bool {
    header_of(message).is_some()
}

/// Every column that the messages declare, in order, with a type that holds all that it has had.
pub fn declared<'a>(
    messages: impl IntoIterator<Item = &'a Message>,
) -> Result<Vec<(String, ColumnType)>, millstream_core::Error> {
    let (mut columns, mut last) = (Vec::<(String, ColumnType)>::new(), None);
    for message in messages {
        let Some(header) = header_of(message).filter(|&it| last.replace(it) != Some(it)) else {
            continue;
        };
        for (name, column_type) in decode(header).map_err(|problem| message.reject(problem))? {
            match columns.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => *known = known.and(column_type),
                None => columns.push((name, column_type)),
            }
        }
    }
    Ok(columns)
}

/// Stops declaring the columns that `is_changed` picks.
pub(crate) fn forget(message: &mut Message, is_changed: impl Fn(&str) -> bool) {
    let Some(columns) = header_of(message).map(|header| decode(header).unwrap_or_default()) else {
        return;
    };
    message.headers.retain(|(name, _)| name != HEADER);
    let kept =
        Vec::from_iter(columns.iter().filter(|it| !is_changed(&it.0)).map(|it| (&*it.0, it.1)));
    message
        .headers
        .extend((!kept.is_empty()).then(|| (HEADER.into(), Some(encode(kept.into_iter())))));
}

/// A decimal times ten to the `scale`, in big-endian two's complement, if that is a whole number.
pub fn unscaled(text: &str, scale: u16) -> Option<Vec<u8>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let number: BigInt = format!("{whole}{fraction:0<scale$}").parse().ok()?;
    (fraction.len() <= scale).then(|| number.to_signed_bytes_be())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_types_join_in_one_that_holds_both() {
        for (a, b, both) in [
            ("integer", "bigint", "bigint"),
            ("integer", "real", "float8"),
            ("bigint", "float8", "numeric"),
            ("numeric(6,2)", "numeric(5,4)", "numeric(8,4)"),
            ("integer", "numeric(6,2)", "numeric(12,2)"),
            ("varchar(5)", "char(9)", "varchar(9)"),
            ("date[]", "timestamp[]", "timestamp[]"),
            ("uuid", "integer", "text"),
            ("text[]", "text", "text"),
        ] {
            let [a, b] = [a, b].map(|it| it.parse::<ColumnType>().unwrap());
            assert_eq!([a.and(b), b.and(a)].map(|it| it.to_string()), [both; 2]);
        }
        assert!("numeric(1,2)".parse::<ColumnType>().is_err());
    }
}
