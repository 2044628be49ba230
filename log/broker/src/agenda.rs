//! Partitions that need some task's attention, so that those which do not cost it nothing.

use std::collections::BTreeSet;

use millstream_cluster::PartitionKey;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Agenda {
    keys: Mutex<BTreeSet<PartitionKey>>,
    added: Notify,
}

impl Agenda {
    pub(crate) fn add(&self, key: PartitionKey) {
        if self.keys.lock().insert(key) {
            self.added.notify_one();
        }
    }

    pub(crate) fn take(&self) -> BTreeSet<PartitionKey> {
        std::mem::take(&mut *self.keys.lock())
    }

    /// Waits until something may have been added since the last such wait.
    pub(crate) async fn grown(&self) {
        self.added.notified().await;
    }
}
