//! What a release promises to later ones: its API, its commands, and the data that it has stored.

mod fixture;
#[allow(dead_code, reason = "the tests of the examples use the rest")]
#[path = "../examples/programs.rs"]
mod programs;
mod snapshots;
