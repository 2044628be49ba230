use std::time::Duration;

use millstream_broker::BrokerConfig;
use millstream_client::{Producer, ProducerOptions, ProducerRecord};
use millstream_core::ErrorKind;

use super::{Owner, lock, marker};
use crate::Log;

/// Far beyond any test, so that only the end of a session can abort a transaction.
const TRANSACTION_TIMEOUT: Duration = Duration::from_mins(15);
const PATIENCE: Duration = Duration::from_secs(60);

async fn open_transaction(log: &Log, id: &str) -> Producer {
    log.ensure_topic("t").await.unwrap();
    let config = ProducerOptions::default().transactional_id(id);
    let producer = log.client().producer(config.transaction_timeout(TRANSACTION_TIMEOUT));
    let producer = producer.await.unwrap();
    producer.begin().unwrap();
    producer.send(ProducerRecord::to("t").value(id)).await.unwrap().await.unwrap();
    producer
}

async fn is_open(log: &Log, id: &str) -> bool {
    log.client().describe_transaction(id).await.unwrap().state == "Ongoing"
}

#[tokio::test]
async fn dropping_the_last_log_releases_the_directory_and_keeps_its_topics() {
    let directory = tempfile::tempdir().unwrap();
    let log = Log::open(directory.path()).await.unwrap();
    let _leftover = open_transaction(&log, "leftover").await;
    drop(log.clone());
    assert!(lock::try_own(directory.path()).unwrap().is_none());
    drop(log);
    assert!(lock::try_own(directory.path()).unwrap().is_some());
    let reopened = Log::open_existing(directory.path()).await.unwrap();
    assert_eq!(reopened.list_topics().await.unwrap(), ["t"]);
}

#[tokio::test]
async fn a_new_owner_aborts_the_dead_ones_transactions_first_and_keeps_its_own() {
    let directory = tempfile::tempdir().unwrap();
    let owner = Log::open(directory.path()).await.unwrap();
    let attached = Log::open(directory.path()).await.unwrap();
    let _of_owner = open_transaction(&owner, "owner").await;
    let of_attached = open_transaction(&attached, "attached").await;
    drop(owner);
    assert!(!is_open(&attached, "owner").await);
    of_attached.commit().await.unwrap();
}

#[tokio::test]
async fn the_owner_aborts_the_transactions_of_an_ended_session_only() {
    let directory = tempfile::tempdir().unwrap();
    let open = async || Log::open(directory.path()).await.unwrap();
    let (owner, staying, leaving) = (open().await, open().await, open().await);
    let stays = open_transaction(&staying, "stays").await;
    let _leaves = open_transaction(&leaving, "leaves").await;
    drop(leaving);
    let aborted = async {
        while is_open(&owner, "leaves").await {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(PATIENCE, aborted).await.unwrap();
    stays.commit().await.unwrap();
}

#[tokio::test]
async fn a_crashed_creation_is_no_log_yet_and_can_be_repeated() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(".millstream.toml.a1b2c3"), "format_").unwrap();
    let missing = Log::open_existing(directory.path()).await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    Log::open(directory.path()).await.unwrap();
}

#[tokio::test]
async fn an_embedded_opening_expires_nothing_sooner_than_the_last_server() {
    let expiry = |config: &BrokerConfig| {
        let BrokerConfig { groups, transactions, producer_id_expiration, .. } = config;
        [groups.offsets_retention, transactions.id_expiration, *producer_id_expiration]
    };
    let mut patient = BrokerConfig::default();
    patient.groups.offsets_retention *= 10;
    patient.transactions.id_expiration *= 20;
    patient.producer_id_expiration *= 30;
    let directory = tempfile::tempdir().unwrap();
    for served in [patient, BrokerConfig::default()] {
        drop(Owner::open(directory.path(), served.clone()).await.unwrap());
        assert_eq!(expiry(&marker::served_config(directory.path()).unwrap()), expiry(&served));
    }
}
