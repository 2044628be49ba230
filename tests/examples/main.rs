//! The examples, run as real processes.

mod cluster;
mod earthquakes;
mod edits;
mod kafka_streams;
mod orders;
mod programs;
mod queries;
mod short;
