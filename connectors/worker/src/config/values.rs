//! Lengths of time and sizes, as people write them.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MAX_PERIOD: Duration = Duration::from_hours(24 * 366);
const UNITS: [(&str, usize); 7] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KB", 1000),
    ("B", 1),
];

/// A setting such as `500ms`, `30s` or `2h`, of up to a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Period(pub Duration);

impl Period {
    /// This many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let period = text.parse::<SignedDuration>().ok().and_then(|it| it.try_into().ok());
        let problem =
            || format!("{text:.40?} is not a time such as 500ms, 30s or 2h, up to a year");
        period.filter(|&period| period <= MAX_PERIOD).map(Self).ok_or_else(problem)
    }
}

impl From<Period> for String {
    fn from(Period(period): Period) -> Self {
        format!("{:#}", SignedDuration::try_from(period).unwrap_or(SignedDuration::MAX))
    }
}

/// A setting such as `64MiB`, `1 MB` or `4096`, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Size(pub usize);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (number, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = if unit.is_empty() { "B" } else { unit.trim() };
        let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let bytes = unit.and_then(|(_, bytes)| number.parse::<usize>().ok()?.checked_mul(*bytes));
        bytes.map(Self).ok_or_else(|| format!("{text:.40?} is not a size such as 512KiB or 64MiB"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS.iter().filter(|(_, bytes)| self.0.is_multiple_of(*bytes));
        let (unit, bytes) =
            whole.max_by_key(|(_, bytes)| bytes).expect("every size is whole bytes");
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

macro_rules! described_as {
    ($type:ident, $format:literal) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "format": $format })
            }
        }
    };
}

described_as!(Period, "duration");
described_as!(Size, "size");
