//! One seed's run, from an empty cluster to the verdict.

use millstream_client::{Client, FetcherOptions, OffsetSpec, ProducerOptions};
use millstream_history::History;
use millstream_protocol::{Offset, TopicPartition};

use super::faults::Nemesis;
use super::load::{Load, TRANSACTIONAL_IDS};
use super::plan::{Loss, Plan, partitions};
use super::readers::{fetch_offset, groups, values};
use crate::world::{Cluster, within};

/// Panics if any promise is broken.
pub(super) async fn run() -> History {
    let (plan, history) = (Plan::draw(), History::default());
    tracing::info!("{plan:?}");
    let cluster = Cluster::new(plan.nodes, plan.voters);
    for site in plan.sites().into_iter().filter(|_| plan.has_jumping_clocks) {
        cluster.configure(site, |config| config.clock = config.clock.jumping(fastrand::u64(..)));
    }
    cluster.start_all().await;
    for topic in plan.topics() {
        cluster.client().create_topic(topic).await.unwrap();
    }
    cluster.until_healthy().await;

    let (load, mut nemesis) =
        (Load::start(&plan, &cluster, &history), Nemesis::new(&plan, &cluster));
    for _ in 0..plan.rounds {
        nemesis.play_round().await;
        cluster.until_healthy().await;
        load.until_progress().await;
    }
    load.stop().await;

    let ends =
        within(60, "the final read ends", read_everything(&cluster.client(), &history)).await;
    let report = history.check();
    assert!(report.is_clean(), "{report}");
    // A flipped bit that nobody has read is still there.
    if plan.loss != Loss::Damage {
        cluster.assert_replicas_agree(&ends).await;
    }
    history
}

/// Gives the offset up to which each partition was read.
async fn read_everything(client: &Client, history: &History) -> Vec<(TopicPartition, Offset)> {
    for id in TRANSACTIONAL_IDS {
        client.producer(ProducerOptions::default().transactional_id(id)).await.unwrap();
    }
    let ends = client.list_offsets(&partitions(), OffsetSpec::Latest).await.unwrap();
    let fetcher = client.fetcher(FetcherOptions::default());
    for (partition, end) in &ends {
        let (mut reader, mut records) = (fetcher.read(partition.clone(), Offset(0)), Vec::new());
        while reader.position() < *end {
            records.extend(values(&reader.next().await.unwrap()));
        }
        history.final_read(partition, records);
    }
    let process = history.process("final reader");
    for group in groups() {
        for partition in partitions() {
            assert!(fetch_offset(client, &process, group, partition).await);
        }
    }
    ends.into_iter().collect()
}
