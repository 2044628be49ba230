//! What a member's owner is told.

use std::collections::BTreeSet;

use bytes::Bytes;
use millstream_protocol::{Generation, TopicPartition};
use tokio::sync::watch;

/// A change in what a member owns.
#[derive(Debug)]
#[non_exhaustive]
pub enum GroupEvent {
    /// A rebalance has completed. It comes after each one, even if nothing was added; several
    /// in a row that the owner has not yet seen are merged.
    Assigned(Assignment),
    /// Partitions must go to another member. Stop them, commit, and then acknowledge.
    Revoked(Handover),
    /// The group has dropped this member, and others may own all its partitions already. Stop
    /// them without committing, and then acknowledge.
    Lost(Handover),
}

/// The outcome of a rebalance for one member.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assignment {
    /// The generation that the rebalance began.
    pub generation: Generation,
    /// Every partition that the member owns from now on.
    pub partitions: BTreeSet<TopicPartition>,
    /// Those of them that are new to it.
    pub added: BTreeSet<TopicPartition>,
    /// What the leader's assignor sent along.
    #[doc(hidden)]
    pub user_data: Option<Bytes>,
}

/// Partitions to give up. The member rejoins only once this is acknowledged or dropped.
#[derive(Debug)]
#[must_use = "dropping it acknowledges at once"]
pub struct Handover {
    pub(super) partitions: BTreeSet<TopicPartition>,
    pub(super) _pending: watch::Receiver<()>,
}

impl Handover {
    /// The partitions.
    pub fn partitions(&self) -> &BTreeSet<TopicPartition> {
        &self.partitions
    }

    /// Says that nothing more will be processed or committed for them.
    pub fn acknowledge(self) {}
}
