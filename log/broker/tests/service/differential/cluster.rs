//! What a broker says of itself, and what it does with frames that make no sense.

use millstream_protocol::messages::*;
use millstream_protocol::{ApiKey, ErrorCode};
use uuid::Uuid;

use super::peer::Peer;
use super::producing::{batch, produce};
use crate::requests::api_versions;
use crate::socket::frame;

pub(super) fn metadata_of(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|&name| with!(MetadataRequestTopic { name: Some(name.into()) }));
    with!(MetadataRequest { topics: Some(topics.collect()), allow_auto_topic_creation: false })
}

fn find_coordinator(key_type: i8, keys: &[&str]) -> FindCoordinatorRequest {
    let coordinator_keys: Vec<String> = keys.iter().map(|&key| key.into()).collect();
    FindCoordinatorRequest { key: keys[0].into(), key_type, coordinator_keys }
}

/// Kafka starts its coordinators when they are first asked for.
pub(super) async fn coordinators(peer: &mut Peer) {
    for (key_type, topic) in [(0, "__consumer_offsets"), (1, "__transaction_state")] {
        let request = find_coordinator(key_type, &["any"]);
        peer.until(request, |it| it.coordinators[0].error_code.is_ok()).await;
        let size = peer.quietly(metadata_of(&[topic])).await.topics[0].partitions.len();
        peer.await_partitions(topic, size as i32).await;
    }
    // A run of suffixes reaches every partition of both.
    let ids: Vec<String> = ('0'..='z').map(|suffix| peer.name(&suffix.to_string())).collect();
    let request = with!(DescribeGroupsRequest { groups: ids.clone() });
    peer.until(request, |it| {
        it.groups.iter().all(|it| it.error_code == ErrorCode::GROUP_ID_NOT_FOUND)
    })
    .await;
    let is_loaded = |it: &DescribedTransaction| it.error_code != ErrorCode::NOT_COORDINATOR;
    let request = DescribeTransactionsRequest { transactional_ids: ids };
    peer.until(request, |it| it.transaction_states.iter().all(is_loaded)).await;
    // This takes producer id 0, which scripts can then use as nobody's.
    peer.quietly(with!(InitProducerIdRequest { transactional_id: None })).await;

    peer.ask("groups", find_coordinator(0, &["g", "h"])).await;
    peer.ask("empty key", find_coordinator(0, &[""])).await;
    peer.ask("transactions", find_coordinator(1, &["t"])).await;
    peer.ask("unknown type", find_coordinator(9, &["t"])).await;
}

pub(super) async fn discovery(peer: &mut Peer) {
    let only_served = |response: &mut ApiVersionsResponse| {
        let is_served = |name: &str| ["group.version", "transaction.version"].contains(&name);
        response.api_keys.retain(|api| ApiKey::from_code(api.api_key).is_some());
        response.supported_features.retain(|feature| is_served(&feature.name));
        response.finalized_features.retain(|feature| is_served(&feature.name));
    };
    peer.ask_in_part("served", api_versions("test"), only_served).await;
    if peer.version(ApiKey::ApiVersions) >= 3 {
        let only_the_code = |it: &mut ApiVersionsResponse| {
            *it = with!(ApiVersionsResponse { error_code: it.error_code })
        };
        peer.ask_in_part("invalid software name", api_versions("a test!"), only_the_code).await;
    }
    peer.ask_raw::<ApiVersionsRequest>("too new", 0, &frame(1, 99, api_versions("test"))).await;

    for (label, endpoint_type) in [("brokers", 1), ("controllers", 2), ("unknown type", 9)] {
        peer.ask(label, with!(DescribeClusterRequest { endpoint_type })).await;
    }
    let request = with!(DescribeClusterRequest { include_cluster_authorized_operations: true });
    peer.ask("with operations", request).await;

    for (label, name, partition_index) in [
        ("metadata log", "__cluster_metadata", 0),
        ("unknown partition", "__cluster_metadata", 1),
        ("unknown topic", "t", 0),
    ] {
        let partitions = vec![DescribeQuorumRequestPartition { partition_index }];
        let topics = vec![DescribeQuorumRequestTopic { topic_name: name.into(), partitions }];
        peer.ask_in_part(label, DescribeQuorumRequest { topics }, without_history).await;
    }

    let topic = peer.topic("t", 2, &[]).await;
    peer.quietly(produce(&topic, 0, batch(peer, 3))).await;
    let only = |name: &str, partitions: &[i32]| {
        Some(vec![DescribableLogDirTopic { topic: name.into(), partitions: partitions.into() }])
    };
    for (label, topics) in [
        ("all", None),
        ("none", Some(Vec::new())),
        ("some", only(&topic.name, &[0, 7])),
        ("unknown topic", only(&peer.name("unknown"), &[0])),
    ] {
        let only_own = |it: &mut DescribeLogDirsResponse| {
            it.results.iter_mut().for_each(|dir| dir.topics.retain(|it| it.name == topic.name));
        };
        peer.ask_in_part(label, DescribeLogDirsRequest { topics }, only_own).await;
    }
}

/// Leaves of each position in the metadata log only whether it is past the start.
fn without_history(response: &mut DescribeQuorumResponse) {
    for partition in response.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.high_watermark = partition.high_watermark.min(1);
        partition.leader_epoch = partition.leader_epoch.min(0);
        partition
            .current_voters
            .iter_mut()
            .for_each(|it| it.log_end_offset = it.log_end_offset.min(1));
    }
    // A controller has a listener of its own in Kafka.
    let listeners = response.nodes.iter_mut().flat_map(|node| &mut node.listeners);
    listeners.for_each(|it| (it.name, it.port) = Default::default());
}

pub(super) async fn metadata(peer: &mut Peer) {
    let topic = peer.topic("t", 2, &[]).await;
    let only_own = |it: &mut MetadataResponse| {
        it.topics.retain(|it| it.name.as_ref() == Some(&topic.name));
    };
    let version = peer.version(ApiKey::Metadata);
    peer.ask_in_part("empty list", metadata_of(&[]), only_own).await;
    if version >= 1 {
        peer.ask_in_part("null list", with!(MetadataRequest { topics: None }), only_own).await;
    }
    peer.ask("named twice", metadata_of(&[&topic.name, &topic.name])).await;
    peer.ask("internal", metadata_of(&["__consumer_offsets"])).await;
    peer.ask("invalid names", metadata_of(&["", "..", "a/b"])).await;
    if version >= 4 {
        peer.ask("unknown", metadata_of(&[&peer.name("unknown")])).await;
    }
    let with_operations = MetadataRequest {
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
        ..metadata_of(&[&topic.name, "a/b"])
    };
    peer.ask("with operations", with_operations).await;
    if version >= 12 {
        for (label, topic_id) in [("by id", topic.id), ("unknown id", Uuid::from_u128(77))] {
            let topics = Some(vec![MetadataRequestTopic { topic_id, name: None }]);
            peer.ask(label, with!(MetadataRequest { topics })).await;
        }
    }

    let name = peer.name("automatic");
    let creating =
        |name| MetadataRequest { allow_auto_topic_creation: true, ..metadata_of(&[name]) };
    peer.ask("creating an invalid name", creating("a/b")).await;
    peer.ask("creating", creating(&name)).await;
    peer.await_partitions(&name, 1).await;
    peer.ask("created", metadata_of(&[&name])).await;
}

pub(super) async fn pages(peer: &mut Peer) {
    let (a, b) = (peer.topic("a", 3, &[]).await.name, peer.topic("b", 2, &[]).await.name);
    let unknown = peer.name("unknown");
    for (label, names, response_partition_limit, cursor) in [
        ("whole", [&*b, &a], 2000, None),
        ("ending within a topic", [&*a, &b], 2, None),
        ("ending between topics", [&*a, &b], 3, None),
        ("resumed", [&*a, &b], 2, Some((&a, 2))),
        ("resumed at a later topic", [&*a, &b], 9, Some((&b, 1))),
        ("resumed past the end", [&*a, &b], 9, Some((&a, 7))),
        ("resumed at a negative partition", [&*a, &b], 9, Some((&a, -1))),
        ("resumed at another topic", [&*a, &b], 9, Some((&unknown, 0))),
        ("no room", [&*a, &b], 0, None),
        ("unknown and invalid", [&*unknown, "a/b"], 9, None),
    ] {
        let topics = names.map(|name| DescribeTopicPartitionsTopic { name: name.into() }).into();
        let cursor = cursor.map(|(name, partition_index)| DescribeTopicPartitionsCursor {
            topic_name: name.clone(),
            partition_index,
        });
        peer.ask(
            label,
            DescribeTopicPartitionsRequest { topics, response_partition_limit, cursor },
        )
        .await;
    }
}

pub(super) async fn malformed_frames(peer: &mut Peer) {
    const KEY: usize = 4;
    const TOPIC_COUNT: usize = 18;
    let valid = frame(1, 1, metadata_of(&[]));
    let patched = |at: usize, bytes: &[u8]| {
        let mut frame = valid.clone();
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let resized = |size: usize| {
        let mut frame = patched(0, &(size as i32).to_be_bytes());
        frame.resize(size + 4, 0);
        frame
    };
    for (label, bytes) in [
        ("negative size", patched(0, &(-1i32).to_be_bytes())),
        ("over 100 MiB", patched(0, &((100 << 20) + 1i32).to_be_bytes())),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("cut in the header", resized(5)),
        ("cut in the body", resized(valid.len() - 5)),
        ("trailing bytes", resized(valid.len() + 9)),
        ("unknown API", patched(KEY, &999i16.to_be_bytes())),
        ("unknown version", patched(KEY + 2, &99i16.to_be_bytes())),
        ("count beyond the frame", patched(TOPIC_COUNT, &1_000_000i32.to_be_bytes())),
    ] {
        peer.ask_raw::<MetadataRequest>(label, 1, &bytes).await;
    }
    for version in 0..3 {
        let bytes = frame(1, version, with!(ProduceRequest { acks: 1 }));
        peer.ask_raw::<ProduceRequest>("advertised only", version, &bytes).await;
    }
}
