//! The metadata as this broker sees and changes it, and the partitions that it describes.
//!
//! The metadata alone says which topics exist. A topic's directory appears with its first record
//! and is removed after its deletion is durable, so a crash leaves at most a directory to sweep.

mod bootstrap;
mod layout;
mod metadata_log;
mod view;

use std::sync::Arc;

use metadata_log::MetadataLog;
use millstream_cluster::config::ConfigLayers;
use millstream_cluster::{Controller, Metadata, MetadataRecord, Refusal};
use millstream_storage::Disk;
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;
pub(crate) use view::View;

use crate::Error;
use crate::host::Host;

type LockedLog = OwnedMutexGuard<MetadataLog>;

pub(crate) struct Catalog {
    host: Arc<Host>,
    view: RwLock<Arc<View>>,
    /// Held from deciding a command until its outcome is in the view.
    log: Arc<Mutex<MetadataLog>>,
}

impl Catalog {
    /// Blocks while it reads the metadata. It opens no partition.
    pub(crate) fn open(host: Arc<Host>) -> Result<Self, Error> {
        let mut log =
            MetadataLog::open(host.clone()).map_err(|refusal| Error::storage(&host, refusal))?;
        bootstrap::start(&host, &mut log)?;
        let view = View::default().successor(&log, &host);
        Ok(Self { host, view: RwLock::new(Arc::new(view)), log: Arc::new(Mutex::new(log)) })
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    /// The broker-wide configs in force under `metadata`.
    pub(crate) fn defaults<'a>(&'a self, metadata: &'a Metadata) -> ConfigLayers<'a> {
        controller(&self.host, metadata).defaults
    }

    /// Has `decide` turn a command into records, and returns once they are durable and in force.
    pub(crate) async fn change<T>(
        &self,
        decide: impl FnOnce(Controller<'_>) -> Result<(Vec<MetadataRecord>, T), Refusal>,
    ) -> Result<T, Refusal> {
        self.change_unless(false, decide).await
    }

    pub(crate) async fn change_unless<T>(
        &self,
        validate_only: bool,
        decide: impl FnOnce(Controller<'_>) -> Result<(Vec<MetadataRecord>, T), Refusal>,
    ) -> Result<T, Refusal> {
        let mut log = self.log.clone().lock_owned().await;
        if log.needs_recovery() {
            log = self.update(log, MetadataLog::recover).await?;
        }
        let (records, result) = decide(controller(&self.host, log.metadata()))?;
        if !validate_only && !records.is_empty() {
            self.update(log, |log| log.commit(records)).await?;
        }
        Ok(result)
    }

    async fn update(
        &self,
        mut log: LockedLog,
        write: impl FnOnce(&mut MetadataLog) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<LockedLog, Refusal> {
        let log = self.host.blocking(move || write(&mut log).map(|()| log)).await?;
        let old = self.view();
        let new = Arc::new(old.successor(&log, &self.host));
        *self.view.write() = new.clone();

        let gone =
            old.metadata.topics().filter(|topic| new.metadata.topic_by_id(topic.id).is_none());
        let deleted: Vec<_> =
            gone.flat_map(|topic| old.partitions_of(&topic.name)).cloned().collect();
        if !deleted.is_empty() {
            for partition in &deleted {
                partition.retire(Refusal::unknown_topic(&partition.name.topic));
            }
            self.host.blocking(move || deleted.iter().for_each(|it| it.release_files())).await;
            self.sweep(new).await;
        }
        Ok(log)
    }

    /// Removes the directories of deleted topics.
    pub(crate) async fn sweep_deleted_topics(&self) {
        let _no_changes = self.log.lock().await;
        self.sweep(self.view()).await;
    }

    async fn sweep(&self, view: Arc<View>) {
        let host = self.host.clone();
        let swept = self.host.blocking(move || {
            let mut stored = layout::stored_topics(&host)?;
            stored.retain(|(id, _)| view.metadata.topic_by_id(*id).is_none());
            stored.iter().try_for_each(|(_, dir)| host.disk.remove_dir_all(dir))
        });
        if let Err(error) = swept.await {
            tracing::warn!(
                "cannot remove the files of a deleted topic, and will try again: {error}"
            );
        }
    }
}

fn controller<'a>(host: &'a Host, metadata: &'a Metadata) -> Controller<'a> {
    let config = &host.config;
    Controller {
        metadata,
        defaults: metadata.config_layers(config.node_id, &config.defaults),
        limits: config.limits,
    }
}

/// A fresh topic or cluster id. Kafka's tools take ids in base64, where one that begins with `-`
/// would be read as an option.
pub(crate) fn random_id() -> Uuid {
    const BASE64_DASH: u8 = 62;
    loop {
        let id = Uuid::new_v4();
        if id.as_bytes()[0] >> 2 != BASE64_DASH {
            return id;
        }
    }
}
