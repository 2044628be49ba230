//! Stories with a known ending.

mod bad_input;
mod disks;
mod failover;
mod growth;
mod steps;
mod upkeep;
mod worst_day;
