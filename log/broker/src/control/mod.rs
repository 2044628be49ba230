//! The controller: what it does where it is active, and how any node reaches it.

mod active;
mod chores;
mod founding;
mod joining;
mod presence;
mod recovery;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use active::Term;
pub(crate) use founding::{open_quorum, run_alone};
use millstream_cluster::{
    Change, Controller, InSyncChange, Metadata, PartitionKey, Refusal, Registration, node_list,
};
use millstream_protocol::{ErrorCode, NodeId};
use parking_lot::Mutex;
pub use recovery::{Recovery, recover_quorum};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::partition::storage_failure;
use crate::peer::Request;
use crate::quorum::{Quorum, QuorumError, QuorumStatus};

/// How long the controller may take over one request.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often a node that waits for the controller checks that it is still the same one.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// What a node asks of the active controller. An epoch is that of the sender's registration.
#[derive(Serialize, Deserialize)]
pub(crate) enum ControlRequest {
    Register(Registration),
    /// With the version of the metadata that the sender acts on.
    Heartbeat {
        epoch: u64,
        version: u64,
    },
    Leave {
        epoch: u64,
    },
    ChangeInSync {
        epoch: u64,
        changes: Vec<(PartitionKey, InSyncChange)>,
    },
    /// A change that the sender has decided on.
    Propose(Change),
    /// Asks for a version that includes every change made before.
    Read,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Granted {
    /// The version of the metadata that shows the outcome.
    pub version: u64,
    /// In answer to a read.
    pub quorum: Option<QuorumStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ControlError {
    /// The request may or may not have taken effect.
    Unavailable(QuorumError),
    /// The metadata has changed since the proposal was decided.
    Outdated,
    Refused(Refusal),
}

impl From<QuorumError> for ControlError {
    fn from(error: QuorumError) -> Self {
        Self::Unavailable(error)
    }
}

pub(crate) struct Control {
    pub host: Arc<Host>,
    pub quorum: Arc<Quorum>,
    /// That of this process's registration, or 0 before it.
    epoch: AtomicU64,
    search: Mutex<Search>,
    term: Mutex<Option<Term>>,
    /// Held by the active controller from deciding a change until it is committed.
    deciding: tokio::sync::Mutex<()>,
}

/// What the last requests have shown of where the controller is.
#[derive(Default)]
struct Search {
    likely: Option<NodeId>,
    failed: Option<NodeId>,
    guesses: usize,
}

impl Control {
    pub(crate) fn new(host: Arc<Host>, quorum: Arc<Quorum>) -> Arc<Self> {
        let (epoch, search, term, deciding) = Default::default();
        Arc::new(Self { host, quorum, epoch, search, term, deciding })
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::SeqCst)
    }

    /// The active controller, unless this node knows of none.
    pub(crate) fn controller_id(&self) -> Option<NodeId> {
        let own = self.host.is_alone().then_some(self.host.config.node_id);
        own.or_else(|| self.quorum.leader())
    }

    fn next_to_ask(&self) -> NodeId {
        let own = self.host.config.node_id;
        let Some(cluster) = &self.host.config.cluster else { return own };
        let (leader, mut search) = (self.quorum.leader(), self.search.lock());
        leader.filter(|_| leader != search.failed).or(search.likely).unwrap_or_else(|| {
            let mut voters = self.quorum.applied().metadata.voters();
            voters.extend(cluster.voters.keys());
            search.guesses += 1;
            voters.iter().nth(search.guesses % voters.len().max(1)).copied().unwrap_or(own)
        })
    }

    /// Makes one attempt, at the node most likely to be the controller.
    pub(crate) async fn ask_once(&self, request: ControlRequest) -> Result<Granted, ControlError> {
        let (own, target) = (self.host.config.node_id, self.next_to_ask());
        if self.host.is_alone() {
            return self.handle(own, &request).await;
        }
        let asking = async {
            if target == own {
                return tokio::time::timeout(PATIENCE, self.handle(own, &request)).await.ok();
            }
            self.quorum.peers.call(target, &Request::Control(request), PATIENCE).await.ok()
        };
        // A frozen controller says nothing, and its successor should not have to wait for that.
        let (leader_before, mut checks) =
            (self.quorum.leader(), tokio::time::interval(CHECK_INTERVAL));
        let replaced = async {
            while self.quorum.leader().is_none_or(|now| now == target || Some(now) == leader_before)
            {
                checks.tick().await;
            }
        };
        let answer = tokio::select! {
            biased;
            answer = asking => answer,
            () = replaced => None,
        };
        let answer = answer.unwrap_or(Err(QuorumError::NotLeader(None).into()));
        let mut search = self.search.lock();
        (search.likely, search.failed) = match &answer {
            Err(ControlError::Unavailable(QuorumError::NotLeader(other))) => {
                (other.filter(|other| *other != target), Some(target))
            }
            Err(ControlError::Unavailable(QuorumError::Storage(_))) => (None, Some(target)),
            _ => (Some(target), None),
        };
        answer
    }

    /// Asks until a controller answers. A node that is alone has nobody to wait for.
    pub(crate) async fn ask(
        &self,
        request: impl Fn() -> ControlRequest,
    ) -> Result<Granted, ControlError> {
        loop {
            match self.ask_once(request()).await {
                Err(ControlError::Unavailable(_)) if !self.host.is_alone() => {}
                answer => return answer,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// What a client is told of `error`.
    pub(crate) fn refusal(&self, error: ControlError) -> Refusal {
        match error {
            ControlError::Refused(refusal) => refusal,
            ControlError::Unavailable(QuorumError::Storage(cause)) => storage_failure(cause),
            ControlError::Unavailable(QuorumError::NotLeader(_)) | ControlError::Outdated => {
                self.no_controller()
            }
        }
    }

    pub(crate) fn no_controller(&self) -> Refusal {
        let voters = node_list(&self.quorum.applied().metadata.voters());
        let message = format!(
            "node {} cannot reach a controller: a majority of the voters ({voters}) must be \
             running and connected",
            self.host.config.node_id
        );
        Refusal::new(ErrorCode::REQUEST_TIMED_OUT, message)
    }
}

/// Decides commands on `metadata` under this node's settings.
pub(crate) fn controller<'a>(host: &'a Host, metadata: &'a Metadata) -> Controller<'a> {
    let config = &host.config;
    let defaults = metadata.config_layers(config.node_id, &config.defaults);
    Controller { metadata, defaults, limits: config.limits }
}
