//! Reads a flat map of text as a serde type, and knows which key each error is about.

use std::fmt;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::Values;

#[derive(Debug)]
pub(crate) struct BadSetting {
    /// The connector, and where it was written.
    pub(crate) context: String,
    pub(crate) key: String,
    pub(crate) problem: String,
}

impl BadSetting {
    pub(crate) fn new(key: &str, problem: impl fmt::Display) -> Self {
        Self { context: String::new(), key: key.into(), problem: problem.to_string() }
    }

    fn under(mut self, name: &str) -> Self {
        self.key = if self.key.is_empty() { name.into() } else { format!("{name}.{}", self.key) };
        self
    }
}

impl fmt::Display for BadSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.context, &self.key].into_iter().filter(|part| !part.is_empty());
        parts.into_iter().try_for_each(|part| write!(f, "{part:.300}: "))?;
        f.write_str(&self.problem)
    }
}

impl std::error::Error for BadSetting {}

impl de::Error for BadSetting {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::new("", problem)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(field, "this setting is required")
    }

    fn unknown_variant(given: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format_args!("{given:.40?} is not one of {}", known.join(", ")))
    }
}

/// `also_known` are keys that something else reads, to suggest in place of a wrong one.
pub(crate) fn read<T: DeserializeOwned>(
    values: &Values,
    also_known: &[&str],
) -> Result<T, BadSetting> {
    let entries = values.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    T::deserialize(Node { entries, also_known })
}

/// The entries under one key, by the rest of their keys. A plain value has the rest "".
struct Node<'a> {
    entries: Vec<(&'a str, &'a str)>,
    also_known: &'a [&'a str],
}

impl<'a> Node<'a> {
    fn leaf(value: &'a str) -> Self {
        Self { entries: vec![("", value)], also_known: &[] }
    }

    fn text(&self) -> Result<&'a str, BadSetting> {
        match self.entries[..] {
            [("", text)] => Ok(text),
            _ => Err(de::Error::custom("it takes one value, not a table")),
        }
    }

    fn parse<T: std::str::FromStr>(&self, what: &str) -> Result<T, BadSetting> {
        let text = self.text()?;
        let parsed = text.trim().to_ascii_lowercase().parse();
        parsed.map_err(|_| de::Error::custom(format_args!("{text:.40?} is not {what}")))
    }

    fn check_is_table(&self) -> Result<(), BadSetting> {
        match self.entries.iter().any(|(key, _)| key.is_empty()) {
            true => Err(de::Error::custom("it takes a table of settings, not one value")),
            false => Ok(()),
        }
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident $what:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
            visitor.$visit(self.parse($what)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Node<'_> {
    type Error = BadSetting;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        visitor.visit_str(self.text()?)
    }

    parsed! {
        deserialize_bool visit_bool "true or false",
        deserialize_i8 visit_i64 "a whole number",
        deserialize_i16 visit_i64 "a whole number",
        deserialize_i32 visit_i64 "a whole number",
        deserialize_i64 visit_i64 "a whole number",
        deserialize_u8 visit_u64 "a whole number from 0 up",
        deserialize_u16 visit_u64 "a whole number from 0 up",
        deserialize_u32 visit_u64 "a whole number from 0 up",
        deserialize_u64 visit_u64 "a whole number from 0 up",
        deserialize_f32 visit_f64 "a number",
        deserialize_f64 visit_f64 "a number",
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, BadSetting> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, BadSetting> {
        self.deserialize_struct(name, &[], de::IgnoredAny).and_then(|_| visitor.visit_unit())
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, BadSetting> {
        visitor.visit_enum(StrDeserializer::new(self.text()?.trim()))
    }

    /// Items with commas in them need a JSON array.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        let text = self.text()?;
        let items: Vec<String> = serde_json::from_str(text).unwrap_or_else(|_| {
            text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
        });
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| Node::leaf(item))))
    }

    /// A map's keys can have dots in them, so its values are not tables.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        self.check_is_table()?;
        let entries = self.entries.into_iter().map(|(key, value)| (key, Node::leaf(value)));
        visitor.visit_map(Fields { rest: Vec::from_iter(entries).into_iter(), next: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, BadSetting> {
        self.check_is_table()?;
        let mut fields = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (key, value) in self.entries {
            let (name, rest) = key.split_once('.').unwrap_or((key, ""));
            if !known.contains(&name) {
                let likeness = |it: &&&str| (strsim::jaro_winkler(it, name) * 1000.0) as u32;
                let nearest = known.iter().chain(self.also_known).max_by_key(likeness);
                let advice = nearest.map(|it| format!("; the nearest is {it}")).unwrap_or_default();
                return Err(BadSetting::new(
                    name,
                    format_args!("there is no such setting{advice}"),
                ));
            }
            fields.entry(name).or_default().push((rest, value));
        }
        let fields =
            fields.into_iter().map(|(name, entries)| (name, Node { entries, also_known: &[] }));
        visitor.visit_map(Fields { rest: Vec::from_iter(fields).into_iter(), next: None })
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit tuple tuple_struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, BadSetting> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Fields<'a> {
    rest: std::vec::IntoIter<(&'a str, Node<'a>)>,
    next: Option<(&'a str, Node<'a>)>,
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = BadSetting;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, BadSetting> {
        self.next = self.rest.next();
        let read = |name| seed.deserialize(Node::leaf(name)).map_err(|error| error.under(name));
        self.next.as_ref().map(|(name, _)| *name).map(read).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, BadSetting> {
        let (name, node) = self.next.take().expect("a key comes first");
        seed.deserialize(node).map_err(|error| error.under(name))
    }
}
