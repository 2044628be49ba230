//! A node's heartbeats, and its leave-taking.

use std::time::Duration;

use millstream_cluster::NodeStatus;
use tokio::time::{sleep, timeout};

use super::{Control, ControlError, ControlRequest, RETRY_DELAY};
use crate::Error;
use crate::catalog::Catalog;
use crate::clock::millis;

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// How long a node that is shutting down tries to hand its duties over.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

impl Control {
    /// Tells the controller that this node works, until cancelled or replaced.
    pub(crate) async fn send_heartbeats(&self, catalog: &Catalog) {
        // Longer than an election and a fencing take, after which others have its partitions.
        let max_silence_ms = 2 * millis(self.host.config.replication.session_timeout);
        let (mut answered_ms, mut due_version) = (self.host.steady_ms(), 0);
        loop {
            // It says why when it stops, and there is nothing to do but try again.
            let _ = self.quorum.keep_running().await;
            let (epoch, version) = (self.epoch(), catalog.view().metadata.version());
            let pause = match self.ask_once(ControlRequest::Heartbeat { epoch, version }).await {
                // A node whose metadata stands still is as cut off as one that hears nothing.
                Ok(_) if version < due_version => HEARTBEAT_INTERVAL,
                Ok(granted) => {
                    (answered_ms, due_version) = (self.host.steady_ms(), granted.version);
                    HEARTBEAT_INTERVAL
                }
                Err(ControlError::Refused(refusal)) => {
                    return self.host.fail(Error::Refused(refusal.message));
                }
                Err(_) => HEARTBEAT_INTERVAL / 2,
            };
            let is_cut_off = self.host.steady_ms() - answered_ms > max_silence_ms;
            match self.host.set_cut_off(is_cut_off) {
                true if is_cut_off => tracing::error!("refusing writes: {}", self.no_controller()),
                true => tracing::info!("the controller answers again"),
                false => {}
            }
            sleep(pause).await;
        }
    }

    /// Has other nodes take over its partitions and the controller's work, if they can.
    pub(crate) async fn leave(&self, catalog: &Catalog) {
        let metadata = &catalog.view().metadata;
        let is_stopped = |id| metadata.node(id).is_some_and(|it| it.status == NodeStatus::Stopped);
        let voters = metadata.voters();
        let stopped = voters.iter().filter(|id| is_stopped(**id)).count();
        // When a whole cluster shuts down, the last nodes have nobody to tell.
        if self.host.is_alone() || self.host.is_cut_off() || stopped * 2 >= voters.len() {
            return;
        }
        let leaving = async {
            let Ok(left) = self.ask(|| ControlRequest::Leave { epoch: self.epoch() }).await else {
                return;
            };
            catalog.reach(left.version).await;
            if self.hand_over().await.is_ok() {
                while self.quorum.leader().is_none_or(|leader| leader == self.host.config.node_id) {
                    sleep(RETRY_DELAY).await;
                }
            }
        };
        if timeout(LEAVE_TIMEOUT, leaving).await.is_err() {
            tracing::warn!("stopping without having handed over within {LEAVE_TIMEOUT:?}");
        }
    }
}
