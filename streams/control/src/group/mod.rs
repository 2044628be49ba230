//! How an app's consumer group shares out tasks and copies of their state.

mod assignor;
mod balance;
mod messages;
mod placement;
mod standbys;

pub use assignor::AppAssignor;
pub use messages::{Application, Claim, Decision, Instance, Lag, Profile, SectionShape, Verdict};

/// A copy of a task's state that lacks fewer changelog records than this can take the task over.
pub const CAUGHT_UP_RECORDS: u64 = 10_000;

#[cfg(test)]
mod tests;
