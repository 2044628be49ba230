//! A disk whose fsyncs or reads a test can hold up.

use std::io;
use std::path::Path;
use std::sync::Arc;

use millstream_broker::{Broker, BrokerConfig};
use millstream_storage::{Disk, MemoryDisk};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, watch};

use crate::harness::{Client, DIR, config};

#[derive(Debug, Default)]
pub(crate) struct GatedDisk {
    pub inner: MemoryDisk,
    /// Of files, not directories.
    pub syncs: Gate,
    pub reads: Gate,
}

#[derive(Debug, Default)]
pub(crate) struct Gate {
    lock: Arc<RwLock<()>>,
    held: watch::Sender<usize>,
}

impl Gate {
    /// Holds up every call until the guard is dropped.
    pub(crate) async fn hold(&self) -> OwnedRwLockWriteGuard<()> {
        self.held.send_replace(0);
        self.lock.clone().write_owned().await
    }

    pub(crate) async fn until_holding(&self, calls: usize) {
        self.held.subscribe().wait_for(|held| *held >= calls).await.unwrap();
    }

    fn pass(&self) {
        if self.lock.try_read().is_err() {
            self.held.send_modify(|held| *held += 1);
            drop(self.lock.blocking_read());
        }
    }
}

/// A broker whose topic has one record in each of two partitions.
pub(crate) async fn gated(configs: &[(&str, &str)]) -> (Broker, Arc<GatedDisk>, Client) {
    gated_with(config(), configs).await
}

pub(crate) async fn gated_with(
    config: BrokerConfig,
    configs: &[(&str, &str)],
) -> (Broker, Arc<GatedDisk>, Client) {
    let disk = Arc::new(GatedDisk::default());
    let broker = Broker::open(config, disk.clone(), DIR).await.unwrap();
    let mut client = Client::of(&broker);
    client.create_topic("t", 2, configs).await;
    for partition in 0..2 {
        client.produce(partition, &["first"]).await.unwrap();
    }
    (broker, disk, client)
}

macro_rules! pass_on {
    ($($call:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $call(&self, $($argument: $type),*) -> $output {
            self.inner.$call($($argument),*)
        }
    )*};
}

impl Disk for GatedDisk {
    fn sync(&self, path: &Path) -> io::Result<()> {
        self.syncs.pass();
        self.inner.sync(path)
    }

    fn read_at(&self, path: &Path, position: u64, length: usize) -> io::Result<Vec<u8>> {
        self.reads.pass();
        self.inner.read_at(path, position, length)
    }

    pass_on! {
        create(path: &Path) -> io::Result<()>;
        size(path: &Path) -> io::Result<u64>;
        write_at(path: &Path, position: u64, parts: &[&[u8]]) -> io::Result<()>;
        truncate(path: &Path, size: u64) -> io::Result<()>;
        rename(from: &Path, to: &Path) -> io::Result<()>;
        remove(path: &Path) -> io::Result<()>;
        create_dir_all(dir: &Path) -> io::Result<()>;
        remove_dir_all(dir: &Path) -> io::Result<()>;
        list(dir: &Path) -> io::Result<Vec<String>>;
        sync_dir(dir: &Path) -> io::Result<()>;
        has_room(dir: &Path, bytes: u64) -> bool;
    }
}
