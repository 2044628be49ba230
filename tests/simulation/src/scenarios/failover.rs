//! Leaders that die, leave and come back.

use std::time::Duration;

use millstream_client::{ErrorKind, NewTopic, ProducerOptions};
use millstream_protocol::{NodeId, Offset};

use super::steps::*;
use crate::world::{Cluster, pause_ms};

#[test]
fn writes_resume_within_five_seconds_of_any_node_losing_power() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        let writer = Writer::start(&cluster.client(), 10).await;
        for site in 1..=3 {
            make_leader(&client, site).await;
            cluster.cut_power(&[site]).await;
            pause_ms(6000).await;
            cluster.start(site);
            cluster.until_healthy().await;
        }
        let slowest = writer.finish(&client).await;
        assert!((3..5).contains(&slowest.as_secs()), "{slowest:?}");
    });
}

#[test]
fn a_node_hands_over_before_it_stops_and_leads_again_afterwards() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        let (preferred, writer) =
            (leader(&client).await, Writer::start(&cluster.client(), 10).await);
        for site in 1..=3 {
            cluster.stop(site).await;
            let controller = client.describe_cluster().await.unwrap().controller.unwrap();
            assert!(leader(&client).await != site && controller != NodeId(site));
            cluster.start(site);
            cluster.until_healthy().await;
        }
        eventually("the first replica leads", async || leader(&client).await == preferred).await;
        let slowest = writer.finish(&client).await;
        assert!(slowest < Duration::from_secs(1), "{slowest:?}");
    });
}

#[test]
fn without_a_majority_writes_fail_clearly_and_nothing_diverges() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        let (survivor, impatient) = (leader(&client).await, impatient(&cluster));
        let producer = impatient.producer(ProducerOptions::default()).await.unwrap();
        for site in (1..=3).filter(|site| *site != survivor) {
            cluster.kill(site).await;
        }
        let sending = send(&producer, 10).await.unwrap_err();
        assert_eq!(sending.kind(), ErrorKind::OutcomeUnknown);
        let creation = impatient.create_topic(NewTopic::new("other")).await;
        for error in [sending, creation.unwrap_err()] {
            assert!(error.to_string().contains("majority"), "{error}");
        }

        cluster.kill(survivor).await;
        (1..=3).filter(|site| *site != survivor).for_each(|site| cluster.start(site));
        write(&client, 20..30).await.unwrap();
        cluster.start(survivor);
        cluster.until_healthy().await;
        assert_eq!(read(&client).await, [numbers(0..10), numbers(20..30)].concat());
        cluster.assert_replicas_agree(&[(the_partition(), Offset(20))]).await;
    });
}

#[test]
fn two_replicas_go_on_alone_only_if_the_minimum_is_one() {
    for minimum in [1, 2] {
        tell(async || {
            let cluster = Cluster::running(3, 3).await;
            let client = impatient(&cluster);
            let topic = topic(2).config("min.insync.replicas", minimum.to_string());
            client.create_topic(topic).await.unwrap();
            cluster.until_healthy().await;
            write(&client, 0..10).await.unwrap();
            cluster.kill(leader(&client).await).await;
            match write(&client, 10..20).await {
                Ok(()) => assert_eq!((minimum, read(&client).await), (1, numbers(0..20))),
                Err(error) => assert!(
                    minimum == 2 && error.to_string().contains("2 replicas in sync"),
                    "{error}"
                ),
            }
        });
    }
}

/// KAFKA-17754: under one epoch, a coordinator cannot tell which transaction a request means.
#[test]
fn a_commit_that_arrives_late_does_not_end_the_next_transaction() {
    tell(async || {
        let (cluster, client) = three_with_records().await;
        // Lets the coordinator move to its preferred node first.
        pause_ms(6000).await;
        let config = ProducerOptions::default().transactional_id("late");
        let producer = impatient(&cluster).producer(config).await.unwrap();
        producer.begin().unwrap();
        send(&producer, 10).await.unwrap();
        cluster.wires.hold_connections(IMPATIENT_SITE);
        producer.commit().await.unwrap();

        producer.begin().unwrap();
        send(&producer, 11).await.unwrap();
        cluster.wires.heal();
        pause_ms(10_000).await;
        producer.abort().await.unwrap();
        assert_eq!(read(&client).await, numbers(0..11));
    });
}

#[test]
fn a_node_that_is_cut_off_sends_its_clients_away() {
    tell(async || {
        let (cluster, _) = three_with_records().await;
        assert!(!sends_clients_away(&cluster, 1).await);
        cluster.wires.separate(&[1], &[2, 3]);
        pause_ms(10_000).await;
        assert!(sends_clients_away(&cluster, 1).await);
    });
}

#[test]
fn a_heartbeat_lost_on_a_stalled_connection_does_not_depose_the_controller() {
    tell(async || {
        let (cluster, _) = three_with_records().await;
        let controller = async || cluster.client().describe_quorum().await.unwrap().leader.unwrap();
        let first = controller().await;
        for _ in 0..3 {
            cluster.wires.hold_connections(first.0);
            pause_ms(4000).await;
            cluster.wires.heal();
            assert_eq!(controller().await, first);
            cluster.until_healthy().await;
        }
    });
}
