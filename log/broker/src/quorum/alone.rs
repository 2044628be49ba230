//! A node that runs alone, for which an entry is committed once it is stored.
//!
//! It writes the same files as a member of a cluster, and is spared Raft's election and timers.

use std::io;
use std::sync::Arc;

use millstream_cluster::Change;

use super::types::Entry;
use super::{Applied, Quorum, QuorumError, QuorumStatus};

impl Quorum {
    /// Commits `change`, and says whether it took effect. Without one, it only finds out what a
    /// failed write has left in the files.
    pub(super) async fn write_alone(
        self: &Arc<Self>,
        change: Option<Change>,
    ) -> Result<bool, QuorumError> {
        // A task of its own, so that a caller who gives up leaves no entry stored but not applied.
        let quorum = self.clone();
        let written = self.host.tasks.spawn(async move { quorum.append(change).await }).await;
        let written = written.ok().flatten().ok_or(QuorumError::NotLeader(None))?;
        written.map_err(|error| {
            tracing::error!("cannot store the metadata: {error}");
            QuorumError::Storage(error.to_string())
        })
    }

    async fn append(&self, change: Option<Change>) -> io::Result<bool> {
        let mut files = self.files.lock().await;
        let store = self.unused_store(&mut files).await?;
        let Some(change) = change else { return Ok(true) };
        let mut state = Applied::clone(&self.applied());
        let entry = Entry::after(state.last, change);
        files.is_used = true;
        store.store_entries(vec![entry.clone()]).await?;
        let took_effect = state.apply(entry);
        let state = Arc::new(state);
        self.latest.offer(&state);
        // The change stands even if this fails, and the files are then opened afresh.
        if store.is_snapshot_due() {
            if store.save_snapshot(state.clone()).await.is_err() {
                return Ok(took_effect);
            }
            store.forget_through(state.last);
        }
        files.is_used = false;
        Ok(took_effect)
    }

    pub(super) fn status_alone(&self) -> QuorumStatus {
        let (own, last) = (self.peers.identity().member(), self.applied().last);
        QuorumStatus {
            leader: own.node,
            term: last.term.max(1),
            committed_end: last.index + 1,
            voters: [own].into(),
            ends: [(own, Some(last.index + 1))].into(),
        }
    }
}
