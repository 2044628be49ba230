//! The group coordinator: membership and committed offsets.

mod classic;
mod consumer;
mod machine;
mod offsets;
mod records;
#[cfg(test)]
mod tests;

pub(crate) use classic::{ClassicGroup, Join};
pub(crate) use consumer::{Assignor, Heartbeat, JOINING, LEAVING_FOR_NOW};
pub(crate) use machine::{Groups, Reply};
pub(crate) use offsets::{Claim, Committer};
pub(crate) use records::{CommittedOffset, MemberProfile, OffsetMap};

use crate::coordinator::Coordinator;

impl Coordinator<Groups> {
    /// Drops silent members and ends overdue rebalances, until cancelled.
    pub(crate) async fn run_timers(&self) {
        loop {
            self.next_timeout().await;
            self.on_each(Groups::handle_timeouts).await;
        }
    }
}
