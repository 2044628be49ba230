//! Cluster metadata as a state machine, and the controller that decides its changes.
//!
//! [`Metadata`] changes only by applying [`MetadataRecord`]s. The [`Controller`] turns commands
//! into records, or refuses them. Neither does I/O, reads a clock or draws random numbers.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

pub mod config;
mod controller;
mod metadata;
mod record;
mod refusal;
mod topic_name;
pub mod versioned;

#[cfg(test)]
mod tests;

pub use controller::{ConfigChange, ConfigOperation, Controller, Limits, NewTopic, Placement};
pub use metadata::{Metadata, Node, PartitionKey, PartitionState, Topic};
pub use record::{ClusterId, ConfigScope, MetadataRecord};
pub use refusal::Refusal;
pub use topic_name::{
    METADATA_TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, check_topic_name, is_internal_topic,
};
