//! Removes the files of deleted topics, and of replicas that have moved away.

use std::io;
use std::sync::Arc;

use millstream_cluster::Refusal;
use millstream_storage::Disk;
use parking_lot::Mutex;

use super::{Catalog, View, layout};
use crate::host::Host;
use crate::partition::{Partition, Role};

#[derive(Default)]
pub(super) struct Sweeper {
    /// Partitions of deleted topics, which may still be touching their files.
    retired: Mutex<Vec<Arc<Partition>>>,
    sweeping: tokio::sync::Mutex<()>,
}

impl Sweeper {
    pub(super) fn retire_deleted(&self, old: &View, new: &View, host: &Host) {
        let gone = old.metadata.topics().filter(|it| new.metadata.topic_by_id(it.id).is_none());
        for partition in gone.flat_map(|topic| old.partitions_of(&topic.name)) {
            partition.retire(Refusal::unknown_topic(&partition.name.topic));
            self.retired.lock().push(partition.clone());
            host.sweep_is_due.notify_one();
        }
    }
}

impl Catalog {
    /// Sweeps whenever something is dropped from this node, until cancelled.
    pub(crate) async fn keep_swept(&self) {
        loop {
            self.host.sweep_is_due.notified().await;
            self.sweep().await;
        }
    }

    pub(crate) async fn sweep(&self) {
        let _sweeping = self.sweeper.sweeping.lock().await;
        if let Err(error) = self.try_sweep().await {
            tracing::warn!(
                "cannot remove files that are no longer needed, and will try again: {error}"
            );
        }
    }

    async fn try_sweep(&self) -> io::Result<()> {
        let host = self.host.clone();
        let stored = self.host.blocking(move || layout::stored_topics(&host)).await?;
        // Taken after the listing, the view has every live topic that was listed.
        let (host, view) = (self.host.clone(), self.view());
        let retired = std::mem::take(&mut *self.sweeper.retired.lock());
        let swept = self.host.blocking(move || {
            retired.iter().for_each(|partition| partition.release_files());
            for (id, dir) in stored {
                let Some(topic) = view.metadata.topic_by_id(id) else {
                    host.disk.remove_dir_all(&dir)?;
                    continue;
                };
                let is_elsewhere = |it: &&Arc<Partition>| it.settings().role == Role::None;
                let mut elsewhere = view.partitions_of(&topic.name).iter().filter(is_elsewhere);
                elsewhere.try_for_each(|partition| partition.discard())?;
            }
            Ok(())
        });
        swept.await
    }
}
