//! Membership of a consumer group, on Kafka's classic protocol with cooperative rebalancing.

mod assignor;
mod coordinator;
mod event;
mod leader;
mod membership;
mod options;
mod session;
mod sticky;

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use millstream_protocol::TopicPartition;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, oneshot};
use tokio::task::JoinHandle;

pub use assignor::{Assignor, PartitionCounts, Share, Subscription};
pub use event::{Assignment, GroupEvent, Handover};
pub use membership::{Membership, MembershipGuard};
pub use options::GroupOptions;
pub use sticky::CooperativeSticky;

use crate::{Client, Error, ErrorKind, GroupOffsets, Result};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";

/// A member of a consumer group, which tells its owner which partitions to read.
///
/// It heartbeats and rejoins on a task of its own, so slow processing never causes a rebalance.
///
/// Dropping it makes one attempt to leave the group. A static member instead keeps its place for
/// a successor, until its session times out.
#[derive(Debug)]
pub struct GroupMember {
    handle: GroupHandle,
    leave: oneshot::Sender<()>,
    session: JoinHandle<Result<()>>,
}

/// The part of a [`GroupMember`] that commits need. Cheap to clone.
#[derive(Clone)]
pub struct GroupHandle(Arc<Shared>);

struct Shared {
    client: Client,
    group: Arc<str>,
    view: Mutex<View>,
    /// Guards read it, and the session writes it for the length of a rebalance.
    rejoin: Arc<RwLock<()>>,
    rebalance_wanted: Notify,
}

/// What the session has published.
#[derive(Default)]
struct View {
    membership: Option<Membership>,
    assignment: Option<Assignment>,
    /// The assignment, and partitions that are still being handed over.
    owned: Arc<BTreeSet<TopicPartition>>,
    /// Bounded, because assignments merge and the session waits for each handover.
    events: VecDeque<GroupEvent>,
    failure: Option<Error>,
    owner: Option<Waker>,
}

impl View {
    fn emit(&mut self, mut event: GroupEvent) {
        if let GroupEvent::Assigned(new) = &mut event
            && let Some(GroupEvent::Assigned(unseen)) =
                self.events.pop_back_if(|last| matches!(last, GroupEvent::Assigned(_)))
        {
            new.added.extend(unseen.added);
        }
        self.events.push_back(event);
        self.wake_owner();
    }

    fn wake_owner(&mut self) {
        if let Some(owner) = self.owner.take() {
            owner.wake();
        }
    }
}

impl Client {
    /// Starts joining a group. The first event tells what the member got.
    pub fn join_group(&self, options: GroupOptions) -> GroupMember {
        let shared = Arc::new(Shared {
            client: self.clone(),
            group: options.group.clone(),
            view: Mutex::default(),
            rejoin: Arc::default(),
            rebalance_wanted: Notify::new(),
        });
        let (leave, told_to_leave) = oneshot::channel();
        let session =
            tokio::spawn(session::Session::new(shared.clone(), options).run(told_to_leave));
        GroupMember { handle: GroupHandle(shared), leave, session }
    }
}

impl GroupMember {
    /// The next change in what the member owns. An error is final: it owns nothing any more.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<GroupEvent>> {
        let mut view = self.handle.0.view.lock();
        if let Some(failure) = &view.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        if let Some(event) = view.events.pop_front() {
            return Poll::Ready(Ok(event));
        }
        view.owner = Some(cx.waker().clone());
        Poll::Pending
    }

    /// [`poll_event`](Self::poll_event) as a future, which loses nothing if it is dropped.
    pub async fn next_event(&mut self) -> Result<GroupEvent> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// For commits, also from other tasks.
    pub fn handle(&self) -> &GroupHandle {
        &self.handle
    }

    /// Leaves the group, static member or not, so that others get its partitions at once.
    /// Commit first.
    pub async fn leave(self) -> Result<()> {
        let _ = self.leave.send(());
        self.session.await.unwrap_or_else(|_| Err(Error::closed("group member")))
    }
}

impl GroupHandle {
    /// Waits for a rebalance under way to end, and holds the next one back until the guard is
    /// dropped. Do not wait for a second guard while holding one.
    ///
    /// Fails with [`ErrorKind::NotMember`] before the first assignment, and from the moment the
    /// member is dropped from the group until its owner has acknowledged the loss and it is back.
    pub async fn hold(&self) -> Result<MembershipGuard> {
        let rejoin = self.0.rejoin.clone().read_owned().await;
        let view = self.0.view.lock();
        view.failure.clone().map_or(Ok(()), Err)?;
        let membership = view.membership.clone().ok_or_else(|| self.not_member("any partition"))?;
        Ok(MembershipGuard { membership, owned: view.owned.clone(), _rejoin: rejoin })
    }

    /// Commits offsets of partitions that the member owns, outside any transaction.
    pub async fn commit(&self, offsets: &GroupOffsets) -> Result<()> {
        let guard = self.hold().await?;
        if let Some(foreign) = offsets.keys().find(|partition| !guard.owns(partition)) {
            return Err(self.not_member(foreign));
        }
        self.0.client.commit_as(&guard, offsets).await
    }

    /// The outcome of the last rebalance, or `None` while one is under way or about to begin.
    /// It may be ahead of the events that the owner has taken.
    pub fn assignment(&self) -> Option<Assignment> {
        self.0.view.lock().assignment.clone()
    }

    /// Asks for a rebalance, as when the assignor's user data has changed.
    #[doc(hidden)]
    pub fn request_rebalance(&self) {
        self.0.rebalance_wanted.notify_one();
    }

    fn not_member(&self, what: impl fmt::Display) -> Error {
        let message = format!("this member of group {} does not own {what}", self.0.group);
        Error::new(ErrorKind::NotMember, message)
    }
}

impl fmt::Debug for GroupHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GroupHandle").field(&self.0.group).finish()
    }
}
