//! The examples, run as real processes.

mod edits;
mod programs;
mod short;
