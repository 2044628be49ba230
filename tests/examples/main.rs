//! The examples, run as real processes.

mod cluster;
mod earthquakes;
mod edits;
mod orders;
mod programs;
mod queries;
mod short;
