//! The clients of a run, and whether each of them gets anywhere.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use millstream_client::{Client, ClientOptions, Transport};
use millstream_history::{History, Process};
use millstream_protocol::IsolationLevel;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::plan::{Plan, partitions};
use super::{readers, writers};
use crate::world::{Cluster, Site, any_of, one_in, pause_ms, within};

pub(super) const CLIENT_SITES: Range<Site> = 100..104;
pub(super) const TRANSACTIONAL_IDS: [&str; 2] = ["transactor-a", "transactor-b"];
pub(super) const COMMITTER: &str = "committer";

/// One client's part in a run.
#[derive(Clone)]
pub(super) struct Actor {
    pub name: String,
    pub cluster: Cluster,
    pub history: History,
    pub process: Process,
    pub site: Site,
    pub offset_metadata: String,
    pub deliveries: TaskTracker,
    successes: Arc<AtomicU64>,
}

impl Actor {
    /// Impatient ones give up, and so meet the errors that patient ones only wait out.
    pub(super) fn connect(&self, transport: impl Transport) -> Client {
        let seconds = |choices: &[u64]| Duration::from_secs(any_of(choices));
        let config = ClientOptions::default().request_timeout(seconds(&[1, 5, 30]));
        Client::new(transport, config.retry_timeout(seconds(&[1, 5, 60])))
    }

    pub(super) fn client(&self) -> Client {
        self.connect(self.cluster.uplink(self.site))
    }

    pub(super) fn succeeded(&self) {
        self.successes.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) async fn think(&self) {
        pause_ms(fastrand::u64(..if one_in(3) { 3 } else { 250 })).await;
    }
}

pub(super) struct Load {
    actors: Vec<Actor>,
    tasks: JoinSet<Option<()>>,
    stop: CancellationToken,
}

impl Load {
    pub(super) fn start(plan: &Plan, cluster: &Cluster, history: &History) -> Self {
        let mut load =
            Self { actors: Vec::new(), tasks: JoinSet::new(), stop: CancellationToken::new() };
        let actor = |name: &str| Actor {
            name: name.into(),
            cluster: cluster.clone(),
            history: history.clone(),
            process: history.process(name),
            site: fastrand::u32(CLIENT_SITES),
            offset_metadata: "m".repeat(plan.offset_metadata_bytes),
            deliveries: TaskTracker::new(),
            successes: Arc::default(),
        };
        for name in ["producer-a", "producer-b"] {
            load.add(actor(name), writers::produce);
        }
        for id in TRANSACTIONAL_IDS {
            load.add(actor(id), writers::transact);
        }
        load.add(actor(COMMITTER), writers::commit_offsets);
        load.add(actor("offset-reader"), readers::fetch_offsets);
        for isolation in [IsolationLevel::ReadCommitted, IsolationLevel::ReadUncommitted] {
            for partition in partitions() {
                let actor = actor(&format!("{isolation:?} reader of {partition}"));
                load.add(actor, |actor| readers::read(actor, partition, isolation));
            }
        }
        for name in ["member-a", "member-b"] {
            load.add(actor(name), readers::take_part_in_group);
        }
        load
    }

    fn add<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        actor: Actor,
        act: impl FnOnce(Actor) -> F,
    ) {
        self.actors.push(actor.clone());
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(act(actor)));
    }

    /// Waits until every client has done something new.
    pub(super) async fn until_progress(&self) {
        let count = |actor: &Actor| actor.successes.load(Ordering::Relaxed);
        let before: Vec<_> = self.actors.iter().map(count).collect();
        for (actor, before) in self.actors.iter().zip(before) {
            let progress = async {
                while count(actor) == before {
                    pause_ms(50).await;
                }
            };
            within(40, format!("{} gets on", actor.name), progress).await;
        }
    }

    /// Stops each client wherever it is. What it has sent is still delivered.
    pub(super) async fn stop(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
        for Actor { name, deliveries, .. } in self.actors {
            deliveries.close();
            within(60, format!("the sends of {name} are settled"), deliveries.wait()).await;
        }
    }
}
