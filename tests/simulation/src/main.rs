//! The real broker and client, as whole clusters on simulated time, disks and networks.
//!
//! `docs/development.md` says how to run more seeds, and how to replay one.

mod chaos;
mod scenarios;
mod world;
