//! What the active controller does unasked.

use std::collections::BTreeSet;
use std::time::Duration;

use millstream_cluster::{Liveness, NodeStatus};
use tokio::time::{sleep, timeout};

use super::presence::HEARTBEAT_INTERVAL;
use super::{Control, ControlError, PATIENCE};
use crate::clock::millis;
use crate::quorum::{Applied, Member, QuorumError, QuorumStatus};

const TICK: Duration = Duration::from_millis(100);
/// A controller that was held up for longer cannot tell who else was silent meanwhile.
const MAX_STALL_MS: i64 = 1000;
const BALANCE_INTERVAL: Duration = Duration::from_secs(5);
/// How many entries a member may lack and still be made a voter.
const MAX_NEW_VOTER_LAG: u64 = 16;

impl Control {
    /// Does the controller's chores whenever this node is it, until cancelled.
    pub(crate) async fn run_chores(&self) {
        tokio::join!(self.fence_silent_nodes(), self.keep_members_current(), self.keep_balance());
    }

    async fn fence_silent_nodes(&self) {
        let mut listening_at_ms = self.host.steady_ms();
        loop {
            sleep(TICK).await;
            let is_active = self.quorum.own_term().is_some();
            if is_active && !matches!(timeout(PATIENCE, self.quorum.recent()).await, Ok(Ok(_))) {
                continue;
            }
            let now_ms = self.host.steady_ms();
            if now_ms - std::mem::replace(&mut listening_at_ms, now_ms) > MAX_STALL_MS {
                let _ = self.with_term(|term| term.liveness = Liveness::new(now_ms));
            } else if is_active {
                // A failure shows again at the next tick.
                let _ = timeout(PATIENCE, self.fence_one()).await;
            }
        }
    }

    async fn fence_one(&self) -> Result<(), ControlError> {
        let (state, now_ms) = (self.quorum.applied(), self.host.steady_ms());
        let session_ms = millis(self.host.config.replication.session_timeout);
        for node in state.metadata.nodes().filter(|node| node.is_active()) {
            let silence_ms = self.with_term(|term| term.liveness.silence_ms(node.id, now_ms))?;
            // A refused connection shows that the process is gone, so there is no need to wait.
            let is_gone =
                self.quorum.peers.refuses(node.id) && silence_ms > 2 * millis(HEARTBEAT_INTERVAL);
            if is_gone || silence_ms > session_ms {
                tracing::warn!(
                    "fencing node {}, which has been silent for {silence_ms} ms",
                    node.id
                );
                let fence = self.decide(|it| match it.metadata.node(node.id) == Some(node) {
                    true => Ok(it.set_status(node.id, NodeStatus::Fenced)),
                    false => Ok(Vec::new()),
                });
                return fence.await.map(drop);
            }
        }
        Ok(())
    }

    async fn keep_balance(&self) {
        loop {
            sleep(BALANCE_INTERVAL).await;
            if self.quorum.own_term().is_some() {
                let _ =
                    timeout(PATIENCE, self.decide(|it| Ok(it.restore_preferred_leaders()))).await;
            }
        }
    }

    async fn keep_members_current(&self) {
        let mut states = self.quorum.subscribe();
        loop {
            let _ = timeout(2 * TICK, states.changed()).await;
            if self.quorum.own_term().is_some() {
                let _ = timeout(PATIENCE, self.update_members()).await;
                let _ = timeout(PATIENCE, self.decide(|it| Ok(it.grow_internal_topics()))).await;
            }
        }
    }

    /// Takes one step towards a quorum in which every registered node receives the log, and
    /// those that the metadata names vote.
    async fn update_members(&self) -> Result<(), QuorumError> {
        let state = self.quorum.recent().await?;
        let status = self.quorum.status().ok_or(QuorumError::NotLeader(None))?;
        let voters = possible_voters(&state, &status);
        if state.members.voter_sets != [voters.clone()] {
            let ids: Vec<_> = voters.iter().map(|member| member.node).collect();
            tracing::info!("making {} the voters", millstream_cluster::node_list(&ids));
            return self.quorum.set_voters(voters).await;
        }
        let own = self.quorum.peers.identity().member();
        if !voters.contains(&own) {
            return self.hand_over().await;
        }
        let registered =
            state.metadata.nodes().map(|it| Member { node: it.id, disk: it.profile.disk });
        let wanted: BTreeSet<_> = registered.chain(voters).collect();
        let known = &state.members.all;
        if wanted != *known {
            self.quorum.change_listeners(&wanted - known, known - &wanted).await?;
        }
        Ok(())
    }

    /// Asks the running voter with the longest log to become the controller.
    pub(super) async fn hand_over(&self) -> Result<(), QuorumError> {
        let status = self.quorum.status().ok_or(QuorumError::NotLeader(None))?;
        let state = self.quorum.applied();
        let others = status.voters.iter().filter(|it| it.node != status.leader);
        let running = others.filter(|member| state.metadata.is_active(member.node));
        let successor = running.max_by_key(|member| status.ends.get(member));
        self.quorum.hand_over(*successor.ok_or(QuorumError::NotLeader(None))?).await
    }
}

/// The voters that the metadata asks for, as far as they can take over without stalling commits.
/// A node whose disk was replaced is represented by its old self until it has caught up.
fn possible_voters(state: &Applied, status: &QuorumStatus) -> BTreeSet<Member> {
    let present = state.members.voter_sets.last().cloned().unwrap_or_default();
    let is_ready = |member: &Member| {
        let end = status.ends.get(member).copied().flatten();
        state
            .metadata
            .node(member.node)
            .is_some_and(|it| it.is_active() && it.profile.disk == member.disk)
            && end.is_some_and(|end| end + MAX_NEW_VOTER_LAG >= status.committed_end)
    };
    let choose = |id| {
        let ready = state.members.all.iter().find(|member| member.node == id && is_ready(member));
        ready.or_else(|| present.iter().find(|member| member.node == id)).copied()
    };
    let voters: BTreeSet<_> = state.metadata.voters().into_iter().filter_map(choose).collect();
    let has_majority = voters.iter().filter(|member| is_ready(member)).count() * 2 > voters.len();
    // A change that is half done is finished before another begins.
    if has_majority && state.members.voter_sets.len() == 1 { voters } else { present }
}
