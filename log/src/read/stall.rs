//! Says why a read up to an end is not getting there.

use std::time::Duration;

use millstream_client::Client;

use crate::topics::Offsets;

/// How long a wait lasts before its cause is logged.
pub const STALL_NOTICE: Duration = Duration::from_secs(5);
/// How often a wait that goes on is explained again.
pub const STALL_REMINDER: Duration = Duration::from_secs(30);

/// Logs each open transaction that keeps committed reads short of `ends`. Returns whether there
/// was one.
pub async fn explain_open_transactions(client: &Client, ends: &Offsets) -> bool {
    let partitions: Vec<_> = ends.keys().cloned().collect();
    // This is only a courtesy, so a broker that will not say is no error.
    let producers = client.describe_producers(&partitions).await.unwrap_or_default();
    let mut found = false;
    for (partition, producers) in producers {
        for producer in producers {
            let Some(start) = producer.open_transaction_start.filter(|at| *at < ends[&partition])
            else {
                continue;
            };
            let listed = client.list_transactions().await.unwrap_or_default();
            let named = listed.into_iter().find(|listed| listed.producer_id == producer.id);
            let name =
                named.map_or_else(|| format!("producer {}", producer.id), |it| it.transactional_id);
            tracing::warn!(
                "waiting for the transaction of {name}, open in {partition} from offset {start}"
            );
            found = true;
        }
    }
    found
}

pub(super) async fn explain_forever(client: &Client, ends: &Offsets) {
    tokio::time::sleep(STALL_NOTICE).await;
    loop {
        explain_open_transactions(client, ends).await;
        tokio::time::sleep(STALL_REMINDER).await;
    }
}
