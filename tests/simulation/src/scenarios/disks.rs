//! Disks that go wrong while their nodes run on.

use millstream_client::{ConfigChange, ConfigResource, ErrorKind, OffsetSpec};
use millstream_protocol::{NodeId, Offset};
use millstream_storage::Disk;

use super::steps::*;
use crate::world::{Cluster, pause_ms, segment_files};

#[test]
fn a_leader_whose_disk_is_full_steps_aside_at_once() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        let (full, writer) = (leader(&client).await, Writer::start(&cluster.client(), 10).await);
        cluster.disk(full).fill_up_to_reserve(true);
        pause_ms(15_000).await;
        assert_ne!(leader(&client).await, full);
        assert_eq!(writer.finish(&client).await.as_secs(), 0);
    });
}

#[test]
fn records_can_be_deleted_while_every_disk_is_full() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        (1..=3).for_each(|site| cluster.disk(site).fill_up_to_reserve(true));
        write(&impatient(&cluster), 10..11).await.unwrap_err();
        client.delete_records([(the_partition(), Offset(10))].into()).await.unwrap();
        (1..=3).for_each(|site| cluster.disk(site).fill_up_to_reserve(false));
        write(&client, 10..20).await.unwrap();
    });
}

#[test]
fn the_only_whole_replica_is_kept_when_copying_it_meets_damage() {
    tell(async || {
        let cluster = Cluster::running(3, 3).await;
        let client = cluster.client();
        client.create_topic(topic(1).config("segment.bytes", "1024")).await.unwrap();
        write(&client, 0..50).await.unwrap();
        let holder = leader(&client).await;
        let (disk, oldest) = (
            cluster.disk(holder),
            segment_files(&cluster.disk(holder), &the_partition()).remove(0),
        );
        disk.flip_bit(&oldest, disk.size(&oldest).unwrap() * 8 - 1).unwrap();
        client.reassign_partitions(&[(the_partition(), ids(1..=3))].into()).await.unwrap();
        pause_ms(15_000).await;
        assert_eq!(leader(&client).await, holder);

        client.delete_records([(the_partition(), Offset(25))].into()).await.unwrap();
        cluster.until_healthy().await;
        let ends = client.list_offsets(&[the_partition()], OffsetSpec::Latest).await.unwrap();
        assert_eq!(ends[&the_partition()], Offset(50));
    });
}

#[test]
fn a_node_that_alone_skips_fsync_is_not_trusted_after_a_crash() {
    tell(async || {
        let cluster = Cluster::new(3, 3);
        cluster
            .configure(3, |it| it.defaults.extend([("log.fsync.enable".into(), "false".into())]));
        cluster.start_all().await;
        let client = cluster.client();
        let topic = topic(2).config("min.insync.replicas", "2");
        client.create_topic(topic).await.unwrap();
        client.reassign_partitions(&[(the_partition(), ids([3, 2]))].into()).await.unwrap();
        cluster.until_healthy().await;
        write(&client, 0..10).await.unwrap();
        cluster.cut_power(&[2, 3]).await;
        cluster.start(3);
        pause_ms(15_000).await;
        assert_eq!(state(&client).await.leader, None);
    });
}

#[test]
fn the_minimum_in_sync_cannot_be_set_on_one_node() {
    tell(async || {
        let client = Cluster::running(3, 3).await.client();
        let change = vec![ConfigChange::set("min.insync.replicas", "1")];
        let refused = client.alter_configs(&ConfigResource::Broker(NodeId(2)), change).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn a_node_that_cannot_store_the_metadata_stops_posing_as_a_leader() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        make_leader(&client, 2).await;
        cluster.disk(2).halt_after(0);
        write(&client, 10..20).await.unwrap();
        pause_ms(7000).await;
        assert!(sends_clients_away(&cluster, 2).await);
    });
}
