//! The `millstream` binary, run as its users run it.

mod app;
mod attach;
mod bad_input;
mod clusters;
mod consume;
mod group;
mod harness;
mod produce;
mod replication;
mod serve;
mod topic;
