//! The replicated log of metadata. This is the only module that knows of openraft.
//!
//! Every node is a member: voters elect the leader, which is the active controller, and the others
//! only receive the log. A node that runs alone is a quorum of one.

mod alone;
mod files;
mod handle;
mod machine;
mod messages;
mod runtime;
mod stopped;
mod store;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use files::{Identity, Lineage, METADATA_DIR, last_clean_run, note_clean_run};
use handle::Raft;
use machine::{Latest, Machine};
pub(crate) use messages::RaftRequest;
use messages::{RaftAnswer, Routes};
use millstream_cluster::{Change, DiskId};
use millstream_protocol::NodeId;
use openraft::errors::RaftError;
use openraft::{ChangeMembers, EmptyNode, RaftMetrics, ReadPolicy, SnapshotPolicy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub(crate) use stopped::read_stopped;
use store::Store;
use tokio::sync::watch;
pub(crate) use types::{Applied, Member};
use types::{Proposal, Types};

use crate::host::Host;
use crate::peer::Peers;

const HEARTBEAT_MS: u64 = 150;
/// A voter stands for election after the longer of these, plus a random time between them.
const ELECTION_TIMEOUT_MS: (u64, u64) = (500, 1000);
/// How long a member of a cluster rests after its disk has failed it.
const RESTART_DELAY_MS: i64 = 1000;
/// How many entries before the snapshot stay in memory, for members that are a little behind.
const KEPT_ENTRIES: u64 = 64;

/// Why the quorum did not do something. It may yet.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum QuorumError {
    /// This member does not lead a majority. The one named may.
    NotLeader(Option<NodeId>),
    /// This member cannot use its files.
    Storage(String),
}

/// The quorum as its leader sees it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QuorumStatus {
    pub leader: NodeId,
    pub term: u64,
    pub committed_end: u64,
    pub voters: BTreeSet<Member>,
    /// Where each member's log is known to end.
    pub ends: BTreeMap<Member, Option<u64>>,
}

pub(crate) struct Quorum {
    host: Arc<Host>,
    pub peers: Arc<Peers>,
    latest: Latest,
    may_run: AtomicBool,
    running: Mutex<Option<Raft>>,
    /// Held while the files are opened or replaced.
    files: tokio::sync::Mutex<Files>,
    /// The last other node to have been heard leading, and when.
    last_leader: Mutex<Option<(NodeId, i64)>>,
}

#[derive(Default)]
struct Files {
    store: Option<Arc<Store>>,
    /// Whether the store has been written to, in a way that may have failed.
    is_used: bool,
    rests_until_ms: i64,
}

impl Quorum {
    /// Reads what the directory holds. It takes no part until it is [allowed](Self::allow) to.
    pub(crate) async fn open(host: Arc<Host>, identity: Identity) -> io::Result<Arc<Self>> {
        let peers = Arc::new(Peers::new(host.clone(), identity));
        let quorum = Arc::new(Self {
            host,
            latest: Latest { state: watch::Sender::default(), peers: peers.clone() },
            peers,
            may_run: AtomicBool::new(false),
            running: Mutex::default(),
            files: Default::default(),
            last_leader: Mutex::default(),
        });
        if identity.lineage.is_some() {
            quorum.reopen(&mut *quorum.files.lock().await).await?;
        }
        Ok(quorum)
    }

    pub(crate) fn allow(&self) {
        self.may_run.store(true, Ordering::SeqCst);
    }

    pub(crate) fn applied(&self) -> Arc<Applied> {
        self.latest.state.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Applied>> {
        self.latest.state.subscribe()
    }

    /// Leaves any quorum that it was part of for one whose log has come as far as `state`.
    pub(crate) async fn enter(&self, lineage: Lineage, state: Arc<Applied>) -> io::Result<()> {
        let mut files = self.files.lock().await;
        self.stop();
        let (host, identity, store) =
            (self.host.clone(), self.peers.identity(), files.store.take());
        let entered = self.host.blocking_at_once(move || {
            store.inspect(|store| store.close());
            identity.enter(&host, lineage, &state)
        });
        self.peers.set_identity(entered.await?);
        self.reopen(&mut files).await.map(drop)
    }

    async fn reopen(&self, files: &mut Files) -> io::Result<Arc<Store>> {
        let (host, identity, old) = (self.host.clone(), self.peers.identity(), files.store.take());
        let lineage = identity.lineage.ok_or_else(|| io::Error::other("it has no cluster yet"))?;
        let opened = self.host.blocking_at_once(move || {
            old.inspect(|store| store.close());
            Store::open(&host, lineage, identity.member())
        });
        let store = opened.await?;
        let stored = store.replay();
        self.peers.note_stored_registrations(&stored.metadata);
        let state = if self.host.is_alone() { Arc::new(stored) } else { store.snapshot() };
        self.latest.offer(&state);
        (files.store, files.is_used) = (Some(store.clone()), false);
        Ok(store)
    }

    async fn unused_store(&self, files: &mut Files) -> io::Result<Arc<Store>> {
        match files.store.clone().filter(|_| !files.is_used) {
            Some(store) => Ok(store),
            None => self.reopen(files).await,
        }
    }

    /// Ends its part at once, as a crash would.
    pub(crate) fn stop(&self) {
        self.running.lock().take().inspect(|raft| raft.stop());
    }

    fn metrics<R>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> R) -> Option<R> {
        self.running.lock().as_ref()?.metrics(look).ok()
    }

    /// The member that leads, as far as this one knows.
    pub(crate) fn leader(&self) -> Option<NodeId> {
        self.metrics(|metrics| metrics.current_leader).flatten().map(|member| member.node)
    }

    /// The term in which this member leads, if it believes that it does.
    pub(crate) fn own_term(&self) -> Option<u64> {
        self.metrics(|it| it.state.is_leader().then_some(it.current_term)).flatten()
    }

    pub(crate) fn last_other_leader(&self) -> Option<(NodeId, i64)> {
        *self.last_leader.lock()
    }

    /// Starts raft if it has not begun, or has stopped because the disk failed.
    pub(crate) async fn keep_running(self: &Arc<Self>) -> Result<(), QuorumError> {
        self.raft().await.map(drop)
    }

    fn working_raft(&self) -> Option<Raft> {
        self.metrics(|_| ()).and_then(|()| self.running.lock().clone())
    }

    async fn raft(self: &Arc<Self>) -> Result<Raft, QuorumError> {
        if let Some(raft) = self.working_raft() {
            return Ok(raft);
        }
        if !self.may_run.load(Ordering::SeqCst) {
            return Err(QuorumError::NotLeader(None));
        }
        // A task of its own, so that a caller who gives up leaves no second raft on the same files.
        let quorum = self.clone();
        let started = self.host.tasks.spawn(async move { quorum.start().await }).await;
        let started = started.ok().flatten().ok_or(QuorumError::NotLeader(None))?;
        started.map_err(|error| QuorumError::Storage(error.to_string()))
    }

    async fn start(&self) -> io::Result<Raft> {
        let mut files = self.files.lock().await;
        if let Some(raft) = self.working_raft() {
            return Ok(raft);
        }
        let now_ms = self.host.steady_ms();
        let failed = self.running.lock().take().inspect(Raft::stop);
        if let Some(Err(cause)) = failed.map(|raft| raft.metrics(|_| ())) {
            tracing::error!("cannot store the metadata, and will try again: {cause}");
        }
        if now_ms < files.rests_until_ms {
            return Err(io::Error::other("the metadata could not be stored; check the disk"));
        }
        files.rests_until_ms = now_ms + RESTART_DELAY_MS;
        let store = self.unused_store(&mut files).await?;
        files.is_used = true;
        let config = openraft::Config {
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_TIMEOUT_MS.0,
            election_timeout_max: ELECTION_TIMEOUT_MS.1,
            enable_pre_vote: Some(true),
            // It may have sent entries that its own disk then lost.
            enable_leader_restore: Some(false),
            // This is how often the state machine is asked. It goes by bytes.
            snapshot_policy: SnapshotPolicy::LogsSinceLast(8),
            max_in_snapshot_log_to_keep: KEPT_ENTRIES,
            ..Default::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        let own = self.peers.identity().member();
        let routes = Routes { peers: self.peers.clone(), generation: self.generation() };
        let machine = Machine::new(store.clone(), self.latest.clone());
        let raft = Raft::start(own, config, routes, store, machine).await?;
        *self.running.lock() = Some(raft.clone());
        Ok(raft)
    }

    fn generation(&self) -> u32 {
        self.peers.identity().lineage.map_or(0, |lineage| lineage.generation)
    }

    /// Takes a message from another member, meant for the one with `disk`.
    pub(crate) async fn handle(
        self: &Arc<Self>,
        disk: DiskId,
        generation: u32,
        request: RaftRequest,
    ) -> Result<RaftAnswer, String> {
        if disk != self.peers.identity().disk {
            return Err("it has another disk now".into());
        }
        if let RaftRequest::Append { leader, .. } = &request {
            *self.last_leader.lock() = Some((leader.candidate.node, self.host.steady_ms()));
        }
        let raft = self.raft().await.map_err(|error| format!("{error:?}"))?;
        if generation != self.generation() {
            return Err("its quorum has been rebuilt".into());
        }
        raft.call(|it| async move { request.deliver(&it).await.map_err(|error| error.to_string()) })
            .await
    }

    /// The state with all that was committed before this call, if this member leads.
    pub(crate) async fn current(self: &Arc<Self>) -> Result<Arc<Applied>, QuorumError> {
        self.read(ReadPolicy::ReadIndex).await
    }

    /// As [`current`](Self::current), but trusting a majority that was heard from a moment ago.
    pub(crate) async fn recent(self: &Arc<Self>) -> Result<Arc<Applied>, QuorumError> {
        self.read(ReadPolicy::LeaseRead).await
    }

    async fn read(self: &Arc<Self>, policy: ReadPolicy) -> Result<Arc<Applied>, QuorumError> {
        if self.host.is_alone() {
            return self.write_alone(None).await.map(|_| self.applied());
        }
        let raft = self.raft().await?;
        let confirmed = raft.call(|it| async move { it.ensure_linearizable(policy).await }).await;
        confirmed.map_err(|error| self.failure(error))?;
        Ok(self.applied())
    }

    /// Returns whether the change took effect, which it does only on the version it was made for.
    pub(crate) async fn commit(self: &Arc<Self>, change: Change) -> Result<bool, QuorumError> {
        if self.host.is_alone() {
            return self.write_alone(Some(change)).await;
        }
        let raft = self.raft().await?;
        let written = raft.call(|it| async move { it.client_write(Proposal(change)).await }).await;
        written.map(|answer| answer.data).map_err(|error| self.failure(error))
    }

    /// Makes exactly these members the voters. Those that no longer are go on receiving the log.
    pub(crate) async fn set_voters(
        self: &Arc<Self>,
        voters: BTreeSet<Member>,
    ) -> Result<(), QuorumError> {
        self.change_members(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    /// Begins and ends sending the log to members that do not vote.
    pub(crate) async fn change_listeners(
        self: &Arc<Self>,
        added: BTreeSet<Member>,
        removed: BTreeSet<Member>,
    ) -> Result<(), QuorumError> {
        let added =
            ChangeMembers::AddNodes(added.into_iter().map(|it| (it, EmptyNode {})).collect());
        self.change_members(ChangeMembers::Batch(vec![added, ChangeMembers::RemoveNodes(removed)]))
            .await
    }

    async fn change_members(
        self: &Arc<Self>,
        change: ChangeMembers<Member, EmptyNode>,
    ) -> Result<(), QuorumError> {
        let raft = self.raft().await?;
        let changed = raft.call(|it| async move { it.change_membership(change, true).await }).await;
        changed.map(drop).map_err(|error| self.failure(error))
    }

    /// Asks `successor` to take over as the leader.
    pub(crate) async fn hand_over(self: &Arc<Self>, successor: Member) -> Result<(), QuorumError> {
        let raft = self.raft().await?;
        let asked =
            raft.call(|it| async move { it.trigger().transfer_leader(successor).await }).await;
        asked.map_err(|fatal| QuorumError::Storage(fatal.to_string()))
    }

    /// `None` unless this member leads.
    pub(crate) fn status(&self) -> Option<QuorumStatus> {
        if self.host.is_alone() {
            return Some(self.status_alone());
        }
        let status = self.metrics(|metrics| {
            let ends = metrics.replication.as_ref()?.iter();
            Some(QuorumStatus {
                leader: metrics.id.node,
                term: metrics.current_term,
                committed_end: metrics.last_applied?.index + 1,
                voters: metrics.committed_membership_config.voter_ids().collect(),
                ends: ends.map(|(member, last)| (*member, last.map(|id| id.index + 1))).collect(),
            })
        });
        status.flatten()
    }

    fn failure<E>(&self, error: RaftError<Types, E>) -> QuorumError {
        match error {
            RaftError::APIError(_) => QuorumError::NotLeader(self.leader()),
            RaftError::Fatal(fatal) => QuorumError::Storage(fatal.to_string()),
        }
    }
}
