//! Waiting for a cluster to mend itself.

use std::fmt::Display;
use std::time::Duration;

use millstream_client::Client;
use tokio::time::{Instant, timeout};

use super::{Cluster, Status, pause_ms};

const MAX_RECOVERY: Duration = Duration::from_secs(60);

/// Fails the test unless `what` happens within so many simulated seconds.
pub(crate) async fn within<T>(
    seconds: u64,
    what: impl Display,
    work: impl Future<Output = T>,
) -> T {
    let done = timeout(Duration::from_secs(seconds), work).await;
    done.unwrap_or_else(|_| panic!("not within {seconds} s: {what}"))
}

impl Cluster {
    /// Waits until every node serves and has the metadata, and every replica is in sync.
    pub(crate) async fn until_healthy(&self) {
        let (client, deadline) = (self.client(), Instant::now() + MAX_RECOVERY);
        while let Err(problem) = self.check_health(&client).await {
            assert!(Instant::now() < deadline, "not healthy after {MAX_RECOVERY:?}: {problem}");
            pause_ms(300).await;
        }
    }

    async fn check_health(&self, client: &Client) -> Result<(), Box<dyn std::error::Error>> {
        if let Some(site) = self.sites().into_iter().find(|it| self.status(*it) != Status::Serving)
        {
            return Err(format!("node {site} is {:?}", self.status(site)).into());
        }
        let quorum = client.describe_quorum().await?;
        let mut members = quorum.voters.iter().chain(&quorum.observers);
        if members.clone().count() != self.sites().len()
            || members.any(|member| member.end_offset != quorum.high_watermark)
        {
            return Err(format!("the quorum is {quorum:?}").into());
        }
        let brokers = client.describe_cluster().await?.brokers;
        if let Some(broker) = brokers.iter().find(|broker| broker.is_fenced) {
            return Err(format!("node {} is fenced", broker.id).into());
        }
        if let Some(moving) = client.list_reassignments().await?.first_key_value() {
            return Err(format!("a move has not ended: {moving:?}").into());
        }
        for topic in client.list_topics().await? {
            let mut partitions = topic.partitions.iter();
            if let Some(short) = partitions.find(|it| it.in_sync_replicas.len() < it.replicas.len())
            {
                return Err(format!("topic {} has {short:?}", topic.name).into());
            }
        }
        Ok(())
    }
}
