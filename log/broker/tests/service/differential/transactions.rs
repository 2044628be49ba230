//! Transactions, under version 1 of their protocol and version 2.

use millstream_protocol::ApiKey;
use millstream_protocol::messages::*;

use super::classic_groups::{newcomer, sync};
use super::fetching::{END, fetch, list_offsets};
use super::offsets::{Claim, OUTSIDER, fetch_offsets};
use super::peer::{Peer, Topic};
use super::producing::{batch, describe_producers, produce, sequenced, time};

const TIMEOUT_MS: i32 = 300_000;
const READ_COMMITTED: i8 = 1;

#[derive(Clone)]
struct Producer {
    name: String,
    id: i64,
    epoch: i16,
    /// The next one, in partition 0.
    sequence: i32,
}

fn init(name: &str, transaction_timeout_ms: i32) -> InitProducerIdRequest {
    with!(InitProducerIdRequest { transactional_id: Some(name.into()), transaction_timeout_ms })
}

impl Producer {
    async fn start(peer: &mut Peer, label: &str) -> Self {
        let name = peer.name("p");
        let started = peer.ask(label, init(&name, TIMEOUT_MS)).await;
        Self { name, id: started.producer_id, epoch: started.producer_epoch, sequence: 0 }
    }

    fn add_partitions(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic { name: topic.into(), partitions: partitions.into() };
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.name.clone(),
            v3_and_below_producer_id: self.id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![topic],
        }
    }

    fn add_offsets(&self, group: &str) -> AddOffsetsToTxnRequest {
        let Self { name: transactional_id, id: producer_id, epoch: producer_epoch, .. } =
            self.clone();
        AddOffsetsToTxnRequest {
            transactional_id,
            producer_id,
            producer_epoch,
            group_id: group.into(),
        }
    }

    fn commit_offset(
        &self,
        group: &str,
        (member, generation_id): Claim<'_>,
        topic: &str,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partitions = vec![with!(TxnOffsetCommitRequestPartition { committed_offset: offset })];
        with!(TxnOffsetCommitRequest {
            transactional_id: self.name.clone(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            group_id: group.into(),
            member_id: member.into(),
            generation_id,
            topics: vec![TxnOffsetCommitRequestTopic { name: topic.into(), partitions }],
        })
    }

    fn produce(&self, peer: &Peer, topic: &Topic) -> ProduceRequest {
        let records = sequenced(peer, (self.id, self.epoch), self.sequence, true);
        ProduceRequest { transactional_id: Some(self.name.clone()), ..produce(topic, 0, records) }
    }

    fn end(&self, committed: bool) -> EndTxnRequest {
        let Self { name: transactional_id, id: producer_id, epoch: producer_epoch, .. } =
            self.clone();
        EndTxnRequest { transactional_id, producer_id, producer_epoch, committed }
    }

    fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest { transactional_ids: vec![self.name.clone()] }
    }

    /// Writes two records, enrolling their partition first if the version needs that.
    async fn write(&mut self, peer: &mut Peer, topic: &Topic) {
        if peer.version(ApiKey::Produce) < 12 {
            peer.ask("enrolling", self.add_partitions(&topic.name, &[0])).await;
        }
        peer.ask("in a transaction", self.produce(peer, topic)).await;
        self.sequence += 2;
    }

    /// Ends the transaction, waits for its markers, and takes the new epoch if there is one.
    async fn finish(&mut self, peer: &mut Peer, label: &str, committed: bool) {
        let ended = peer.ask(label, self.end(committed)).await;
        if ended.producer_epoch >= 0 {
            (self.epoch, self.sequence) = (ended.producer_epoch, 0);
        }
        let is_settled = |it: &DescribedTransaction| !it.transaction_state.starts_with("Prepare");
        peer.until(self.describe(), |it| is_settled(&it.transaction_states[0])).await;
    }

    /// Tries each request of a producer, which should get none of them through.
    async fn try_everything(&self, peer: &mut Peer, label: &str, topic: &Topic) {
        let group = peer.name("g");
        peer.ask(label, self.add_partitions(&topic.name, &[0])).await;
        peer.ask(label, self.add_offsets(&group)).await;
        peer.ask(label, self.produce(peer, topic)).await;
        peer.ask(label, self.commit_offset(&group, OUTSIDER, &topic.name, 1)).await;
        peer.ask(label, self.end(true)).await;
    }
}

async fn read_committed(peer: &mut Peer, label: &str, topic: &Topic, from: i64) {
    let isolation_level = READ_COMMITTED;
    peer.ask(label, FetchRequest { isolation_level, ..fetch(topic, &[(0, from)]) }).await;
    peer.ask(label, ListOffsetsRequest { isolation_level, ..list_offsets(&topic.name, 0, END) })
        .await;
}

/// Leaves out the coordinator's epoch, which counts its restarts.
async fn compare_producers(peer: &mut Peer, label: &str, topic: &Topic) {
    let without_epochs = |it: &mut DescribeProducersResponse| {
        let producers = &mut it.topics[0].partitions[0].active_producers;
        producers.iter_mut().for_each(|it| it.coordinator_epoch = it.coordinator_epoch.min(0));
    };
    peer.ask_in_part(label, describe_producers(&topic.name, &[0]), without_epochs).await;
}

pub(super) async fn outcomes(peer: &mut Peer) {
    let topic = &peer.topic("t", 1, &[]).await;
    let mut producer = Producer::start(peer, "new").await;
    peer.ask("empty", producer.describe()).await;
    producer.finish(peer, "committing nothing", true).await;
    producer.finish(peer, "aborting nothing", false).await;
    peer.ask("no partitions", producer.add_partitions(&topic.name, &[])).await;
    peer.ask("unknown partition", producer.add_partitions(&topic.name, &[0, 9])).await;
    peer.ask("unknown topic", producer.add_partitions(&peer.name("unknown"), &[0])).await;
    if peer.version(ApiKey::Produce) < 12 {
        peer.ask("not enrolled", producer.produce(peer, topic)).await;
    }

    peer.quietly(produce(topic, 0, batch(peer, 1))).await;
    producer.write(peer, topic).await;
    producer.write(peer, topic).await;
    let outside = sequenced(peer, (producer.id, producer.epoch), producer.sequence, false);
    peer.ask("outside its open transaction", produce(topic, 0, outside)).await;
    read_committed(peer, "open", topic, 0).await;
    read_committed(peer, "within an open one", topic, 3).await;
    let by_time = list_offsets(&topic.name, 0, time(peer, 1));
    peer.ask(
        "time within an open one",
        ListOffsetsRequest { isolation_level: READ_COMMITTED, ..by_time },
    )
    .await;
    peer.ask("uncommitted", fetch(topic, &[(0, 0)])).await;
    peer.ask("open", producer.describe()).await;
    compare_producers(peer, "open", topic).await;

    let before = producer.clone();
    producer.finish(peer, "aborting", false).await;
    peer.ask("aborting again", before.end(false)).await;
    peer.ask("committing the aborted", before.end(true)).await;
    peer.ask("aborted", producer.describe()).await;
    read_committed(peer, "aborted", topic, 0).await;
    read_committed(peer, "within an aborted one", topic, 3).await;

    producer.write(peer, topic).await;
    let before = producer.clone();
    producer.finish(peer, "committing", true).await;
    peer.ask("committing again", before.end(true)).await;
    peer.ask("aborting the committed", before.end(false)).await;
    peer.ask("after its end", before.produce(peer, topic)).await;
    peer.ask("committed", producer.describe()).await;
    read_committed(peer, "committed", topic, 6).await;
    compare_producers(peer, "committed", topic).await;
    peer.ask("time of a marker", list_offsets(&topic.name, 0, peer.started_ms)).await;
}

pub(super) async fn fencing(peer: &mut Peer) {
    let topic = &peer.topic("t", 1, &[]).await;
    let unknown = peer.name("unknown");
    peer.ask("empty id", init("", TIMEOUT_MS)).await;
    peer.ask("no timeout", init(&unknown, 0)).await;
    peer.ask("timeout too long", init(&unknown, 900_001)).await;
    for (label, name) in [("unknown id", &*unknown), ("empty id", "")] {
        let stranger = Producer { name: name.into(), id: 0, epoch: 0, sequence: 0 };
        stranger.try_everything(peer, label, topic).await;
        peer.ask(label, stranger.describe()).await;
    }

    let mut old = Producer::start(peer, "new").await;
    Producer { id: 0, ..old.clone() }.try_everything(peer, "wrong producer id", topic).await;
    Producer { epoch: 9, ..old.clone() }.try_everything(peer, "future epoch", topic).await;
    old.write(peer, topic).await;
    let prefix = peer.name("");
    for (label, request) in [
        ("all", ListTransactionsRequest::default()),
        (
            "by state",
            with!(ListTransactionsRequest { state_filters: vec!["Ongoing".into(), "Odd".into()] }),
        ),
        (
            "by another state",
            with!(ListTransactionsRequest { state_filters: vec!["Empty".into()] }),
        ),
        ("by producer", with!(ListTransactionsRequest { producer_id_filters: vec![old.id] })),
        ("by another producer", with!(ListTransactionsRequest { producer_id_filters: vec![0] })),
        ("by age", with!(ListTransactionsRequest { duration_filter: 3_600_000 })),
        (
            "by pattern",
            with!(ListTransactionsRequest { transactional_id_pattern: Some(".*-p".into()) }),
        ),
        ("by part", with!(ListTransactionsRequest { transactional_id_pattern: Some("p".into()) })),
        (
            "invalid pattern",
            with!(ListTransactionsRequest { transactional_id_pattern: Some("(".into()) }),
        ),
    ] {
        let only_own = |it: &mut ListTransactionsResponse| {
            it.transaction_states.retain(|it| it.transactional_id.starts_with(&prefix));
        };
        peer.ask_in_part(label, request, only_own).await;
    }

    let new = Producer::start(peer, "replacing an open one").await;
    old.try_everything(peer, "fenced", topic).await;
    read_committed(peer, "fenced", topic, 0).await;
    if peer.version(ApiKey::InitProducerId) >= 3 {
        for (label, claimed) in [("fenced", &old), ("recovering", &new), ("recovering again", &new)]
        {
            let (producer_id, producer_epoch) = (claimed.id, claimed.epoch);
            let request = InitProducerIdRequest {
                producer_id,
                producer_epoch,
                ..init(&new.name, TIMEOUT_MS)
            };
            peer.ask(label, request).await;
        }
    }
}

pub(super) async fn offsets(peer: &mut Peer) {
    let (topic, group) = (&*peer.topic("t", 1, &[]).await.name, &peer.name("g"));
    let mut producer = Producer::start(peer, "new").await;
    let version = peer.version(ApiKey::TxnOffsetCommit);
    let committed = |require_stable| OffsetFetchRequest {
        require_stable,
        ..fetch_offsets(group, Some((topic, &[0])))
    };
    if version < 5 {
        peer.ask("not enrolled", producer.commit_offset(group, OUTSIDER, topic, 1)).await;
    }
    for (offset, outcome, commits) in [(5, "committed", true), (9, "aborted", false)] {
        if version < 5 {
            peer.ask("enrolling", producer.add_offsets(group)).await;
        }
        peer.ask("pending", producer.commit_offset(group, OUTSIDER, topic, offset)).await;
        peer.ask("pending", committed(false)).await;
        peer.ask("pending, if stable", committed(true)).await;
        producer.finish(peer, outcome, commits).await;
        peer.ask(outcome, committed(true)).await;
    }

    let request = newcomer(peer, group, topic).await;
    let member = &*peer.ask("first", request).await.member_id;
    peer.ask("alone", sync(group, (member, 1), &[member])).await;
    peer.ask("enrolling", producer.add_offsets(group)).await;
    peer.ask("open", producer.describe()).await;
    for (label, claim) in [
        ("as a member", (member, 1)),
        ("wrong generation", (member, 7)),
        ("unknown member", ("m", 1)),
        ("outsider", OUTSIDER),
    ] {
        peer.ask(label, producer.commit_offset(group, claim, topic, 1)).await;
    }
    peer.ask("unknown topic", producer.commit_offset(group, OUTSIDER, &peer.name("unknown"), 1))
        .await;
    producer.finish(peer, "aborting", false).await;
}

pub(super) async fn forced_aborts(peer: &mut Peer) {
    let topic = &peer.topic("t", 1, &[]).await;
    Producer::start(peer, "new").await;
    let mut producer = Producer::start(peer, "replacing an idle one").await;
    producer.write(peer, topic).await;
    for (label, partition, producer_epoch, coordinator_epoch) in [
        ("unknown partition", 9, producer.epoch, 1000),
        ("old epoch", 0, producer.epoch - 1, 1000),
        ("aborting", 0, producer.epoch + 1, 1000),
        ("old coordinator", 0, producer.epoch + 2, 999),
    ] {
        let topics = vec![WritableTxnMarkerTopic {
            name: topic.name.clone(),
            partition_indexes: vec![partition],
        }];
        let producer_id = producer.id;
        let markers = vec![with!(WritableTxnMarker {
            producer_id,
            producer_epoch,
            coordinator_epoch,
            topics
        })];
        peer.ask(label, WriteTxnMarkersRequest { markers }).await;
    }
    read_committed(peer, "aborted by force", topic, 0).await;
    peer.ask("aborted by force", describe_producers(&topic.name, &[0])).await;
}
