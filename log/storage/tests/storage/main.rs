//! Tests of a partition's log through its public API.

mod cleanup;
mod costs;
mod damage;
mod disks;
mod fixture;
mod model;
mod producers;
mod simulation;
