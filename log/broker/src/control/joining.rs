//! How a node that starts finds its cluster, is checked against it, and registers.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use millstream_cluster::{NodeProfile, Refusal, Registration, node_list};
use millstream_protocol::NodeId;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::active::displaced;
use super::{Control, ControlRequest, PATIENCE, founding};
use crate::catalog::cluster_id_text;
use crate::peer::{Hello, Request};
use crate::quorum::{Applied, Member, last_clean_run};
use crate::{ClusterConfig, Error};

const GREETING_INTERVAL: Duration = Duration::from_millis(100);
/// How often a node that is kept waiting says why.
const REMINDER_INTERVAL_MS: i64 = 5000;

/// What a node tells one that is starting.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    /// Its cluster's voters, or those that it was given if it has no cluster.
    voters: BTreeSet<NodeId>,
    accepts_voters: bool,
    has_registered: bool,
    /// Where its metadata has the node that asks.
    address_of_asker: Option<String>,
    /// For an asker that is not yet part of its quorum, to begin from.
    state: Option<Arc<Applied>>,
}

/// Who answered at an address.
type Answer = (Hello, Greeting);

impl Control {
    pub(crate) fn greeting(&self, asker: &Hello, listed: &BTreeSet<NodeId>) -> Greeting {
        let (lineage, state) = (self.quorum.peers.identity().lineage, self.quorum.applied());
        let own_list: BTreeSet<_> =
            self.host.config.cluster.iter().flat_map(|it| it.voters.keys().copied()).collect();
        let metadata = &state.metadata;
        let generation = |lineage: Option<crate::quorum::Lineage>| lineage.map(|it| it.generation);
        Greeting {
            accepts_voters: *listed == own_list || metadata.has_had_voters(listed),
            voters: if self.epoch() > 0 { metadata.voters() } else { own_list },
            has_registered: self.epoch() > 0,
            address_of_asker: metadata.node(asker.node).and_then(|it| it.profile.address.clone()),
            state: (generation(asker.lineage) < generation(lineage) && metadata.version() > 0)
                .then(|| state.clone()),
        }
    }

    /// Returns once this process's registration is in its own metadata.
    pub(crate) async fn join(&self, cluster: &ClusterConfig) -> Result<(), Error> {
        let mut search = Search {
            control: self,
            cluster,
            is_newcomer: true,
            reminded_ms: self.host.steady_ms(),
        };
        while !search.greet_voters().await? {
            sleep(GREETING_INTERVAL).await;
        }
        self.quorum.allow();
        // The voters that start later may know better.
        let greeting = async {
            loop {
                let _ = self.quorum.keep_running().await;
                sleep(5 * GREETING_INTERVAL).await;
                search.greet_voters().await?;
            }
        };
        tokio::select! {
            biased;
            registered = self.register(cluster) => registered,
            refused = greeting => refused,
        }
    }

    async fn register(&self, cluster: &ClusterConfig) -> Result<(), Error> {
        let (host, id) = (self.host.clone(), self.host.config.node_id);
        let registration = Registration {
            id,
            profile: NodeProfile {
                disk: self.quorum.peers.identity().disk,
                run: Some(host.run),
                rack: host.config.rack.clone(),
                address: Some(cluster.address.clone()),
                listeners: cluster.listeners.clone(),
            },
            voters: cluster.voters.keys().copied().collect(),
            startup: host.config.defaults.clone(),
            last_clean_run: self.host.blocking(move || last_clean_run(&host)).await,
        };
        let granted = self.ask(|| ControlRequest::Register(registration.clone())).await;
        let version = granted.map_err(|error| Error::Refused(self.refusal(error).message))?.version;
        let mut states = self.quorum.subscribe();
        let state = states.wait_for(|state| state.metadata.version() >= version).await;
        let state = state.map_err(|_| Error::Stopped)?.clone();
        self.epoch.store(self.own_epoch(&state)?, Ordering::SeqCst);
        Ok(())
    }

    /// The epoch of this process's registration, unless that has been replaced or removed.
    pub(crate) fn own_epoch(&self, state: &Applied) -> Result<u64, Error> {
        let id = self.host.config.node_id;
        match state.metadata.node(id) {
            Some(node) if self.host.is_alone() || node.profile.run == Some(self.host.run) => {
                Ok(node.epoch)
            }
            other => Err(Error::Refused(displaced(id, other).message)),
        }
    }
}

struct Search<'a> {
    control: &'a Control,
    cluster: &'a ClusterConfig,
    /// When two nodes without a cluster disagree, the one that started later gives way.
    is_newcomer: bool,
    reminded_ms: i64,
}

impl Search<'_> {
    async fn greet(&self, address: &str) -> io::Result<Answer> {
        let mut link = self.control.quorum.peers.dial_address(address).await?;
        let request = Request::Greet(self.cluster.voters.keys().copied().collect());
        let greeting = link.call(&request, PATIENCE).await?;
        Ok((link.peer, greeting))
    }

    /// Greets every listed voter once. Returns whether this node is part of a cluster.
    async fn greet_voters(&mut self) -> Result<bool, Error> {
        let (host, quorum) = (&self.control.host, &self.control.quorum);
        let voters = &self.cluster.voters;
        let greeted = join_all(voters.values().map(|address| self.greet(address))).await;
        let (mut answers, mut absent) = (Vec::new(), Vec::new());
        for ((&id, address), answer) in voters.iter().zip(greeted) {
            match answer {
                Ok((hello, _)) if hello.run == host.run && id == hello.node => {}
                Ok((hello, _)) if hello.node != id => {
                    let found = hello.node;
                    absent.push(format!(
                        "{address} is listed as node {id}, but node {found} is there"
                    ));
                    self.give_way(absent.last())?;
                }
                Ok(answer) => answers.push(answer),
                Err(_) if id == host.config.node_id => {}
                Err(error) => absent.push(format!("node {id} at {address}: {error}")),
            }
        }
        self.check_id(&answers).await?;
        self.check_cluster(&answers)?;
        absent.extend(self.check_voter_lists(&answers)?);
        self.is_newcomer = false;
        self.enter_quorum(&answers, absent.is_empty())
            .await
            .map_err(|it| Error::storage(host, it))?;

        let lineage = quorum.peers.identity().lineage;
        let fellows = answers.iter().filter(|(hello, _)| hello.lineage == lineage);
        fellows.for_each(|(hello, _)| quorum.peers.met(hello));
        if host.steady_ms() - self.reminded_ms >= REMINDER_INTERVAL_MS {
            self.reminded_ms = host.steady_ms();
            let needed = if lineage.is_some() { "a majority of the" } else { "all the" };
            tracing::warn!("waiting for {needed} voters. {}", absent.join("; "));
        }
        Ok(lineage.is_some())
    }

    fn give_way(&self, problem: Option<&String>) -> Result<(), Error> {
        problem.filter(|_| self.is_newcomer).map_or(Ok(()), |it| Err(Error::Refused(it.clone())))
    }

    /// Refuses an id under which another process is running.
    async fn check_id(&self, answers: &[Answer]) -> Result<(), Error> {
        let host = &self.control.host;
        let registered = answers.iter().filter_map(|(_, it)| it.address_of_asker.as_deref());
        let elsewhere: BTreeSet<_> = registered.filter(|it| *it != self.cluster.address).collect();
        let found = join_all(elsewhere.into_iter().map(|address| self.greet(address))).await;
        let mut running = answers.iter().chain(found.iter().flatten()).map(|(hello, _)| hello);
        match running.find(|it| it.node == host.config.node_id && it.run != host.run) {
            Some(Hello { node, address, .. }) => Err(Error::Refused(format!(
                "node {node} is already running at {address}; give each node its own id"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a directory of another cluster than the one that is running.
    fn check_cluster(&self, answers: &[Answer]) -> Result<(), Error> {
        let Some(own) = self.control.quorum.peers.identity().lineage else { return Ok(()) };
        let cluster_of = |hello: &Hello| hello.lineage.map(|lineage| lineage.cluster);
        if answers.iter().any(|(hello, _)| cluster_of(hello) == Some(own.cluster)) {
            return Ok(());
        }
        let mut running = answers.iter().filter(|(_, greeting)| greeting.has_registered);
        match running.find_map(|(hello, _)| Some((hello, cluster_of(hello)?))) {
            Some((Hello { node, address, .. }, theirs)) => Err(Error::Refused(format!(
                "{} belongs to another cluster ({}) than node {node} at {address} ({}); use that \
                 cluster's directory for this node, or an empty one",
                self.control.host.dir.display(),
                cluster_id_text(own.cluster),
                cluster_id_text(theirs)
            ))),
            None => Ok(()),
        }
    }

    /// Keeps a node without a cluster from entering one with other voters. One that has a cluster
    /// is checked by the controller. Returns the disagreements that are the other node's to mend.
    fn check_voter_lists(&self, answers: &[Answer]) -> Result<Vec<String>, Error> {
        let identity = self.control.quorum.peers.identity();
        let listed: BTreeSet<_> = self.cluster.voters.keys().copied().collect();
        let is_accepted =
            answers.iter().any(|(hello, it)| hello.lineage.is_some() && it.accepts_voters);
        if identity.lineage.is_some() || is_accepted {
            return Ok(Vec::new());
        }
        let mut problems = Vec::new();
        for (hello, greeting) in answers.iter().filter(|(_, it)| !it.accepts_voters) {
            if greeting.has_registered {
                let refusal = Refusal::other_voters(identity.node, &listed, &greeting.voters);
                return Err(Error::Refused(refusal.message));
            }
            problems.push(format!(
                "node {} was given a different voter list ({}) from this node ({}); start every \
                 node with the same peers",
                hello.node,
                node_list(&greeting.voters),
                node_list(&listed)
            ));
        }
        self.give_way(problems.first()).map(|()| problems)
    }

    /// Enters the quorum that the others are in, or founds one if all are here and none has any.
    async fn enter_quorum(&self, answers: &[Answer], are_all_here: bool) -> io::Result<()> {
        let (host, quorum) = (&self.control.host, &self.control.quorum);
        let identity = quorum.peers.identity();
        let offers = answers.iter().filter_map(|(hello, greeting)| {
            let lineage = hello.lineage?;
            let fits = identity.lineage.map_or(greeting.accepts_voters, |own| {
                own.cluster == lineage.cluster && own.generation < lineage.generation
            });
            Some((lineage, greeting.has_registered, greeting.state.clone().filter(|_| fits)?))
        });
        if let Some((lineage, _, state)) =
            offers.max_by_key(|(it, is_running, _)| (*is_running, it.generation))
        {
            return quorum.enter(lineage, state).await;
        }
        // With one voter missing, this could be a cluster whose other disks were all replaced.
        let is_new = are_all_here && answers.iter().all(|(hello, _)| hello.lineage.is_none());
        if is_new
            && identity.lineage.is_none()
            && self.cluster.voters.keys().next() == Some(&identity.node)
        {
            let others =
                answers.iter().map(|(hello, _)| Member { node: hello.node, disk: hello.disk });
            let (lineage, state) =
                founding::found(host, others.chain([identity.member()]).collect())?;
            quorum.enter(lineage, Arc::new(state)).await?;
        }
        Ok(())
    }
}
