//! How the active controller answers the nodes.

use millstream_cluster::{
    Change, Controller, Liveness, Metadata, MetadataRecord, NodeStatus, Refusal,
};
use millstream_protocol::{ErrorCode, NodeId};

use super::{Control, ControlError, ControlRequest, Granted, controller};
use crate::quorum::QuorumError;

/// What the controller knows only while it is active.
pub(super) struct Term {
    number: u64,
    pub(super) liveness: Liveness,
}

impl Control {
    pub(crate) async fn handle(
        &self,
        from: NodeId,
        request: &ControlRequest,
    ) -> Result<Granted, ControlError> {
        let version = match request {
            ControlRequest::Register(registration) => {
                self.decide(|it| it.register(registration).map_err(ControlError::Refused)).await?
            }
            ControlRequest::Heartbeat { epoch, version } => {
                self.heartbeat(from, *epoch, *version).await?
            }
            ControlRequest::Leave { epoch } => {
                self.decide_for(from, *epoch, |it, _| it.set_status(from, NodeStatus::Stopped))
                    .await?
            }
            ControlRequest::ChangeInSync { epoch, changes } => {
                self.decide_for(from, *epoch, |it, _| {
                    changes
                        .iter()
                        .flat_map(|(key, change)| it.change_in_sync(from, *key, change))
                        .collect()
                })
                .await?
            }
            ControlRequest::Propose(Change { base, records }) => {
                self.decide(|it| match it.metadata.version() == *base {
                    true => Ok(records.clone()),
                    false => Err(ControlError::Outdated),
                })
                .await?
            }
            ControlRequest::Read => {
                let version = self.quorum.current().await?.metadata.version();
                return Ok(Granted { version, quorum: self.quorum.status() });
            }
        };
        Ok(Granted { version, quorum: None })
    }

    async fn heartbeat(&self, from: NodeId, epoch: u64, has: u64) -> Result<u64, ControlError> {
        let state = self.quorum.recent().await?;
        let status = registration(&state.metadata, from, epoch)?;
        let (current, now_ms) = (state.metadata.version(), self.host.steady_ms());
        let counts = self.with_term(|term| term.liveness.heartbeat(from, has, current, now_ms))?;
        if status != NodeStatus::Fenced || !counts {
            return Ok(current);
        }
        self.decide_for(from, epoch, |it, status| match status {
            NodeStatus::Fenced => it.set_status(from, NodeStatus::Active),
            NodeStatus::Active | NodeStatus::Stopped => Vec::new(),
        })
        .await
    }

    pub(super) fn with_term<R>(&self, act: impl FnOnce(&mut Term) -> R) -> Result<R, QuorumError> {
        let number = self.quorum.own_term().ok_or(QuorumError::NotLeader(None))?;
        let mut term = self.term.lock();
        term.take_if(|term| term.number != number);
        Ok(act(term.get_or_insert_with(|| {
            let mut liveness = Liveness::new(self.host.steady_ms());
            // Its silence is most likely why there was an election, and counts from its start.
            if let Some((predecessor, heard_ms)) = self.quorum.last_other_leader() {
                liveness.silent_since(predecessor, heard_ms);
            }
            tracing::info!("node {} is the controller", self.host.config.node_id);
            Term { number, liveness }
        })))
    }

    /// As [`decide`](Self::decide), unless another process has registered as node `from` since.
    async fn decide_for(
        &self,
        from: NodeId,
        epoch: u64,
        decide: impl Fn(Controller<'_>, NodeStatus) -> Vec<MetadataRecord>,
    ) -> Result<u64, ControlError> {
        self.decide(|it| Ok(decide(it, registration(it.metadata, from, epoch)?))).await
    }

    /// Commits what `decide` makes of the current metadata, and gives the version that shows it.
    pub(super) async fn decide(
        &self,
        decide: impl Fn(Controller<'_>) -> Result<Vec<MetadataRecord>, ControlError>,
    ) -> Result<u64, ControlError> {
        let _deciding = self.deciding.lock().await;
        loop {
            let state = self.quorum.recent().await?;
            let (base, records) =
                (state.metadata.version(), decide(controller(&self.host, &state.metadata))?);
            if records.is_empty() {
                return Ok(base);
            }
            // A change that an earlier caller gave up on may get in first.
            if self.quorum.commit(Change { base, records }).await? {
                return Ok(base + 1);
            }
        }
    }
}

/// The status of the registration of node `id` under `epoch`.
fn registration(metadata: &Metadata, id: NodeId, epoch: u64) -> Result<NodeStatus, ControlError> {
    match metadata.node(id) {
        Some(node) if node.epoch == epoch => Ok(node.status),
        _ if metadata.version() < epoch => Err(QuorumError::NotLeader(None).into()),
        node => Err(ControlError::Refused(displaced(id, node))),
    }
}

/// Why a process is no longer node `id`, given that node's present registration.
pub(super) fn displaced(id: NodeId, node: Option<&millstream_cluster::Node>) -> Refusal {
    let message = match node.and_then(|node| node.profile.address.as_ref()) {
        Some(address) => format!(
            "another process, at {address}, has registered as node {id}; give each node its own id"
        ),
        None => format!("node {id} was removed from the cluster; start it again to rejoin"),
    };
    Refusal::new(ErrorCode::STALE_BROKER_EPOCH, message)
}
