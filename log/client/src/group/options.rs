//! The settings of a group member.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Assignor, CooperativeSticky};

/// Settings of a [`GroupMember`](crate::GroupMember).
#[must_use]
pub struct GroupOptions {
    pub(super) group: Arc<str>,
    pub(super) topics: BTreeSet<Arc<str>>,
    pub(super) instance_id: Option<Arc<str>>,
    pub(super) session_timeout: Duration,
    pub(super) rebalance_timeout: Duration,
    pub(super) heartbeat_interval: Duration,
    pub(super) takes_any_topic: bool,
    pub(super) assignor: Box<dyn Assignor>,
}

impl GroupOptions {
    /// A member of `group` that wants partitions of `topics`.
    pub fn new(group: impl AsRef<str>, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            group: group.as_ref().into(),
            topics: topics.into_iter().map(|topic| topic.as_ref().into()).collect(),
            instance_id: None,
            session_timeout: Duration::from_secs(10),
            rebalance_timeout: Duration::from_secs(60),
            heartbeat_interval: Duration::from_millis(500),
            takes_any_topic: false,
            assignor: Box::new(CooperativeSticky),
        }
    }

    /// Makes the member static: a successor with the same `id` takes its place, without a
    /// rebalance and without waiting for its session to time out.
    pub fn instance_id(mut self, id: impl AsRef<str>) -> Self {
        self.instance_id = Some(id.as_ref().into());
        self
    }

    /// How long the group waits for a silent member. The default is 10 s; brokers need 6 or more.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.session_timeout = timeout;
        self
    }

    /// How long a rebalance waits for this member to finish a commit or to hand partitions over.
    /// The default is 60 s.
    pub fn rebalance_timeout(mut self, timeout: Duration) -> Self {
        self.rebalance_timeout = timeout;
        self
    }

    /// How often it heartbeats, which is also how soon it hears of a rebalance. The default is
    /// 500 ms, and it is never more than a third of the session timeout.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.heartbeat_interval = interval;
        self
    }

    /// How partitions are shared out. The default is [`CooperativeSticky`].
    #[doc(hidden)]
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.assignor = Box::new(assignor);
        self
    }

    /// Accepts partitions of topics that it has not asked for, which lets an assignor share out
    /// other work under names of its own. Otherwise they make it rejoin.
    #[doc(hidden)]
    pub fn take_any_topic(mut self) -> Self {
        self.takes_any_topic = true;
        self
    }
}

impl fmt::Debug for GroupOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupOptions")
            .field("group", &self.group)
            .field("topics", &self.topics)
            .field("instance_id", &self.instance_id)
            .field("assignor", &self.assignor.name())
            .finish_non_exhaustive()
    }
}
