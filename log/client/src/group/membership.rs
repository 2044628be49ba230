//! Who a member is, and the guard that keeps it so during a commit.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use millstream_protocol::{Generation, TopicPartition};
use tokio::sync::OwnedRwLockReadGuard;

use crate::cluster::Target;

/// A member's place in one generation of its group. Commits carry it, to be refused once stale.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub(super) group: Arc<str>,
    pub(super) member_id: String,
    pub(super) instance_id: Option<Arc<str>>,
    pub(super) generation: Option<Generation>,
}

impl Membership {
    /// For committing the offsets of `group` without being a member, and so without fencing.
    pub fn outside(group: impl AsRef<str>) -> Self {
        Self {
            group: group.as_ref().into(),
            member_id: String::new(),
            instance_id: None,
            generation: None,
        }
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The id that the coordinator gave the member; empty for an outsider.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The member's own id, if it is static.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// The generation; `None` for an outsider.
    pub fn generation(&self) -> Option<Generation> {
        self.generation
    }

    pub(crate) fn wire_generation(&self) -> i32 {
        self.generation.map_or(-1, |generation| generation.0 as i32)
    }

    pub(crate) fn coordinator(&self) -> Target {
        Target::GroupCoordinator(self.group.clone())
    }
}

/// Holds the member's rejoin back, so that its [`Membership`] stays current. Heartbeats go on.
#[derive(Debug)]
#[must_use]
pub struct MembershipGuard {
    pub(super) membership: Membership,
    pub(super) owned: Arc<BTreeSet<TopicPartition>>,
    pub(super) _rejoin: OwnedRwLockReadGuard<()>,
}

impl MembershipGuard {
    /// Whether the member may commit for `partition`: it is assigned, or still being handed over.
    /// The coordinator checks only membership, so this check is the caller's.
    pub fn owns(&self, partition: &TopicPartition) -> bool {
        self.owned.contains(partition)
    }
}

impl Deref for MembershipGuard {
    type Target = Membership;

    fn deref(&self) -> &Membership {
        &self.membership
    }
}
