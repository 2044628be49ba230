//! Topics, configs and discovery.

use std::path::Path;
use std::sync::Arc;

use millstream_broker::{Broker, BrokerConfig, ConnectionInfo, Endpoint, Error};
use millstream_protocol::messages::*;
use millstream_protocol::{ErrorCode, NodeId};
use millstream_storage::{Disk, MemoryDisk};

use crate::harness::{Client, DIR, Harness, config};
use crate::requests::*;

const TOPIC: (i8, &str) = (2, "t");
const ALL_BROKERS: (i8, &str) = (4, "");

impl Client {
    async fn set_config(
        &mut self,
        (resource_type, resource): (i8, &str),
        name: &str,
        value: &str,
    ) -> AlterConfigsResourceResponse {
        let configs = vec![IncrementalAlterableConfig {
            name: name.into(),
            config_operation: 0,
            value: Some(value.into()),
        }];
        let resources = vec![IncrementalAlterConfigsResource {
            resource_type,
            resource_name: resource.into(),
            configs,
        }];
        self.call(IncrementalAlterConfigsRequest { resources, validate_only: false })
            .await
            .responses
            .remove(0)
    }

    async fn retention_with_source(&mut self) -> (String, i8) {
        let configuration_keys = Some(vec!["retention.ms".into()]);
        let resources = vec![DescribeConfigsResource {
            resource_type: 2,
            resource_name: "t".into(),
            configuration_keys,
        }];
        let entry = self
            .call(DescribeConfigsRequest { resources, ..Default::default() })
            .await
            .results
            .remove(0)
            .configs
            .remove(0);
        (entry.value.unwrap(), entry.config_source)
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_topic_list_means_all_only_in_version_0() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    for (version, topics, expected) in [(0, Some(vec![]), 3), (1, Some(vec![]), 0), (1, None, 3)] {
        let response =
            client.call_at(version, MetadataRequest { topics, ..Default::default() }).await;
        assert_eq!(response.topics.len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn each_listener_advertises_its_own_address() {
    let harness = Harness::start().await;
    harness.broker.add_listener("outside", Endpoint { host: "broker.example".into(), port: 9092 });
    for (listener, expected) in
        [("outside", ("broker.example", 9092)), ("embedded", ("embedded", 0))]
    {
        let mut client = Client(harness.broker.connect(ConnectionInfo::new(listener, "peer")));
        let broker = client.call(MetadataRequest::default()).await.brokers.remove(0);
        assert_eq!((broker.host.as_str(), broker.port), expected);
        let coordinator = client.call_at(0, FindCoordinatorRequest::default()).await;
        assert_eq!((coordinator.host.as_str(), coordinator.port), expected);
        let cluster = client.call(DescribeClusterRequest::default()).await;
        assert_eq!((cluster.brokers[0].host.as_str(), cluster.cluster_id.len()), (expected.0, 22));
    }
}

#[tokio::test(start_paused = true)]
async fn automatic_creation_needs_both_the_client_and_the_broker_to_allow_it() {
    let harness = Harness::start().await;
    let mut client = harness.client();
    client.set_config(ALL_BROKERS, "num.partitions", "3").await;
    assert_eq!(client.metadata("a", false).await.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(client.metadata("a", true).await.partitions.len(), 3);
    assert_eq!(client.metadata("../a", true).await.error_code, ErrorCode::INVALID_TOPIC_EXCEPTION);
    client.set_config(ALL_BROKERS, "auto.create.topics.enable", "false").await;
    assert_eq!(client.metadata("b", true).await.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}

#[tokio::test(start_paused = true)]
async fn a_config_reports_the_strongest_place_where_it_is_set() {
    let mut config = config();
    config.defaults.insert("log.retention.ms".into(), "4000".into());
    let harness = Harness::open(config, MemoryDisk::new()).await;
    let mut client = harness.client();
    client.create_topic("t", 1, &[]).await;
    assert_eq!(client.retention_with_source().await, ("4000".into(), 4));
    for (resource, name, source) in [
        (ALL_BROKERS, "log.retention.ms", 3),
        ((4, "1"), "log.retention.ms", 2),
        (TOPIC, "retention.ms", 1),
    ] {
        client.set_config(resource, name, &format!("{source}000")).await;
        assert_eq!(client.retention_with_source().await, (format!("{source}000"), source));
    }
    let resources = vec![AlterConfigsResource {
        resource_type: 2,
        resource_name: "t".into(),
        configs: Vec::new(),
    }];
    client.call(AlterConfigsRequest { resources, validate_only: false }).await;
    assert_eq!(harness.crash(1).await.client().retention_with_source().await, ("2000".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn changes_apply_to_partitions_in_use() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &["x"]).await.unwrap();
    let topics = vec![CreatePartitionsTopic { name: "t".into(), count: 3, assignments: None }];
    for (validate_only, expected) in
        [(true, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)), (false, Ok(0))]
    {
        client
            .call(CreatePartitionsRequest { topics: topics.clone(), timeout_ms: 0, validate_only })
            .await;
        assert_eq!(client.produce(2, &["x"]).await, expected);
    }
    client.set_config(ALL_BROKERS, "message.max.bytes", "10").await;
    assert_eq!(client.produce(0, &["x"]).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
    assert_eq!(client.commit(0, 1).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_crash_during_creation_or_deletion_leaves_a_whole_topic_or_none() {
    for calls in 0..40 {
        let (harness, mut client) = Harness::with_topic(&[]).await;
        client.produce(0, &["x"]).await.unwrap();
        harness.disk.halt_after(calls % 8);
        let deleted = client.delete_topic("t").await.is_ok();
        let created = client.create_topic("new", 3, &[]).await.error_code.is_ok();
        let harness = harness.crash(calls).await;
        let mut client = harness.client();
        let partitions = client.metadata("new", false).await.partitions.len();
        assert!(partitions == 3 || partitions == 0 && !created, "seed {calls}");
        if client.metadata("t", false).await.error_code.is_ok() {
            assert!(
                !deleted && client.read_all(0, READ_UNCOMMITTED).await == ["x"],
                "seed {calls}"
            );
        } else {
            tokio::time::sleep(config().maintenance_interval * 2).await;
            assert_eq!(
                harness.disk.list(&Path::new(DIR).join("topics")).unwrap(),
                [""; 0],
                "seed {calls}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_metadata_does_not_grow_with_its_history() {
    let (harness, mut client) = Harness::with_topic(&[("retention.ms", "-1")]).await;
    for _ in 0..200 {
        client.create_topic("passing", 200, &[]).await;
        client.delete_topic("passing").await.unwrap();
    }
    assert!(harness.disk.used_bytes() < 400_000, "{}", harness.disk.used_bytes());
    assert_eq!(harness.crash(1).await.client().retention_with_source().await, ("-1".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_directory_or_a_default_that_does_not_fit_is_refused() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &["x"]).await.unwrap();
    harness.broker.shutdown().await.unwrap();
    let open =
        async |config| Broker::open(config, Arc::new(harness.disk.clone()), DIR).await.unwrap_err();

    let other_node = open(BrokerConfig { node_id: NodeId(2), ..config() }).await;
    assert!(other_node.to_string().contains("belongs to node 1, not node 2"));
    let defaults = [("num.partition".into(), "1".into())].into();
    assert!(
        open(BrokerConfig { defaults, ..config() }).await.to_string().contains("num.partitions")
    );
    harness.disk.remove_dir_all(&Path::new(DIR).join("metadata")).unwrap();
    assert!(matches!(open(config()).await, Error::MetadataMissing { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_created_as_kafka_streams_asks() {
    let harness = Harness::start().await;
    let created = harness.client().create_topic("t", 1, &STREAMS_CONFIGS).await;
    assert_eq!((created.error_code, created.replication_factor), (ErrorCode::NONE, 1));
    let configs = created.configs.unwrap();
    let overrides = configs.iter().filter(|it| it.config_source == 1);
    let overrides: Vec<_> = overrides.map(|it| (&*it.name, it.value.as_deref().unwrap())).collect();
    assert_eq!(overrides, STREAMS_CONFIGS);
}
