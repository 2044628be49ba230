//! Short ways to say the requests that many tests need. They concern topic `t` and group `g`.

use std::collections::BTreeSet;

use millstream_protocol::batch::{Batch, BatchBuilder, BatchProducer, Batches, Compression};
use millstream_protocol::messages::*;
use millstream_protocol::{ErrorCode, ProducerEpoch, ProducerId};

use crate::harness::{Client, START_MS};

pub(crate) const READ_UNCOMMITTED: i8 = 0;
pub(crate) const READ_COMMITTED: i8 = 1;
/// The last version that names topics and does not enrol partitions.
pub(crate) const PLAIN_PRODUCE: i16 = 11;
pub(crate) const FETCH_BY_NAME: i16 = 12;
/// What Kafka Streams sets on its topics.
pub(crate) const STREAMS_CONFIGS: [(&str, &str); 5] = [
    ("cleanup.policy", "compact,delete"),
    ("retention.ms", "-1"),
    ("segment.bytes", "52428800"),
    ("min.compaction.lag.ms", "1000"),
    ("message.timestamp.type", "CreateTime"),
];

fn builder(values: &[&str]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for (value, timestamp) in values.iter().zip(START_MS..) {
        builder.push(timestamp, Some(b"key"), Some(value.as_bytes()), []);
    }
    builder
}

pub(crate) fn batch(values: &[&str]) -> Batch {
    builder(values).finish(Compression::None, None, false)
}

/// A producer id and epoch, and the transactional id that they belong to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Producer {
    pub name: Option<&'static str>,
    pub id: i64,
    pub epoch: i16,
}

impl Producer {
    pub(crate) fn request(
        self,
        partition: i32,
        base_sequence: i32,
        values: &[&str],
    ) -> ProduceRequest {
        let (id, epoch) = (ProducerId(self.id as u64), ProducerEpoch(self.epoch as u16));
        let producer = BatchProducer { id, epoch, base_sequence };
        let batch = builder(values).finish(Compression::None, Some(producer), self.name.is_some());
        ProduceRequest {
            transactional_id: self.name.map(String::from),
            ..produce_request(partition, batch)
        }
    }

    pub(crate) fn transactional_id(self) -> String {
        self.name.unwrap().into()
    }
}

pub(crate) fn produce_request(index: i32, batch: Batch) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index, records: batch.into_bytes() }];
    let topic_data =
        vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
    ProduceRequest { transactional_id: None, acks: -1, timeout_ms: 30_000, topic_data }
}

pub(crate) fn one_record(
    timestamp: i64,
    key: Option<&[u8]>,
    value: &[u8],
    codec: Compression,
) -> ProduceRequest {
    let mut builder = BatchBuilder::new();
    builder.push(timestamp, key, Some(value), []);
    produce_request(0, builder.finish(codec, None, false))
}

pub(crate) fn base_offset(response: ProduceResponse) -> Result<i64, ErrorCode> {
    let answer = &response.responses[0].partition_responses[0];
    assert_eq!(answer.error_code.is_error(), answer.base_offset == -1, "{answer:?}");
    ok(answer.error_code).map(|()| answer.base_offset)
}

pub(crate) fn fetch_request(
    partition: i32,
    fetch_offset: i64,
    isolation_level: i8,
) -> FetchRequest {
    let partition = FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    };
    let topics =
        vec![FetchTopic { topic: "t".into(), partitions: vec![partition], ..Default::default() }];
    FetchRequest { isolation_level, min_bytes: 1, topics, ..Default::default() }
}

/// Waits for the partition's first record for as long as the broker lets it.
pub(crate) fn endless_fetch(partition: i32) -> FetchRequest {
    FetchRequest { max_wait_ms: i32::MAX, ..fetch_request(partition, 0, READ_UNCOMMITTED) }
}

/// What a consumer makes of fetched batches: the values it sees, and where it goes on.
pub(crate) fn consume(answer: &FetchPartitionData) -> (Vec<String>, Option<i64>) {
    let mut upcoming = answer.aborted_transactions.iter().flatten().peekable();
    let (mut aborting, mut values, mut next) = (BTreeSet::new(), Vec::new(), None);
    for batch in Batches::new(answer.records.clone()).map(Result::unwrap) {
        next = Some(batch.next_offset().0 as i64);
        while let Some(aborted) = upcoming.next_if(|it| Some(it.first_offset) < next) {
            aborting.insert(aborted.producer_id);
        }
        let producer = batch.producer().map_or(-1, |producer| producer.id.0 as i64);
        if batch.is_control() {
            aborting.remove(&producer);
        } else if !aborting.contains(&producer) {
            let mut records = batch.records(usize::MAX).unwrap();
            while let Some(record) = records.next() {
                values.push(String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap());
            }
        }
    }
    (values, next)
}

pub(crate) fn join_request(member_id: &str, instance_id: Option<&str>) -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 60_000,
        member_id: member_id.into(),
        group_instance_id: instance_id.map(String::from),
        protocol_type: "custom".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "any".into(), metadata: "opaque".into() }],
        reason: None,
    }
}

pub(crate) fn creation_of(
    name: &str,
    num_partitions: i32,
    configs: &[(&str, &str)],
) -> CreateTopicsRequest {
    let config = |(name, value): &(&str, &str)| CreatableTopicConfig {
        name: name.to_string(),
        value: Some(value.to_string()),
    };
    let topic = CreatableTopic {
        name: name.into(),
        num_partitions,
        replication_factor: -1,
        configs: configs.iter().map(config).collect(),
        assignments: Vec::new(),
    };
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}

pub(crate) fn metadata_request(name: &str, allow_auto_topic_creation: bool) -> MetadataRequest {
    let topics = Some(vec![MetadataRequestTopic { name: Some(name.into()), ..Default::default() }]);
    MetadataRequest { topics, allow_auto_topic_creation, ..Default::default() }
}

pub(crate) fn api_versions(software: &str) -> ApiVersionsRequest {
    ApiVersionsRequest {
        client_software_name: software.into(),
        client_software_version: "1.0".into(),
    }
}

pub(crate) fn ok(code: ErrorCode) -> Result<(), ErrorCode> {
    if code.is_ok() { Ok(()) } else { Err(code) }
}

impl Client {
    pub(crate) async fn create_topic(
        &mut self,
        name: &str,
        num_partitions: i32,
        configs: &[(&str, &str)],
    ) -> CreatableTopicResult {
        self.call(creation_of(name, num_partitions, configs)).await.topics.remove(0)
    }

    pub(crate) async fn delete_topic(&mut self, name: &str) -> Result<(), ErrorCode> {
        let request = DeleteTopicsRequest { topic_names: vec![name.into()], ..Default::default() };
        ok(self.call_at(5, request).await.responses[0].error_code)
    }

    pub(crate) async fn metadata(
        &mut self,
        name: &str,
        allow_auto_topic_creation: bool,
    ) -> MetadataResponseTopic {
        self.call(metadata_request(name, allow_auto_topic_creation)).await.topics.remove(0)
    }

    pub(crate) async fn send(&mut self, request: ProduceRequest) -> Result<i64, ErrorCode> {
        base_offset(self.call_at(PLAIN_PRODUCE, request).await)
    }

    /// Sends under transaction version 2, which enrols the partition.
    pub(crate) async fn send_enrolling(
        &mut self,
        request: ProduceRequest,
    ) -> Result<i64, ErrorCode> {
        base_offset(self.call_at(PLAIN_PRODUCE + 1, request).await)
    }

    pub(crate) async fn produce(
        &mut self,
        partition: i32,
        values: &[&str],
    ) -> Result<i64, ErrorCode> {
        self.send(produce_request(partition, batch(values))).await
    }

    pub(crate) async fn fetch(&mut self, request: FetchRequest) -> FetchPartitionData {
        self.call_at(FETCH_BY_NAME, request).await.responses.remove(0).partitions.remove(0)
    }

    pub(crate) async fn read_all(&mut self, partition: i32, isolation: i8) -> Vec<String> {
        let (mut all, mut from) =
            (Vec::new(), Some(self.offset_for(partition, -2, isolation).await.offset));
        while let Some(offset) = from {
            let answer = self.fetch(fetch_request(partition, offset, isolation)).await;
            assert_eq!(answer.error_code, ErrorCode::NONE);
            let (values, next) = consume(&answer);
            all.extend(values);
            from = next;
        }
        all
    }

    pub(crate) async fn offset_for(
        &mut self,
        partition_index: i32,
        timestamp: i64,
        isolation_level: i8,
    ) -> ListOffsetsPartitionResponse {
        let partitions =
            vec![ListOffsetsPartition { partition_index, timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
        let request =
            ListOffsetsRequest { replica_id: -1, isolation_level, topics, ..Default::default() };
        self.call(request).await.topics.remove(0).partitions.remove(0)
    }

    pub(crate) async fn init_producer(
        &mut self,
        name: Option<&'static str>,
    ) -> Result<Producer, ErrorCode> {
        let transactional_id = name.map(String::from);
        let request = InitProducerIdRequest {
            transactional_id,
            transaction_timeout_ms: 10_000,
            ..Default::default()
        };
        let response = self.call(request).await;
        ok(response.error_code).map(|()| Producer {
            name,
            id: response.producer_id,
            epoch: response.producer_epoch,
        })
    }

    pub(crate) async fn add_partition(
        &mut self,
        producer: Producer,
        partition: i32,
    ) -> Result<(), ErrorCode> {
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: producer.transactional_id(),
            v3_and_below_producer_id: producer.id,
            v3_and_below_producer_epoch: producer.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic {
                name: "t".into(),
                partitions: vec![partition],
            }],
        };
        ok(self.call(request).await.results_by_topic_v3_and_below[0].results_by_partition[0]
            .partition_error_code)
    }

    /// Returns the producer as it is afterwards, which from version 5 has a new epoch.
    pub(crate) async fn end_transaction(
        &mut self,
        version: i16,
        producer: Producer,
        committed: bool,
    ) -> Result<Producer, ErrorCode> {
        let (transactional_id, producer_id, producer_epoch) =
            (producer.transactional_id(), producer.id, producer.epoch);
        let ended = self
            .call_at(
                version,
                EndTxnRequest { transactional_id, producer_id, producer_epoch, committed },
            )
            .await;
        let bumped = Producer { id: ended.producer_id, epoch: ended.producer_epoch, ..producer };
        ok(ended.error_code).map(|()| if version >= 5 { bumped } else { producer })
    }

    /// Commits an offset of partition 0 in the producer's transaction, as `member` if given.
    pub(crate) async fn commit_in_transaction(
        &mut self,
        producer: Producer,
        member: Option<&JoinGroupResponse>,
        committed_offset: i64,
    ) -> Result<(), ErrorCode> {
        let partitions =
            vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id: producer.transactional_id(),
            group_id: "g".into(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            generation_id: member.map_or(-1, |member| member.generation_id),
            member_id: member.map(|member| member.member_id.clone()).unwrap_or_default(),
            group_instance_id: None,
            topics: vec![TxnOffsetCommitRequestTopic { name: "t".into(), partitions }],
        };
        ok(self.call(request).await.topics[0].partitions[0].error_code)
    }

    pub(crate) async fn commit(
        &mut self,
        partition_index: i32,
        committed_offset: i64,
    ) -> Result<(), ErrorCode> {
        let partitions = vec![OffsetCommitRequestPartition {
            partition_index,
            committed_offset,
            ..Default::default()
        }];
        let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions }];
        let request = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
        ok(self.call(request).await.topics[0].partitions[0].error_code)
    }

    pub(crate) async fn committed(
        &mut self,
        partition: i32,
        require_stable: bool,
    ) -> Result<i64, ErrorCode> {
        let topics = Some(vec![OffsetFetchRequestTopics {
            name: "t".into(),
            partition_indexes: vec![partition],
        }]);
        let groups =
            vec![OffsetFetchRequestGroup { group_id: "g".into(), topics, ..Default::default() }];
        let group = self
            .call(OffsetFetchRequest { groups, require_stable, ..Default::default() })
            .await
            .groups
            .remove(0);
        ok(group.error_code)?;
        let answer = &group.topics[0].partitions[0];
        ok(answer.error_code).map(|()| answer.committed_offset)
    }

    /// Makes a static member the only one of a stable group.
    pub(crate) async fn join_alone(&mut self, instance_id: &str) -> JoinGroupResponse {
        let member = self.call(join_request("", Some(instance_id))).await;
        let (member_id, generation_id) = (member.member_id.clone(), member.generation_id);
        let assignments = vec![SyncGroupRequestAssignment {
            member_id: member_id.clone(),
            assignment: "all".into(),
        }];
        let request = SyncGroupRequest {
            group_id: "g".into(),
            generation_id,
            member_id,
            assignments,
            ..Default::default()
        };
        assert_eq!(self.call(request).await.assignment, "all");
        member
    }

    pub(crate) async fn heartbeat(&mut self, member: &JoinGroupResponse) -> Result<(), ErrorCode> {
        let (member_id, generation_id) = (member.member_id.clone(), member.generation_id);
        let request = HeartbeatRequest {
            group_id: "g".into(),
            generation_id,
            member_id,
            group_instance_id: None,
        };
        ok(self.call(request).await.error_code)
    }
}
