//! Applies committed entries, and shows the result to the rest of the broker.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use tokio::sync::watch;

use super::store::Store;
use super::types::{Applied, Entry, Snapshot, Types};
use crate::peer::Peers;

/// The latest state that is known to be committed.
#[derive(Clone)]
pub(super) struct Latest {
    pub(super) state: watch::Sender<Arc<Applied>>,
    pub(super) peers: Arc<Peers>,
}

impl Latest {
    /// A member that restarts applies its entries again, which must not turn time back.
    pub(super) fn offer(&self, state: &Arc<Applied>) {
        let age = |state: &Applied| (state.metadata.version(), state.last.index);
        self.state.send_if_modified(|latest| {
            let is_newer = age(state) > age(latest);
            if is_newer {
                self.peers.note_registrations(&state.metadata);
                latest.clone_from(state);
            }
            is_newer
        });
    }
}

#[derive(Clone)]
pub(super) struct Machine {
    store: Arc<Store>,
    state: Arc<Applied>,
    latest: Latest,
}

impl Machine {
    pub(super) fn new(store: Arc<Store>, latest: Latest) -> Self {
        Self { state: store.snapshot(), store, latest }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Applied>;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((Some(self.state.last.for_raft()), self.state.membership()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut answers = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let took_effect = Arc::make_mut(&mut self.state).apply(Entry::of(entry));
            answers.extend(responder.map(|responder| (responder, took_effect)));
        }
        // Whoever is answered must find the change in place.
        self.latest.offer(&self.state);
        answers.into_iter().for_each(|(responder, took_effect)| responder.send(took_effect));
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Self> {
        (force || self.store.is_snapshot_due()).then(|| self.clone())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        state: Arc<Applied>,
    ) -> io::Result<()> {
        self.store.save_snapshot(state.clone()).await?;
        self.latest.offer(&state);
        self.state = state;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.store.snapshot().into_snapshot()))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Arc<Applied>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        // After a failure the log goes on from the snapshot before, and the next try comes soon.
        let _ = self.store.save_snapshot(self.state.clone()).await;
        Ok(self.store.snapshot().into_snapshot())
    }
}
