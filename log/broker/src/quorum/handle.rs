//! One run of openraft, which ends when it is stopped or its disk fails.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{Config, RaftMetrics, RaftState};
use tokio::runtime::Handle;

use super::machine::Machine;
use super::messages::Routes;
use super::runtime::quietly;
use super::store::Store;
use super::types::{Member, Types};

pub(super) type OpenRaft = openraft::Raft<Types, Machine>;

#[derive(Clone)]
pub(super) struct Raft {
    inner: OpenRaft,
    runtime: Handle,
}

impl Raft {
    /// A sole voter leads by the time this returns.
    pub(super) async fn start(
        own: Member,
        config: Arc<Config>,
        routes: Routes,
        store: Arc<Store>,
        machine: Machine,
    ) -> io::Result<Self> {
        let inner = quietly(OpenRaft::new(own, config, routes, store, machine)).await;
        let raft = Self { inner: inner.map_err(io::Error::other)?, runtime: Handle::current() };
        raft.call(|it| lead_if_sole_voter(it, own)).await?;
        Ok(raft)
    }

    /// Fails once it has ended.
    pub(super) fn metrics<R>(
        &self,
        look: impl FnOnce(&RaftMetrics<Types>) -> R,
    ) -> Result<R, Fatal<Types>> {
        let metrics = self.inner.metrics();
        let metrics = metrics.borrow_watched();
        metrics.running_state.clone().map(|()| look(&metrics))
    }

    pub(super) async fn call<F: Future + Send>(
        &self,
        begin: impl FnOnce(OpenRaft) -> F,
    ) -> F::Output {
        quietly(begin(self.inner.clone())).boxed().await
    }

    pub(super) fn stop(&self) {
        let inner = self.inner.clone();
        let mut stopping = quietly(async move { inner.shutdown().await }).boxed();
        // The first poll sends the signal.
        if stopping.as_mut().now_or_never().is_none() {
            self.runtime.spawn(stopping);
        }
    }
}

async fn lead_if_sole_voter(raft: OpenRaft, own: Member) -> io::Result<()> {
    let look = |state: &RaftState<Types>| {
        (state.membership_state.effective().voter_ids().collect::<Vec<_>>(), state.server_state)
    };
    let (voters, role) = raft.with_raft_state(look).await.map_err(io::Error::other)?;
    if voters == [own] {
        if !role.is_leader() {
            raft.trigger().elect(false).await.map_err(io::Error::other)?;
        }
        raft.wait(None).current_leader(own, "").await.map_err(io::Error::other)?;
    }
    Ok(())
}
