//! One run of openraft, which ends when it is stopped or its disk fails.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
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

    /// The only way to wait for openraft that may be given up half way.
    pub(super) async fn call<F>(&self, begin: impl FnOnce(OpenRaft) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let rest = Some(quietly(begin(self.inner.clone())).boxed());
        let mut call = Call { raft: self, rest };
        let output = call.rest.as_mut().expect("it was just begun").await;
        call.rest = None;
        output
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

/// The first call to find that openraft has ended collects the reason. If that call were dropped
/// before it has, all others would panic.
struct Call<'a, T: Send + 'static> {
    raft: &'a Raft,
    rest: Option<BoxFuture<'static, T>>,
}

impl<T: Send + 'static> Drop for Call<'_, T> {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take().filter(|_| self.raft.metrics(|_| ()).is_err()) {
            self.raft.runtime.spawn(rest);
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
