//! Noticing that the cluster has given up on a broker that this client is still waiting for.
//!
//! A frozen process or a cut cable closes no connection, and a leader that has lost its followers
//! holds a write until that times out. Meanwhile the other brokers have fenced it and taken over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use millstream_protocol::NodeId;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::metadata::MAX_CACHED_ROUTES;
use super::{Address, BrokerDescription, Client};

/// However many requests are overdue, the list of brokers is fetched no more often than this.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Departures {
    /// Once listed, and no longer. A bootstrap address may never have been.
    addresses: BTreeSet<Address>,
    confirmed_at: Option<Instant>,
    refresh: Option<(Instant, JoinHandle<()>)>,
}

impl Departures {
    /// Takes in a list of brokers from one that is in touch with the controller.
    pub(super) fn note(
        &mut self,
        before: &BTreeMap<NodeId, BrokerDescription>,
        now: &BTreeMap<NodeId, BrokerDescription>,
    ) {
        if self.addresses.len() >= MAX_CACHED_ROUTES {
            self.addresses.clear();
        }
        self.addresses.extend(before.values().map(|broker| broker.address.clone()));
        now.values().for_each(|broker| _ = self.addresses.remove(&broker.address));
        self.confirmed_at = Some(Instant::now());
    }
}

impl Client {
    /// Returns once a fresh list of brokers leaves out the one at `address`.
    pub(super) async fn departure(&self, address: &Address) {
        let since = Instant::now();
        while !self.has_departed(address, since) {
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// Goes by what has been heard `since` then, and sees to it that more will be.
    fn has_departed(&self, address: &Address, since: Instant) -> bool {
        let cache = &mut *self.0.metadata.lock();
        let Departures { addresses, confirmed_at, refresh } = &mut cache.departures;
        let is_unlisted = addresses.contains(address);
        if is_unlisted && confirmed_at.is_some_and(|at| at >= since) {
            return true;
        }
        let has_successors = is_unlisted || cache.brokers.len() > 1;
        let is_due = |(started, task): &(Instant, JoinHandle<()>)| {
            task.is_finished() && started.elapsed() >= REFRESH_INTERVAL
        };
        if has_successors && refresh.as_ref().is_none_or(is_due) {
            let client = self.clone();
            let task = tokio::spawn(async move { _ = client.fetch_metadata(Some(&[])).await });
            *refresh = Some((Instant::now(), task));
        }
        false
    }
}
