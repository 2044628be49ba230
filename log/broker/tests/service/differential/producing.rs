//! Producing batches, sound and unsound.

use bytes::Bytes;
use millstream_protocol::batch::{BatchBuilder, BatchProducer, Compression, HeaderRef};
use millstream_protocol::messages::*;
use millstream_protocol::{ApiKey, ProducerEpoch, ProducerId};
use uuid::Uuid;

use super::fetching::{END, fetch, list_offsets};
use super::peer::{Peer, Topic};
use crate::socket::frame;

const HOUR_MS: i64 = 3_600_000;

/// The timestamp of each batch's record `index`.
pub(super) fn time(peer: &Peer, index: i64) -> i64 {
    peer.started_ms - HOUR_MS + 10 * index
}

fn records(timestamps: impl IntoIterator<Item = i64>, key: Option<&[u8]>) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for (index, timestamp) in timestamps.into_iter().enumerate() {
        let header = HeaderRef { name: b"header", value: None };
        builder.push(timestamp, key, Some(format!("value {index}").as_bytes()), [header]);
    }
    builder
}

fn keyed(peer: &Peer, count: i64) -> BatchBuilder {
    records((0..count).map(|index| time(peer, index)), Some(b"key"))
}

fn plain(builder: BatchBuilder) -> Bytes {
    builder.finish(Compression::None, None, false).into_bytes()
}

pub(super) fn batch(peer: &Peer, count: i64) -> Bytes {
    plain(keyed(peer, count))
}

pub(super) fn batch_at(timestamps: &[i64]) -> Bytes {
    plain(records(timestamps.iter().copied(), Some(b"key")))
}

/// Two records from a producer id and epoch.
pub(super) fn sequenced(
    peer: &Peer,
    (id, epoch): (i64, i16),
    base_sequence: i32,
    transactional: bool,
) -> Bytes {
    let (id, epoch) = (ProducerId(id as u64), ProducerEpoch(epoch as u16));
    let producer = BatchProducer { id, epoch, base_sequence };
    keyed(peer, 2).finish(Compression::None, Some(producer), transactional).into_bytes()
}

pub(super) fn produce(topic: &Topic, index: i32, records: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index, records }];
    let topic = TopicProduceData { name: topic.name.clone(), topic_id: topic.id, partition_data };
    ProduceRequest { transactional_id: None, acks: -1, timeout_ms: 60_000, topic_data: vec![topic] }
}

/// Overwrites part of a batch, and gives it a checksum to match.
fn forged(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    const CHECKSUM: usize = 17;
    let mut batch = batch.to_vec();
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    let checksum = crc_fast::crc32_iscsi(&batch[CHECKSUM + 4..]);
    batch[CHECKSUM..CHECKSUM + 4].copy_from_slice(&checksum.to_be_bytes());
    batch.into()
}

pub(super) async fn batches(peer: &mut Peer) {
    let topic = peer.topic("t", 2, &[("max.message.bytes", "2000")]).await;
    for codec in Compression::ALL {
        let records = keyed(peer, 3).finish(codec, None, false).into_bytes();
        // Some versions of Fetch cannot read it.
        let partition = i32::from(codec == Compression::Zstd);
        peer.ask(codec.name(), produce(&topic, partition, records)).await;
    }
    let good = batch(peer, 2);
    let with_acks =
        |acks, partition| ProduceRequest { acks, ..produce(&topic, partition, good.clone()) };
    peer.ask("acks=1", with_acks(1, 0)).await;
    peer.ask("acks=2", with_acks(2, 0)).await;
    for (label, partition) in [("after acks=0", 0), ("after a failed acks=0", 9)] {
        let unacknowledged = frame(1, peer.version(ApiKey::Produce), with_acks(0, partition));
        let next = frame(2, 0, with!(FindCoordinatorRequest { key: "g".into() }));
        peer.ask_raw::<FindCoordinatorRequest>(label, 0, &[unacknowledged, next].concat()).await;
    }
    peer.until(list_offsets(&topic.name, 0, END), |it| it.topics[0].partitions[0].offset == 16)
        .await;

    let unknown = Topic { name: peer.name("unknown"), id: Uuid::from_u128(77) };
    let internal = peer.quietly(super::cluster::metadata_of(&["__consumer_offsets"])).await;
    let internal = Topic { name: "__consumer_offsets".into(), id: internal.topics[0].topic_id };
    for (label, topic, partition) in [
        ("unknown topic", &unknown, 0),
        ("unknown partition", &topic, 2),
        ("negative partition", &topic, -1),
        ("internal topic", &internal, 0),
    ] {
        peer.ask(label, produce(topic, partition, good.clone())).await;
    }

    let mut flipped = good.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    for (label, records) in [
        ("no bytes", Bytes::new()),
        ("no records", batch(peer, 0)),
        ("cut off", good.slice(..good.len() - 1)),
        ("two batches", good.repeat(2).into()),
        ("too large", batch(peer, 100)),
        ("bad checksum", flipped.into()),
        ("control batch", forged(&good, 22, &[0x20])),
        ("magic 1", forged(&good, 16, &[1])),
        ("magic 3", forged(&good, 16, &[3])),
        ("length below a header's", forged(&good, 8, &5i32.to_be_bytes())),
        ("unknown codec", forged(&good, 22, &[7])),
        ("not gzip", forged(&good, 22, &[1])),
        ("wrong range of offsets", forged(&good, 23, &5i32.to_be_bytes())),
        ("wrong count", forged(&good, 57, &3i32.to_be_bytes())),
        ("record longer than the batch", forged(&good, 61, &[126])),
        ("producer without a sequence", forged(&sequenced(peer, (0, 0), 0, false), 53, &[0xff; 4])),
        ("transactional without an id", sequenced(peer, (0, 0), 0, true)),
        ("latest timestamp unset", forged(&good, 35, &[0xff; 8])),
        ("own base offset", forged(&good, 7, &[9])),
        ("own append time", forged(&good, 22, &[8])),
        ("own leader epoch", forged(&good, 12, &9i32.to_be_bytes())),
    ] {
        peer.ask(label, produce(&topic, 0, records)).await;
    }
    peer.ask("every codec", fetch(&topic, &[(0, 0)])).await;
    peer.quietly(produce(
        &topic,
        1,
        keyed(peer, 3).finish(Compression::Zstd, None, false).into_bytes(),
    ))
    .await;
    peer.ask("zstd", fetch(&topic, &[(1, 0)])).await;
}

pub(super) async fn topic_rules(peer: &mut Peer) {
    let configs = [("message.timestamp.type", "LogAppendTime"), ("compression.type", "gzip")];
    let stamped = peer.topic("stamped", 1, &configs).await;
    peer.ask("append time", produce(&stamped, 0, batch(peer, 2))).await;
    peer.ask("append time", fetch(&stamped, &[(0, 0)])).await;

    let configs = [("cleanup.policy", "compact"), ("message.timestamp.before.max.ms", "7200000")];
    let strict = peer.topic("strict", 1, &configs).await;
    let (allowed, now) = (time(peer, 0), peer.started_ms);
    for (label, records) in [
        ("no key", plain(records([allowed], None))),
        ("too old", batch_at(&[allowed, now - 3 * HOUR_MS])),
        ("no timestamp", batch_at(&[-1])),
        ("hours ahead", batch_at(&[now + 3 * HOUR_MS])),
    ] {
        peer.ask(label, produce(&strict, 0, records)).await;
    }
}

pub(super) async fn sequences(peer: &mut Peer) {
    let topic = peer.topic("t", 3, &[]).await;
    let init = |producer_id, producer_epoch| {
        with!(InitProducerIdRequest { transactional_id: None, producer_id, producer_epoch })
    };
    let id = peer.ask("idempotent", init(-1, -1)).await.producer_id;
    peer.ask("idempotent again", init(id, 0)).await;
    peer.ask("id without an epoch", init(id, -1)).await;
    for sequence in (0..12).step_by(2) {
        peer.ask("in sequence", produce(&topic, 0, sequenced(peer, (id, 0), sequence, false)))
            .await;
    }
    for (label, partition, epoch, sequence) in [
        ("retry of the last", 0, 0, 10),
        ("retry of the fifth last", 0, 0, 2),
        ("retry of the sixth last", 0, 0, 0),
        ("overlap", 0, 0, 11),
        ("gap", 0, 0, 13),
        ("new epoch in mid-sequence", 0, 1, 12),
        ("new epoch", 0, 1, 0),
        ("old epoch", 0, 0, 12),
        ("unknown here, up to the last sequence", 1, 0, i32::MAX - 1),
        ("wrapped", 1, 0, 0),
    ] {
        peer.ask(label, produce(&topic, partition, sequenced(peer, (id, epoch), sequence, false)))
            .await;
    }
    peer.ask("idempotent", describe_producers(&topic.name, &[0, 1, 2, 9])).await;
    peer.ask("unknown topic", describe_producers(&peer.name("unknown"), &[0])).await;
    peer.ask("invalid topic", describe_producers("a/b", &[0])).await;
}

pub(super) fn describe_producers(name: &str, partitions: &[i32]) -> DescribeProducersRequest {
    let topic = DescribeProducersTopic { name: name.into(), partition_indexes: partitions.into() };
    DescribeProducersRequest { topics: vec![topic] }
}
