//! What the sinks for SQL databases share: turning records into statements' worth of rows, and
//! creating and widening tables to fit them.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod changes;
mod settings;
mod table;
mod task;

pub use changes::{Rows, Write};
pub use settings::Mapping;
pub use table::{Class, Column, DECLARED, INFERRED, Inferred, NewColumn, NewType, Table};
pub use task::{Database, OFFSETS_TABLE, SqlTask};
