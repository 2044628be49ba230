//! What is known of a table, and which type a column needs.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millstream_connect::kit::json::{Cell, Shape};
use millstream_connect::kit::types::ColumnType;

/// The comment on a column whose type was taken from its values, and so may be widened.
pub const INFERRED: &str = "type inferred by Millstream";

/// Comes before its type in the comment on a column that follows the type in its source.
pub const DECLARED: &str = "type in its source: ";

/// A table in the database.
#[derive(Clone, Debug)]
pub struct Table {
    /// Its name, unquoted.
    pub name: String,
    /// Its columns.
    pub columns: Vec<Column>,
    /// The places of the columns that tell its rows apart.
    pub key: Vec<usize>,
}

/// A column in the database.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name, unquoted.
    pub name: String,
    /// Its type, as a cast spells it.
    pub sql_type: String,
    /// What its values need.
    pub class: Class,
    /// What it was created for, if its type was inferred.
    pub inferred: Option<Inferred>,
    /// What it was created for, if its type came with its records.
    pub declared: Option<ColumnType>,
    /// Whether the database computes it, so that it cannot be written.
    pub is_generated: bool,
}

/// The types that need more than a value's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum Class {
    Integer,
    Json,
    Array,
    Bytes,
    Time,
    Other,
}

/// The narrowest type that keeps some values exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inferred {
    /// True or false.
    Boolean,
    /// Of 64 bits.
    Integer,
    /// One that 64-bit floating point gives back as it was written.
    Float,
    /// Any number.
    Decimal,
    /// Objects and arrays.
    Json,
    /// Anything.
    Text,
}

impl Inferred {
    /// `None` for null.
    #[inline]
    pub fn of(cell: Cell<'_>) -> Option<Self> {
        let digits = |text: &str| {
            let digits = text.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
            digits.trim_matches('0').to_owned()
        };
        let survives = |number: f64| digits(&format!("{number:e}")) == digits(cell.0);
        Some(match cell.shape() {
            Shape::Null => return None,
            Shape::Boolean => Self::Boolean,
            Shape::Integer if cell.0.len() < 19 || cell.0.parse::<i64>().is_ok() => Self::Integer,
            Shape::Number if cell.0.parse().is_ok_and(survives) => Self::Float,
            Shape::Integer | Shape::Number => Self::Decimal,
            Shape::Array | Shape::Object => Self::Json,
            Shape::Text => Self::Text,
        })
    }

    /// Whether it is for numbers.
    pub fn is_number(self) -> bool {
        (Self::Integer..=Self::Decimal).contains(&self)
    }

    /// One that holds the values of both.
    pub fn and(self, other: Self) -> Self {
        match self.max(other) {
            wider
                if self == other
                    || wider == Self::Json
                    || (self.is_number() && other.is_number()) =>
            {
                wider
            }
            _ => Self::Text,
        }
    }
}

/// Where a column's type comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NewType<'a> {
    /// The settings.
    Chosen(&'a str),
    /// Its records' headers.
    Declared(ColumnType),
    /// Its values.
    Inferred(Inferred),
}

/// A column to create, or to change to a wider type.
#[derive(Clone, Debug)]
pub struct NewColumn<'a> {
    /// Its name, unquoted.
    pub name: &'a str,
    /// Its type.
    pub sql_type: NewType<'a>,
    /// Whether it is part of the primary key.
    pub is_key: bool,
}

impl Column {
    /// A value as the text that SQL takes for it, or `None` for null.
    ///
    /// A change event has the content of a JSON column in a string.
    #[inline]
    pub fn text_of<'a>(
        &self,
        cell: Cell<'a>,
        is_change: bool,
    ) -> Result<Option<Cow<'a, str>>, String> {
        match self.class {
            Class::Json if !is_change && cell != Cell::NULL => Ok(Some(cell.0.into())),
            // Databases round here without a word, or refuse even `2.0`.
            Class::Integer if cell.shape() == Shape::Number => {
                let whole = cell
                    .0
                    .split_once('.')
                    .filter(|(_, fraction)| fraction.bytes().all(|it| it == b'0'));
                whole
                    .map(|(whole, _)| Some(whole.into()))
                    .ok_or_else(|| self.unfit(cell, "a whole number"))
            }
            _ => cell.text(),
        }
    }

    /// The bytes that a value spells in base64.
    pub fn bytes_of(&self, text: &str) -> Result<Vec<u8>, String> {
        BASE64_STANDARD.decode(text).map_err(|_| self.unfit(Cell(text), "base64"))
    }

    fn unfit(&self, cell: Cell<'_>, what: &str) -> String {
        format!("{:.40} in the column {} is not {what}", cell.0, self.name)
    }
}
