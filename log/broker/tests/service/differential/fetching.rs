//! Reading records, finding offsets and deleting records.

use millstream_protocol::ApiKey;
use millstream_protocol::batch::{Batch, Batches};
use millstream_protocol::messages::*;
use uuid::Uuid;

use super::peer::{Peer, Topic};
use super::producing::{batch, batch_at, produce, time};

pub(super) const END: i64 = -1;
const START: i64 = -2;
/// Longer than a script may take.
const FOR_EVER_MS: i32 = 600_000;

/// A fetch response with its batches opened, since they hold ids and times.
#[derive(Debug)]
#[expect(dead_code, reason = "it is compared as printed")]
pub(super) struct Decoded {
    response: FetchResponse,
    batches: Vec<DecodedBatch>,
}

#[derive(Debug)]
#[expect(dead_code, reason = "it is compared as printed")]
struct DecodedBatch {
    header: String,
    producer_id: Option<u64>,
    max_timestamp: i64,
    timestamps: Vec<i64>,
    records: Vec<String>,
    marker_headers: usize,
}

pub(super) fn decoded(mut response: FetchResponse) -> Decoded {
    let mut batches = Vec::new();
    for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let served = Batches::new(std::mem::take(&mut partition.records));
        batches.extend(served.map(|batch| decode(partition.partition_index, &batch.unwrap())));
    }
    Decoded { response, batches }
}

fn decode(partition: i32, batch: &Batch) -> DecodedBatch {
    let (mut timestamps, mut records, mut marker_headers) = (Vec::new(), Vec::new(), 0);
    let mut reader = batch.records(usize::MAX).unwrap();
    while let Some(record) = reader.next() {
        let record = record.unwrap();
        let mut headers: Vec<_> = record.headers.collect();
        if batch.is_control() {
            marker_headers += headers.drain(..).count();
        }
        timestamps.push(record.timestamp);
        // A marker's value is its coordinator's epoch, which counts restarts.
        let value = record.value.filter(|_| !batch.is_control());
        records.push(format!("{} {:?} {value:?} {headers:?}", record.offset, record.key));
    }
    let header = (
        (partition, batch.base_offset(), batch.next_offset(), batch.leader_epoch()),
        batch.producer().map(|producer| (producer.epoch, producer.base_sequence)),
        (
            batch.compression(),
            batch.has_log_append_time(),
            batch.is_transactional(),
            batch.is_control(),
        ),
    );
    let producer_id = batch.producer().map(|producer| producer.id.0);
    let (header, max_timestamp) = (format!("{header:?}"), batch.max_timestamp());
    DecodedBatch { header, producer_id, max_timestamp, timestamps, records, marker_headers }
}

/// Reads each partition from an offset, without waiting.
pub(super) fn fetch(topic: &Topic, positions: &[(i32, i64)]) -> FetchRequest {
    let partitions = positions.iter().map(|&(partition, fetch_offset)| {
        with!(FetchPartition { partition, fetch_offset, partition_max_bytes: 1 << 20 })
    });
    let topic = FetchTopic {
        topic: topic.name.clone(),
        topic_id: topic.id,
        partitions: partitions.collect(),
    };
    with!(FetchRequest { topics: vec![topic] })
}

pub(super) fn list_offsets(name: &str, partition_index: i32, timestamp: i64) -> ListOffsetsRequest {
    let partitions = vec![with!(ListOffsetsPartition { partition_index, timestamp })];
    let topics = vec![ListOffsetsTopic { name: name.into(), partitions }];
    with!(ListOffsetsRequest { replica_id: -1, topics, timeout_ms: 60_000 })
}

pub(super) async fn limits(peer: &mut Peer) {
    let topic = peer.topic("t", 3, &[]).await;
    let records = batch(peer, 3);
    let size = records.len() as i32;
    for partition in [1, 1, 1, 2] {
        peer.quietly(produce(&topic, partition, records.clone())).await;
    }
    let all = fetch(&topic, &[(0, 0), (1, 0), (2, 0)]);
    let each = |edit: &dyn Fn(&mut FetchPartition)| {
        let mut request = all.clone();
        request.topics[0].partitions.iter_mut().for_each(edit);
        request
    };
    let waiting = |request| FetchRequest { min_bytes: 1, max_wait_ms: FOR_EVER_MS, ..request };
    let in_session =
        |session_id, session_epoch| FetchRequest { session_id, session_epoch, ..all.clone() };
    let unknown = Topic { name: peer.name("unknown"), id: Uuid::from_u128(77) };
    for (label, request) in [
        ("everything", all.clone()),
        ("nothing", with!(FetchRequest { max_wait_ms: 0 })),
        ("from within a batch", fetch(&topic, &[(1, 4)])),
        ("at the end", fetch(&topic, &[(1, 9)])),
        ("past the end", waiting(fetch(&topic, &[(0, 0), (1, 10)]))),
        ("negative offset", fetch(&topic, &[(1, -1)])),
        ("unknown partition", fetch(&topic, &[(2, 0), (9, 0)])),
        ("unknown topic", waiting(fetch(&unknown, &[(0, 0)]))),
        ("first batch over the response's limit", FetchRequest { max_bytes: 1, ..all.clone() }),
        ("first batch over the partition's limit", each(&|it| it.partition_max_bytes = 1)),
        ("two and a half batches in all", FetchRequest { max_bytes: size * 5 / 2, ..all.clone() }),
        ("one and a half batches each", each(&|it| it.partition_max_bytes = size * 3 / 2)),
        ("too little", FetchRequest { min_bytes: 1 << 20, max_wait_ms: 20, ..all.clone() }),
        ("committed", FetchRequest { isolation_level: 1, ..all.clone() }),
        ("current epoch", each(&|it| it.current_leader_epoch = 0)),
        ("future epoch", each(&|it| it.current_leader_epoch = 5)),
        ("unknown session", in_session(12345, 3)),
        ("closing an unknown session", in_session(12345, -1)),
    ] {
        peer.ask(label, request).await;
    }
    let whether_given = |it: &mut FetchResponse| it.session_id = it.session_id.abs().min(1);
    peer.ask_in_part("opening a session", in_session(0, 0), whether_given).await;
    if peer.version(ApiKey::Fetch) >= 12 {
        for (label, offset, epoch) in
            [("same history", 9, 0), ("lost records", 12, 0), ("lost epoch", 9, 3)]
        {
            let mut request = fetch(&topic, &[(1, offset)]);
            request.topics[0].partitions[0].last_fetched_epoch = epoch;
            peer.ask(label, request).await;
        }
    }

    let pending = peer.begin(waiting(fetch(&topic, &[(0, 0)]))).await;
    peer.quietly(produce(&topic, 0, records)).await;
    peer.finish("woken", pending).await;

    let topics = vec![with!(DeleteTopicState { topic_id: topic.id })];
    peer.quietly(with!(DeleteTopicsRequest { topics, timeout_ms: 60_000 })).await;
    peer.await_deletion(&topic.name).await;
    peer.topic("t", 1, &[]).await;
    peer.ask("recreated", fetch(&topic, &[(0, 0)])).await;
    peer.ask("recreated", produce(&topic, 0, batch(peer, 1))).await;
}

pub(super) async fn positions(peer: &mut Peer) {
    let topic = peer.topic("t", 2, &[]).await;
    let name = &topic.name;
    for indexes in [[0, 1, 2], [3, 9, 4], [5, 6, 7]] {
        peer.quietly(produce(&topic, 0, batch_at(&indexes.map(|index| time(peer, index))))).await;
    }
    let queries = [
        ("end", END),
        ("start", START),
        ("largest timestamp", -3),
        ("local start", -4),
        ("last tiered", -5),
        ("unknown query", -77),
        ("before all", 0),
        ("within a batch", time(peer, 1) - 1),
        ("out of order", time(peer, 5)),
        ("after all", time(peer, 10)),
    ];
    for (label, timestamp) in queries {
        peer.ask(label, list_offsets(name, 0, timestamp)).await;
        peer.ask(&format!("{label}, when empty"), list_offsets(name, 1, timestamp)).await;
    }
    peer.ask("unknown partition", list_offsets(name, 9, END)).await;
    peer.ask("unknown topic", list_offsets(&peer.name("unknown"), 0, END)).await;
    let mut request = list_offsets(name, 0, END);
    request.topics[0].partitions[0].current_leader_epoch = 5;
    peer.ask("future epoch", request.clone()).await;
    request.topics[0].partitions.push(with!(ListOffsetsPartition { timestamp: START }));
    peer.ask("named twice", request).await;

    for (label, partition, current_leader_epoch, leader_epoch) in [
        ("current", 0, 0, 0),
        ("when empty", 1, -1, 0),
        ("of a later epoch", 0, -1, 3),
        ("of no epoch", 0, -1, -1),
        ("future epoch", 0, 5, 0),
        ("unknown partition", 9, -1, 0),
    ] {
        let partitions =
            vec![OffsetForLeaderPartition { partition, current_leader_epoch, leader_epoch }];
        let topics = vec![OffsetForLeaderTopic { topic: name.clone(), partitions }];
        peer.ask(label, OffsetForLeaderEpochRequest { replica_id: -1, topics }).await;
    }

    let delete = |name: &str, partition_index, offset| {
        let partitions = vec![DeleteRecordsPartition { partition_index, offset }];
        let topics = vec![DeleteRecordsTopic { name: name.into(), partitions }];
        DeleteRecordsRequest { topics, timeout_ms: 60_000 }
    };
    let compacted = peer.topic("compacted", 1, &[("cleanup.policy", "compact")]).await.name;
    for (label, request) in [
        ("into a batch", delete(name, 0, 4)),
        ("below the start", delete(name, 0, 2)),
        ("past the end", delete(name, 0, 10)),
        ("negative offset", delete(name, 0, -2)),
        ("when empty", delete(name, 1, END)),
        ("unknown partition", delete(name, 9, 0)),
        ("unknown topic", delete(&peer.name("unknown"), 0, 0)),
        ("compacted topic", delete(&compacted, 0, 0)),
        ("internal topic", delete("__consumer_offsets", 0, 0)),
    ] {
        peer.ask(label, request).await;
    }
    peer.ask("below the start", fetch(&topic, &[(0, 3)])).await;
    peer.ask("at a start within a batch", fetch(&topic, &[(0, 4)])).await;
    for (label, timestamp) in queries {
        peer.ask(&format!("{label}, when trimmed"), list_offsets(name, 0, timestamp)).await;
    }
    peer.ask("everything", delete(name, 0, END)).await;
    peer.ask("when all is deleted", fetch(&topic, &[(0, 9)])).await;
    peer.ask("when all is deleted", list_offsets(name, 0, START)).await;
    peer.ask("when all is deleted", produce(&topic, 0, batch(peer, 1))).await;
}
