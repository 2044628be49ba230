//! What all the tasks of an instance share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use millstream_client::{Client, Fetcher, FetcherConfig};
use millstream_control::board::Board;
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use millstream_log::host::{self, Home};
use millstream_protocol::{Offset, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use uuid::Uuid;

use super::control::Control;
use super::copies::Locks;
use super::seat::Seat;
use super::status::Reports;
use super::topics::Topics;
use super::{ending, lost_offsets, manifest, upgrade};
use crate::Summary;
use crate::app::Settings;
use crate::plan::{Plan, invalid};
use crate::state::{Database, StateDirectory};
use crate::task::TaskId;

/// Once the tasks have made this much output, they pause until a commit begins.
const MAX_UNCOMMITTED_OUTPUT_BYTES: usize = 16 << 20;

pub(crate) struct Shared {
    pub(crate) plan: Arc<Plan>,
    pub(crate) settings: Settings,
    pub(crate) topics: Topics,
    pub(crate) fetcher: Fetcher,
    /// `None` if the app has no stores.
    pub(crate) database: Option<Arc<Database>>,
    pub(crate) summary: Mutex<Summary>,
    /// Notified when a commit may have become due, or a task cannot wait for one.
    pub(crate) wake_committer: Notify,
    pub(crate) cache_bytes_each: AtomicUsize,
    pub(super) instance: Uuid,
    pub(super) commits: watch::Sender<()>,
    /// Whether the instance has its assignment, and every task of it has restored its state.
    pub(super) is_ready: watch::Sender<bool>,
    /// In a run to the current end, the ends of the inputs that the app does not write itself.
    pub(super) ends: BTreeMap<TopicPartition, Offset>,
    /// For each section, whether this instance has all its tasks.
    pub(super) owns_section: Vec<AtomicBool>,
    output_bytes: AtomicUsize,
    pub(super) directory: Option<Arc<StateDirectory>>,
    log: Log,
    pub(super) control: Control,
    pub(super) seat: Seat,
    pub(super) reports: Reports,
    pub(super) locks: Locks,
}

impl Shared {
    pub(super) async fn prepare(
        log: &Log,
        plan: Arc<Plan>,
        settings: Settings,
        is_bounded: bool,
    ) -> Result<Self, Error> {
        let client = host::client(log);
        let board = Board::read(client, &settings.name).await?;
        board.check_no_operation()?;
        upgrade::check(client, &settings.name, &plan, &board).await?;
        let topics = Topics::prepare(log, &plan, &settings).await?;
        lost_offsets::check(client, &settings.name, &plan, &topics).await?;
        let ends = if is_bounded {
            ending::outside_ends(client, &plan, &topics).await?
        } else {
            BTreeMap::new()
        };

        let place = state_root(log, &settings)?.map(|root| root.join(&*settings.name));
        let stores = plan.sections.iter().flat_map(|section| &section.stores);
        let stores: Vec<_> = stores.map(|store| store.name.clone()).collect();
        let database_bytes = settings.memory_budget_bytes / 2;
        let open = tokio::task::spawn_blocking(move || {
            let directory = place.map(|place| StateDirectory::lock_first_free(&place));
            let directory = directory.transpose()?.map(Arc::new);
            let open = || Database::open(directory.clone(), &stores, database_bytes);
            let database = (!stores.is_empty()).then(open).transpose()?;
            Ok::<_, Error>((directory, database))
        });
        let (directory, database) =
            open.await.map_err(|cause| Error::new(ErrorKind::Panicked, cause))??;

        let instance = directory.as_ref().map_or_else(Uuid::new_v4, |locked| locked.instance());
        let manifest = manifest::describe(&plan, &topics, &settings);
        Ok(Self {
            seat: Seat::new(instance, &manifest, &settings),
            control: Control::open(client, &settings.name, board, manifest).await?,
            reports: Reports::default(),
            locks: Locks::default(),
            owns_section: plan.sections.iter().map(|_| AtomicBool::new(false)).collect(),
            plan,
            settings,
            topics,
            fetcher: client.fetcher(FetcherConfig::default()),
            database,
            summary: Mutex::default(),
            wake_committer: Notify::new(),
            cache_bytes_each: AtomicUsize::new(0),
            instance,
            commits: watch::Sender::new(()),
            is_ready: watch::Sender::new(false),
            ends,
            output_bytes: AtomicUsize::new(0),
            directory,
            log: log.clone(),
        })
    }

    pub(crate) fn client(&self) -> &Client {
        host::client(&self.log)
    }

    /// Where a task stops reading `partition`.
    ///
    /// Instances that share a section may have different ends, and each waits for all its tasks.
    /// So that neither holds the other up, they then read on until they have stopped.
    pub(crate) fn read_limit(&self, task: TaskId, partition: &TopicPartition) -> Option<Offset> {
        self.ends.get(partition).copied().filter(|_| self.owns_section[task.section].load(SeqCst))
    }

    pub(crate) fn add_output(&self, bytes: usize) {
        if bytes > 0
            && self.output_bytes.fetch_add(bytes, SeqCst) + bytes >= MAX_UNCOMMITTED_OUTPUT_BYTES
        {
            self.wake_committer.notify_one();
        }
    }

    pub(crate) fn is_output_full(&self) -> bool {
        self.output_bytes.load(SeqCst) >= MAX_UNCOMMITTED_OUTPUT_BYTES
    }

    pub(super) fn forget_output(&self) {
        self.output_bytes.store(0, SeqCst);
    }

    /// Divides the caches' half of the memory budget among this many stores.
    pub(super) fn share_cache(&self, stores: usize) {
        self.cache_bytes_each.store(self.settings.memory_budget_bytes / 2 / stores.max(1), Relaxed);
    }
}

/// The directory that holds every app's state for this log. `None` keeps state in memory.
fn state_root(log: &Log, settings: &Settings) -> Result<Option<PathBuf>, Error> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let for_cluster = || {
        let home =
            variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let advice = "there is no home directory to keep state in; set MILLSTREAM_STATE_DIR";
        home.map(|home| home.join("millstream")).ok_or_else(|| invalid(advice))
    };
    Ok(
        match (
            settings.state_directory.clone().or_else(|| variable("MILLSTREAM_STATE_DIR")),
            host::home(log),
        ) {
            (Some(chosen), _) => Some(chosen),
            (None, Home::Directory(directory)) => Some(directory.join("apps")),
            (None, Home::Cluster) => Some(for_cluster()?),
            (None, Home::Memory) => None,
        },
    )
}
