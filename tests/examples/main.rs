//! The examples, run as real processes.

mod cluster;
mod edits;
mod programs;
mod short;
