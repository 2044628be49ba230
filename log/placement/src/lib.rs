//! Which nodes should hold and lead each partition, for the command and the operator.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod balance;
mod plan;
mod survey;
#[cfg(test)]
mod tests;
pub mod throttle;

pub use plan::{Goal, Obstacle, Plan};
pub use survey::{PLACEMENT, Survey, broker_configs, is_draining, partitions};
