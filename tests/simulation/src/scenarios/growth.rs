//! Clusters that gain and lose nodes while in use.

use std::collections::BTreeSet;

use millstream_client::{Client, NewTopic};
use millstream_protocol::{NodeId, Offset};

use super::steps::*;
use crate::world::{Cluster, pause_ms, segment_files, voters};

async fn voting(client: &Client) -> Vec<NodeId> {
    client.describe_quorum().await.unwrap().voters.iter().map(|voter| voter.id).collect()
}

#[test]
fn a_node_that_began_alone_becomes_one_of_three_and_can_then_be_lost() {
    tell(async || {
        let cluster = Cluster::running(1, 0).await;
        let client = cluster.client();
        client.create_topic(topic(1)).await.unwrap();
        write(&client, 0..10).await.unwrap();
        client
            .commit_offsets("group", &[(the_partition(), Offset(7).into())].into())
            .await
            .unwrap();

        let writer = Writer::start(&client, 10).await;
        cluster.stop(1).await;
        cluster.list_voters(1, voters(1..=3));
        cluster.start_all().await;
        (2..=3).for_each(|site| cluster.add_machine(site, voters(1..=3)));
        cluster.start_all().await;
        client.reassign_partitions(&[(the_partition(), ids(1..=3))].into()).await.unwrap();
        eventually("everything has three copies", async || {
            let mut partitions =
                client.list_topics().await.unwrap().into_iter().flat_map(|it| it.partitions);
            partitions.all(|it| it.in_sync_replicas.len() == 3)
                && voting(&client).await == ids(1..=3)
        })
        .await;

        cluster.cut_power(&[1]).await;
        writer.finish(&client).await;
        let offsets = client.committed_offsets("group", None).await.unwrap();
        assert_eq!(offsets[&the_partition()].offset, Offset(7));
    });
}

#[test]
fn every_voter_can_be_replaced_by_a_node_that_was_a_broker_only() {
    tell(async || {
        let cluster = Cluster::running(6, 3).await;
        let client = cluster.client();
        assert_eq!(voting(&client).await, ids(1..=3));
        for site in 4..=6 {
            client.add_voter(NodeId(site)).await.unwrap();
            client.remove_voter(NodeId(site - 3)).await.unwrap();
        }
        eventually("the new voters vote", async || voting(&client).await == ids(4..=6)).await;
        cluster.cut_power(&[1, 2, 3, 4]).await;
        eventually("they are fenced", async || client.list_brokers().await.unwrap().len() == 2)
            .await;
        client.create_topic(topic(2)).await.unwrap();
        write(&client, 0..10).await.unwrap();

        // Their lists of voters are out of date, but were once true.
        cluster.start_all().await;
        cluster.until_healthy().await;
        assert_eq!(voting(&client).await, ids(4..=6));
    });
}

#[test]
fn voters_that_are_in_no_list_find_each_other_after_a_blackout() {
    tell(async || {
        let cluster = Cluster::running(3, 1).await;
        let client = cluster.client();
        client.add_voter(NodeId(2)).await.unwrap();
        client.remove_voter(NodeId(1)).await.unwrap();
        eventually("node 2 votes alone", async || voting(&client).await == ids([2])).await;
        client.add_voter(NodeId(3)).await.unwrap();
        eventually("the new voters vote", async || voting(&client).await == ids(2..=3)).await;
        pause_ms(1000).await;

        // No snapshot has their addresses yet.
        cluster.cut_power(&[1, 2, 3]).await;
        cluster.start_all().await;
        cluster.until_healthy().await;
        assert_eq!(voting(&client).await, ids(2..=3));
    });
}

#[test]
fn a_node_that_missed_much_catches_up_from_a_snapshot() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        cluster.kill(3).await;
        for number in 0..200 {
            client.create_topic(NewTopic::new(format!("{number:0100}")).replicas(2)).await.unwrap();
        }
        cluster.start_all().await;
        cluster.until_healthy().await;
        cluster.cut_power(&[1, 2, 3]).await;
        (2..=3).for_each(|site| cluster.start(site));
        write(&client, 10..20).await.unwrap();
        let topics = client.list_topics().await.unwrap();
        assert_eq!(topics.iter().filter(|topic| !topic.is_internal).count(), 201);
    });
}

#[test]
fn replicas_are_spread_over_racks() {
    tell(async || {
        let cluster = Cluster::new(6, 3);
        let rack = |site: u32| site.div_ceil(2);
        (1..=6)
            .for_each(|site| cluster.configure(site, |it| it.rack = Some(rack(site).to_string())));
        cluster.start_all().await;
        let created = cluster.client().create_topic(topic(3).partitions(12)).await.unwrap();
        for partition in &created.partitions {
            let racks: BTreeSet<_> = partition.replicas.iter().map(|node| rack(node.0)).collect();
            assert_eq!(racks.len(), 3, "{partition:?}");
        }
        for node in ids(1..=6) {
            assert_eq!(created.partitions.iter().filter(|it| it.leader == Some(node)).count(), 2);
        }
    });
}

#[test]
fn a_partition_moves_to_other_nodes_and_leaves_no_files() {
    tell(async || {
        let cluster = Cluster::running(4, 3).await;
        let client = cluster.client();
        let before = client.create_topic(topic(2)).await.unwrap().partitions.remove(0).replicas;
        write(&client, 0..10).await.unwrap();
        let writer = Writer::start(&client, 10).await;
        let after: Vec<_> = ids(1..=4).into_iter().filter(|node| !before.contains(node)).collect();
        client.reassign_partitions(&[(the_partition(), after.clone())].into()).await.unwrap();
        cluster.until_healthy().await;
        writer.finish(&client).await;

        assert_eq!(state(&client).await.in_sync_replicas, after);
        for node in ids(1..=4) {
            let has_files = !segment_files(&cluster.disk(node.0), &the_partition()).is_empty();
            assert_eq!(has_files, after.contains(&node));
        }
    });
}
