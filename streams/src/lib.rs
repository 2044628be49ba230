//! Stateful, exactly-once stream processing: apps, tasks, event time, windows and state.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod app;
mod format;
mod instance;
mod operators;
mod plan;
mod state;
mod task;

pub use app::{App, Summary};
pub use operators::{Key, KeyedOperators, Stored, Tumbling, Windowed, WindowedStream, Windows};

#[cfg(test)]
mod tests;
