//! Nodes that are started wrongly are turned away, and the cluster is none the worse.

use millstream_protocol::NodeId;
use millstream_storage::MemoryDisk;

use super::steps::*;
use crate::world::{Cluster, Site, Status, pause_ms, peer_address, voters};

async fn assert_refused(cluster: &Cluster, site: Site, saying: &str) {
    match cluster.try_start(site).await {
        Status::Refused(message) => assert!(message.contains(saying), "{message}"),
        status => panic!("node {site} is {status:?}"),
    }
}

#[test]
fn a_directory_of_another_cluster_is_refused_and_left_whole() {
    tell(async || {
        let ((cluster, client), (other, other_client)) =
            (three_with_records().await, three_with_records().await);
        other.stop(3).await;
        cluster.stop(3).await;
        let own_disk = cluster.disk(3);
        cluster.put_disk(3, other.disk(3));
        assert_refused(&cluster, 3, "belongs to another cluster").await;

        cluster.put_disk(3, own_disk);
        for (cluster, client) in [(cluster, client), (other, other_client)] {
            cluster.start_all().await;
            cluster.until_healthy().await;
            assert_eq!(read(&client).await, numbers(0..10));
        }
    });
}

#[test]
fn a_directory_of_another_node_is_refused() {
    tell(async || {
        let (cluster, _) = three_with_records().await;
        cluster.stop(2).await;
        cluster.stop(3).await;
        cluster.put_disk(3, cluster.disk(2));
        assert_refused(&cluster, 3, "belongs to node 2, not node 3").await;
    });
}

#[test]
fn a_members_directory_does_not_open_alone() {
    tell(async || {
        let (cluster, _) = three_with_records().await;
        cluster.stop(3).await;
        cluster.list_voters(3, voters([]));
        assert_refused(&cluster, 3, "is part of a cluster of nodes 1, 2, 3").await;
    });
}

#[test]
fn an_id_that_is_in_use_is_refused() {
    tell(async || {
        let cluster = Cluster::running(4, 3).await;
        for taken in [2, 4] {
            cluster.add_machine(5, voters(1..=3));
            cluster.configure(5, |config| config.node_id = NodeId(taken));
            let saying = format!("node {taken} is already running at {}", peer_address(taken));
            assert_refused(&cluster, 5, &saying).await;
            assert_eq!(cluster.status(taken), Status::Serving);
        }
    });
}

#[test]
fn a_different_voter_list_is_refused() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        cluster.stop(3).await;
        cluster.list_voters(3, voters(1..=4));
        assert_refused(&cluster, 3, "different voter list").await;
        cluster.put_disk(3, MemoryDisk::new());
        assert_refused(&cluster, 3, "different voter list").await;
        write(&client, 10..20).await.unwrap();
        assert_eq!(read(&client).await, numbers(0..20));
    });
}

#[test]
fn new_nodes_that_disagree_about_the_voters_form_no_cluster() {
    tell(async || {
        let cluster = Cluster::new(3, 3);
        cluster.list_voters(2, voters(1..=2));
        cluster.start(1);
        pause_ms(1000).await;
        assert_refused(&cluster, 2, "different voter list").await;
        assert_eq!(cluster.status(1), Status::Starting);

        cluster.list_voters(2, voters(1..=3));
        cluster.start_all().await;
    });
}
