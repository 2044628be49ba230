//! Throttling, compaction and deletion, where there are several replicas.

use millstream_client::{
    Client, ConfigChange, ConfigResource, OffsetSpec, ProducerOptions, ProducerRecord,
};
use millstream_protocol::Offset;
use tokio::time::Instant;

use super::steps::*;
use crate::world::{Cluster, START_MS, pause_ms};

async fn put(client: &Client, entries: impl IntoIterator<Item = (&str, Option<Vec<u8>>)>) {
    let producer = client.producer(ProducerOptions::default()).await.unwrap();
    for (key, value) in entries {
        let record = ProducerRecord::to(TOPIC)
            .key(key)
            .timestamp(millstream_client::Timestamp::from_millis(START_MS));
        let record = value.as_ref().map_or(record, |value| record.value(value));
        producer.send(record).await.unwrap().await.unwrap();
    }
}

fn filler(count: usize, bytes: usize) -> impl Iterator<Item = (&'static str, Option<Vec<u8>>)> {
    std::iter::repeat_n(("filler", Some(vec![0; bytes])), count)
}

#[test]
fn a_throttled_move_keeps_to_its_rate() {
    for side in ["leader", "follower"] {
        tell(async || {
            let cluster = Cluster::running(3, 3).await;
            let client = cluster.client();
            let topic = topic(1).config(format!("{side}.replication.throttled.replicas"), "*");
            client.create_topic(topic).await.unwrap();
            put(&client, filler(100, 10_000)).await;
            let rate = ConfigChange::set(format!("{side}.replication.throttled.rate"), "100000");
            client.alter_configs(&ConfigResource::BrokerDefaults, vec![rate]).await.unwrap();

            let (target, began) = (leader(&client).await % 3 + 1, Instant::now());
            client.reassign_partitions(&[(the_partition(), ids([target]))].into()).await.unwrap();
            cluster.until_healthy().await;
            assert!((9..12).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
            assert_eq!(records(&client).await.len(), 100);
        });
    }
}

#[test]
fn a_replica_that_was_away_does_not_bring_back_a_deleted_key() {
    tell(async || {
        let cluster = Cluster::running(3, 3).await;
        let client = cluster.client();
        let topic = topic(3).config("cleanup.policy", "compact").config("segment.bytes", "1024");
        let topic =
            topic.config("delete.retention.ms", "1").config("min.cleanable.dirty.ratio", "0");
        client.create_topic(topic).await.unwrap();
        cluster.until_healthy().await;
        put(&client, [("doomed", Some(vec![1]))]).await;
        let doomed = async || {
            put(&client, filler(4, 600)).await;
            pause_ms(6000).await;
            let records = records(&client).await.into_iter();
            Vec::from_iter(
                records.filter(|it| it.key.as_deref() == Some(b"doomed")).map(|it| it.value),
            )
        };

        cluster.kill(3).await;
        put(&client, [("doomed", None)]).await;
        doomed().await;
        doomed().await;
        assert_eq!(doomed().await, [None]);

        cluster.start(3);
        cluster.until_healthy().await;
        make_leader(&client, 3).await;
        eventually("the key is gone with its tombstone", async || doomed().await.is_empty()).await;
    });
}

#[test]
fn deleted_records_stay_deleted_under_a_leader_that_was_away() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        cluster.kill(3).await;
        write(&client, 10..30).await.unwrap();
        client.delete_records([(the_partition(), Offset(25))].into()).await.unwrap();
        cluster.start(3);
        cluster.until_healthy().await;
        make_leader(&client, 3).await;
        for (spec, offset) in [(OffsetSpec::Earliest, 25), (OffsetSpec::Latest, 30)] {
            let found = client.list_offsets(&[the_partition()], spec).await.unwrap();
            assert_eq!(found[&the_partition()], Offset(offset));
        }
    });
}
