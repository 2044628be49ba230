//! Single values, as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use millstream_security::Secret;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A number, a truth value, text, or a list of those with commas between.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text(pub String);

impl Text {
    pub(crate) fn items(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

struct AnyText;

macro_rules! as_text {
    ($($method:ident $type:ty,)*) => {$(
        fn $method<E>(self, value: $type) -> Result<Text, E> {
            Ok(Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyText {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a list of values (in TOML, put a name with dots in quotes)")
    }

    as_text! { visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str, }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Text, A::Error> {
        let items =
            std::iter::from_fn(|| items.next_element().map(|it| it.map(|Text(it)| it)).transpose());
        Ok(Text(items.collect::<Result<Vec<_>, _>>()?.join(",")))
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyText)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.parse::<i64>() {
            Ok(number) if number.to_string() == self.0 => serializer.serialize_i64(number),
            _ => serializer.serialize_str(&self.0),
        }
    }
}

/// Kubernetes has no other way to say "a value of any type".
impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// Bytes a second, written as a number or as `10MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Text")]
#[schemars(with = "Text")]
pub struct Rate(pub u64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A float holds this much exactly, and the protocol has floats.
        let bytes = text.trim().trim_end_matches("/s").parse().map(|ByteSize(it)| it).ok();
        let bytes = bytes.filter(|bytes| (1..=1 << 53).contains(bytes));
        bytes
            .map(Self)
            .ok_or_else(|| format!("{text:.40?} is not a rate in bytes a second, such as 10MB"))
    }
}

impl TryFrom<Text> for Rate {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        text.parse()
    }
}

/// Text that no error repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Password(pub Secret);

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| D::Error::custom("a password is text in quotes"))?;
        Ok(Self(Secret::new(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::Rate;

    #[test]
    fn rates_take_units() {
        let rates = ["500", "2kB", "1.5MiB/s", "3 G"].map(|text| text.parse::<Rate>().unwrap().0);
        assert_eq!(rates, [500, 2000, 3 << 19, 3_000_000_000]);
        for text in ["0", "-1", "", "MB", "5 apples", "1e99", "inf"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
