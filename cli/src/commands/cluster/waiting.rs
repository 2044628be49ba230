//! Waiting for a change to show in a broker's metadata.

use std::time::Duration;

use millstream_client::{Client, PartitionMetadata};
use millstream_placement::partitions;
use millstream_protocol::TopicPartition;
use tokio::time::{Instant, sleep};

use crate::failure::Outcome;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a broker's metadata may take to show what the controller has done.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits a while for every partition to be as `expected`, and gives those that are not.
pub(super) async fn await_partitions(
    client: &Client,
    expected: impl Fn(&TopicPartition, &PartitionMetadata) -> bool,
) -> Outcome<Vec<TopicPartition>> {
    let deadline = Instant::now() + PROPAGATION_TIMEOUT;
    loop {
        let topics = client.list_topics().await?;
        let others = partitions(&topics).filter(|(name, partition)| !expected(name, partition));
        let others: Vec<_> = others.map(|(name, _)| name).collect();
        if others.is_empty() || Instant::now() >= deadline {
            return Ok(others);
        }
        sleep(POLL_INTERVAL).await;
    }
}
