//! Raft's messages between members.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};

use super::ELECTION_TIMEOUT_MS;
use super::handle::OpenRaft;
use super::types::{Applied, Ballot, Entry, EntryId, Member, Snapshot, Types};
use crate::net::within;
use crate::peer::{Peers, Request};

/// Long enough for a slow fsync.
const PATIENCE: Duration = Duration::from_secs(3);
/// Openraft sends no heartbeat while one is unanswered, so a lost one must be given up before the
/// follower stands for election. Votes would pile up likewise.
const BRIEF_PATIENCE: Duration = Duration::from_millis(ELECTION_TIMEOUT_MS.0);
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append {
        leader: Ballot,
        after: Option<EntryId>,
        entries: Vec<Entry>,
        committed: Option<EntryId>,
    },
    /// A trial asks whether a vote would be given, and changes nothing.
    Vote {
        ballot: Ballot,
        last: Option<EntryId>,
        is_trial: bool,
        /// The leader that asked the candidate to take over. Only its followers waive their lease.
        handed_over_by: Option<Ballot>,
    },
    Snapshot {
        leader: Ballot,
        state: Arc<Applied>,
    },
    Handover {
        leader: Ballot,
        successor: Member,
        last: Option<EntryId>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftAnswer {
    Done,
    AppendedThrough(Option<EntryId>),
    /// The entry that an append was to follow.
    Lacks(EntryId),
    /// The receiver's own.
    Ballot(Ballot),
    Vote {
        ballot: Ballot,
        last: Option<EntryId>,
        is_granted: bool,
    },
}

impl RaftRequest {
    pub(super) async fn deliver(
        self,
        raft: &OpenRaft,
    ) -> Result<RaftAnswer, Box<dyn std::error::Error>> {
        let id = |id: Option<EntryId>| id.map(EntryId::for_raft);
        Ok(match self {
            Self::Append { leader, after, entries, committed } => {
                let request = AppendEntriesRequest {
                    vote: leader.for_raft(),
                    prev_log_id: id(after),
                    entries: entries.into_iter().map(Entry::for_raft).collect(),
                    leader_commit: id(committed),
                };
                match raft.append_entries(request).await? {
                    Ok(last) => RaftAnswer::AppendedThrough(last.map(EntryId::of)),
                    // The log is short, so the leader needs no hint to find where the two agree.
                    Err(AppendError::Conflict { log_id, hint: _ }) => {
                        RaftAnswer::Lacks(EntryId::of(log_id))
                    }
                    Err(AppendError::HigherVote(vote)) => RaftAnswer::Ballot(Ballot::of(&vote)),
                }
            }
            Self::Vote { ballot, last, is_trial, handed_over_by } => {
                let request = VoteRequest::new(ballot.for_raft(), id(last));
                let leadership_transfer_from = handed_over_by.map(Ballot::for_raft);
                let request = VoteRequest { leadership_transfer_from, ..request };
                let VoteResponse { vote, vote_granted, last_log_id } = match is_trial {
                    true => raft.pre_vote(request).await?,
                    false => raft.vote(request).await?,
                };
                let last = last_log_id.map(EntryId::of);
                RaftAnswer::Vote { ballot: Ballot::of(&vote), last, is_granted: vote_granted }
            }
            Self::Snapshot { leader, state } => {
                let answer = raft.install_full_snapshot(leader.for_raft(), state.into_snapshot());
                RaftAnswer::Ballot(Ballot::of(&answer.await?.vote))
            }
            Self::Handover { leader, successor, last } => {
                let request = TransferLeaderRequest::new(leader.for_raft(), successor, id(last));
                raft.handle_transfer_leader(request).await??;
                RaftAnswer::Done
            }
        })
    }
}

#[derive(Clone)]
pub(super) struct Routes {
    pub(super) peers: Arc<Peers>,
    pub(super) generation: u32,
}

impl RaftNetworkFactory<Types> for Routes {
    type Network = Route;

    async fn new_client(&mut self, to: Member, _: &EmptyNode) -> Route {
        Route { routes: self.clone(), to }
    }
}

pub(super) struct Route {
    routes: Routes,
    to: Member,
}

type Sent<T> = Result<T, RPCError<Types>>;

impl Route {
    async fn send(&self, request: RaftRequest) -> Result<RaftAnswer, Unreachable<Types>> {
        let (patience, limit) = match &request {
            RaftRequest::Snapshot { .. } => (SNAPSHOT_PATIENCE, None),
            RaftRequest::Append { entries, .. } if !entries.is_empty() => (PATIENCE, None),
            _ => (BRIEF_PATIENCE, Some(BRIEF_PATIENCE)),
        };
        let Routes { peers, generation } = &self.routes;
        let request = Request::Raft(self.to.disk, *generation, request);
        let answer = within(limit, peers.call(self.to.node, &request, patience)).await;
        answer.flatten().map_err(|it| Unreachable::new(&it))
    }

    async fn ask_for_vote(
        &self,
        asked: VoteRequest<Types>,
        is_trial: bool,
    ) -> Sent<VoteResponse<Types>> {
        let (ballot, last) = (Ballot::of(&asked.vote), asked.last_log_id.map(EntryId::of));
        let handed_over_by = asked.leadership_transfer_from.as_ref().map(Ballot::of);
        match self.send(RaftRequest::Vote { ballot, last, is_trial, handed_over_by }).await? {
            RaftAnswer::Vote { ballot, last, is_granted } => {
                Ok(VoteResponse::new(ballot.for_raft(), last.map(EntryId::for_raft), is_granted))
            }
            _ => Err(unfitting().into()),
        }
    }
}

fn unfitting() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("the answer does not fit the request"))
}

impl RaftNetworkV2<Types> for Route {
    type SnapshotData = Arc<Applied>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Sent<AppendResult<Types>> {
        let request = RaftRequest::Append {
            leader: Ballot::of(&request.vote),
            after: request.prev_log_id.map(EntryId::of),
            entries: request.entries.into_iter().map(Entry::of).collect(),
            committed: request.leader_commit.map(EntryId::of),
        };
        Ok(match self.send(request).await? {
            RaftAnswer::AppendedThrough(last) => Ok(last.map(EntryId::for_raft)),
            RaftAnswer::Lacks(id) => {
                Err(AppendError::Conflict { log_id: id.for_raft(), hint: None })
            }
            RaftAnswer::Ballot(ballot) => Err(AppendError::HigherVote(ballot.for_raft())),
            RaftAnswer::Done | RaftAnswer::Vote { .. } => return Err(unfitting().into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = RaftRequest::Snapshot { leader: Ballot::of(&vote), state: snapshot.snapshot };
        tokio::select! {
            biased;
            closed = cancelled => Err(closed.into()),
            answer = self.send(request) => match answer? {
                RaftAnswer::Ballot(ballot) => Ok(SnapshotResponse::new(ballot.for_raft())),
                _ => Err(unfitting().into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Sent<TransferLeaderResponse<Types>> {
        let (leader, successor) = (Ballot::of(request.from_leader()), *request.to_node_id());
        let last = request.last_log_id().copied().map(EntryId::of);
        self.send(RaftRequest::Handover { leader, successor, last }).await?;
        Ok(Ok(()))
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_DELAY)))
    }
}
