//! Creating, growing and deleting topics.

use millstream_protocol::ApiKey;
use millstream_protocol::messages::*;
use uuid::Uuid;

use super::cluster::metadata_of;
use super::fetching::{END, list_offsets};
use super::peer::{Peer, Topic};
use crate::requests::{STREAMS_CONFIGS, creation_of};

const TIMEOUT_MS: i32 = 60_000;
const SET_ON_THE_TOPIC: i8 = 1;

fn new_topic(name: &str, num_partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    creation_of(name, num_partitions, configs).topics.remove(0)
}

impl Peer {
    /// Creates a topic, and waits until it is served.
    pub(super) async fn topic(
        &mut self,
        short: &str,
        size: i32,
        configs: &[(&str, &str)],
    ) -> Topic {
        let name = self.name(short);
        let topics = vec![new_topic(&name, size, configs)];
        let created = self.quietly(with!(CreateTopicsRequest { topics })).await.topics.remove(0);
        assert!(created.error_code.is_ok(), "{created:?}");
        self.await_partitions(&name, size).await;
        Topic { name, id: created.topic_id }
    }

    pub(super) async fn await_partitions(&mut self, name: &str, count: i32) {
        for partition in 0..count {
            let request = list_offsets(name, partition, END);
            self.until(request, |it| it.topics[0].partitions[0].error_code.is_ok()).await;
        }
    }

    pub(super) async fn await_deletion(&mut self, name: &str) {
        self.until(metadata_of(&[name]), |it| it.topics[0].error_code.is_error()).await;
    }
}

/// The defaults are compared once, with DescribeConfigs.
async fn create(peer: &mut Peer, label: &str, topics: Vec<CreatableTopic>, validate_only: bool) {
    let only_overrides = |response: &mut CreateTopicsResponse| {
        let lists = response.topics.iter_mut().flat_map(|topic| &mut topic.configs);
        lists.for_each(|configs| configs.retain(|it| it.config_source == SET_ON_THE_TOPIC));
    };
    let request = with!(CreateTopicsRequest { topics, validate_only });
    peer.ask_in_part(label, request, only_overrides).await;
}

pub(super) async fn creation(peer: &mut Peer) {
    let (name, other) = (peer.name("a.b"), peer.name("other"));
    let topic = new_topic(&name, 2, &STREAMS_CONFIGS);
    create(peer, "only validated", vec![topic.clone()], true).await;
    create(peer, "new", vec![topic.clone()], false).await;
    create(peer, "again", vec![topic], false).await;
    create(peer, "nothing", vec![], false).await;

    let valid = new_topic(&other, 1, &[]);
    create(peer, "named twice", vec![valid.clone(); 2], false).await;
    let named = |name: &str| new_topic(name, 1, &[]);
    let replicated = |replication_factor| CreatableTopic { replication_factor, ..valid.clone() };
    let configured = |name, value| new_topic(&other, 1, &[(name, value)]);
    let placed = |partitions: &[(i32, &[i32])]| {
        let assignments = partitions.iter().map(|&(partition_index, brokers)| {
            CreatableReplicaAssignment { partition_index, broker_ids: brokers.into() }
        });
        CreatableTopic { assignments: assignments.collect(), ..new_topic(&other, -1, &[]) }
    };
    let null_config = vec![CreatableTopicConfig { name: "retention.ms".into(), value: None }];
    for (label, topic) in [
        ("default size", new_topic(&other, -1, &[])),
        ("no partitions", new_topic(&other, 0, &[])),
        ("negative size", new_topic(&other, -2, &[])),
        ("too many partitions", new_topic(&other, 10_001, &[])),
        ("no replicas", replicated(0)),
        ("negative replicas", replicated(-2)),
        ("more replicas than brokers", replicated(2)),
        ("empty name", named("")),
        ("dot", named(".")),
        ("dots", named("..")),
        ("path", named("../outside")),
        ("not ASCII", named("café")),
        ("longest name", named(&"x".repeat(249))),
        ("name too long", named(&"x".repeat(250))),
        ("colliding name", named(&peer.name("a_b"))),
        ("name of the metadata log", named("__cluster_metadata")),
        ("name of an internal topic", named("__consumer_offsets")),
        ("unknown config", configured("retention.days", "1")),
        ("config of the wrong type", configured("retention.ms", "soon")),
        ("config out of range", configured("min.cleanable.dirty.ratio", "2")),
        ("unknown policy", configured("cleanup.policy", "shred")),
        ("null config", CreatableTopic { configs: null_config, ..valid.clone() }),
        ("placed", placed(&[(1, &[1]), (0, &[1])])),
        ("placed and sized", CreatableTopic { num_partitions: 1, ..placed(&[(0, &[1])]) }),
        ("placed with a gap", placed(&[(0, &[1]), (2, &[1])])),
        ("placed twice", placed(&[(0, &[1]), (0, &[1])])),
        ("placed nowhere", placed(&[(0, &[])])),
        ("placed on an unknown broker", placed(&[(0, &[9])])),
        ("placed twice on one broker", placed(&[(0, &[1, 1])])),
        ("small segments", configured("segment.bytes", "4096")),
    ] {
        create(peer, label, vec![topic], true).await;
    }
}

pub(super) async fn growth(peer: &mut Peer) {
    let name = peer.topic("t", 2, &[]).await.name;
    let to = |name: &str, count, brokers: Option<&[i32]>| {
        let each = |id: &i32| CreatePartitionsAssignment { broker_ids: vec![*id] };
        let assignments = brokers.map(|ids| ids.iter().map(each).collect());
        CreatePartitionsTopic { name: name.into(), count, assignments }
    };
    for (label, topics, validate_only) in [
        ("only validated", vec![to(&name, 3, None)], true),
        ("same size", vec![to(&name, 2, None)], false),
        ("smaller", vec![to(&name, 1, None)], false),
        ("negative", vec![to(&name, -1, None)], false),
        ("unknown topic", vec![to(&peer.name("unknown"), 3, None)], false),
        ("named twice", vec![to(&name, 3, None); 2], false),
        ("too few placed", vec![to(&name, 4, Some(&[1]))], false),
        ("none placed", vec![to(&name, 3, Some(&[]))], true),
        ("placed on an unknown broker", vec![to(&name, 3, Some(&[9]))], false),
        ("internal topic", vec![to("__consumer_offsets", 1000, None)], true),
        ("placed", vec![to(&name, 3, Some(&[1]))], false),
        ("grown", vec![to(&name, 4, None)], false),
    ] {
        let request = CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only };
        peer.ask(label, request).await;
    }
    peer.await_partitions(&name, 4).await;
    peer.ask("grown", metadata_of(&[&name])).await;
}

pub(super) async fn deletion(peer: &mut Peer) {
    let delete = |topics: &[(Option<&str>, Uuid)]| DeleteTopicsRequest {
        topic_names: topics.iter().filter_map(|(name, _)| name.map(String::from)).collect(),
        topics: (topics.iter())
            .map(|&(name, topic_id)| DeleteTopicState { name: name.map(String::from), topic_id })
            .collect(),
        timeout_ms: TIMEOUT_MS,
    };
    let Topic { name, .. } = peer.topic("t", 1, &[]).await;
    let by_name = (Some(&*name), Uuid::nil());
    peer.ask("invalid name", delete(&[(Some("no/such"), Uuid::nil())])).await;
    peer.ask("by name", delete(&[by_name])).await;
    peer.ask("again", delete(&[by_name])).await;
    peer.await_deletion(&name).await;

    let Topic { name, .. } = peer.topic("twice", 1, &[]).await;
    peer.ask("named twice", delete(&[(Some(&*name), Uuid::nil()); 2])).await;
    if peer.version(ApiKey::DeleteTopics) >= 6 {
        let Topic { name, id } = peer.topic("u", 1, &[]).await;
        peer.ask("neither name nor id", delete(&[(None, Uuid::nil())])).await;
        peer.ask("both name and id", delete(&[(Some(&name), id)])).await;
        peer.ask("by id", delete(&[(None, id)])).await;
        peer.ask("by id again", delete(&[(None, id)])).await;
    }
}
