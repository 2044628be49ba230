//! Produce, in two steps: the append, which is ordered with the connection's other requests, and
//! the wait for the fsync, which is not.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millstream_cluster::Refusal;
use millstream_cluster::config::TopicConfig;
use millstream_protocol::batch::{Batch, BatchError, Compression, RecordsSummary};
use millstream_protocol::messages::*;
use millstream_protocol::{ErrorCode, Offset, TopicId};
use tokio::task::coop;

use super::{Caller, wire};
use crate::clock::duration;
use crate::node::Node;
use crate::partition::{self, Commit, Partition, Urgency};
use crate::transaction::Producer;

/// A batch that expands past this is checked on a blocking thread, out of other clients' way.
const MAX_INLINE_DECOMPRESSED_BYTES: usize = 4 << 20;
/// A shorter timeout would fail writes that are merely waiting for one fsync.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const NO_ACKS: i16 = 0;
const LEADER_ACK: i16 = 1;
const ALL_ACKS: i16 = -1;

/// A request whose batches are in their logs.
pub(crate) struct Appended {
    response: Option<ProduceResponse>,
    /// With the positions of the topic and the partition in the response.
    commits: Vec<(usize, usize, Commit)>,
    timeout: Duration,
}

pub(crate) async fn append(caller: &Caller<'_>, request: ProduceRequest) -> io::Result<Appended> {
    let ProduceRequest { transactional_id, acks, timeout_ms, topic_data } = request;
    let view = caller.node.catalog.view();
    let mut response = ProduceResponse::default();
    let mut checked = Vec::new();
    for TopicProduceData { name, topic_id, partition_data } in topic_data {
        let mut partition_responses = Vec::with_capacity(partition_data.len());
        for PartitionProduceData { index, records } in partition_data {
            let partition = match caller.version {
                ..13 => view.partition(&name, index),
                _ => view.partition_by_id(TopicId(topic_id), index),
            };
            let mut answer = PartitionProduceResponse { index, ..Default::default() };
            match async { check(caller, acks, partition?, records).await }.await {
                Ok(ready) => {
                    checked.push((response.responses.len(), partition_responses.len(), ready))
                }
                Err(refusal) => refuse(&mut answer, refusal),
            }
            partition_responses.push(answer);
        }
        response.responses.push(TopicProduceResponse { name, topic_id, partition_responses });
    }

    let transactional_id = transactional_id.as_deref();
    let enrolled = enrol(caller, transactional_id, checked.iter().map(|(_, _, ready)| ready)).await;
    let mut commits = Vec::new();
    for (topic, position, ready) in checked {
        let answer = &mut response.responses[topic].partition_responses[position];
        match write(caller, transactional_id, &enrolled, ready, answer).await {
            Ok(commit) if acks == ALL_ACKS && !commit.is_reached() => {
                commits.push((topic, position, commit))
            }
            Ok(_) => {}
            Err(refusal) => refuse(answer, refusal),
        }
    }

    let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    if acks == NO_ACKS
        && let Some(cause) = answers.find_map(|answer| answer.error_message.as_ref())
    {
        // Closing is the only way to make such a client refresh its metadata.
        return Err(io::Error::other(format!("a produce with acks=0 failed: {cause}")));
    }
    let timeout = duration(timeout_ms).max(MIN_TIMEOUT);
    Ok(Appended { response: Some(response).filter(|_| acks != NO_ACKS), commits, timeout })
}

impl Appended {
    /// The response, once every batch is as durable as the request asked.
    pub(crate) async fn acknowledge(self) -> Option<ProduceResponse> {
        let mut response = self.response?;
        let deadline = tokio::time::Instant::now() + self.timeout;
        for (topic, position, commit) in self.commits {
            let late = |_| {
                Err(Refusal::new(ErrorCode::REQUEST_TIMED_OUT, "the disk did not sync in time"))
            };
            if let Err(refusal) =
                tokio::time::timeout_at(deadline, commit.wait()).await.unwrap_or_else(late)
            {
                refuse(&mut response.responses[topic].partition_responses[position], refusal);
            }
        }
        Some(response)
    }
}

/// A valid batch, and where it goes.
struct Ready {
    partition: Arc<Partition>,
    batch: Batch,
}

impl Ready {
    fn transactional_producer(&self) -> Option<Producer> {
        let producer = self.batch.producer().filter(|_| self.batch.is_transactional())?;
        Some(Producer { id: producer.id, epoch: producer.epoch })
    }

    fn append(&self, node: &Node, transactional_id: &str) -> Result<partition::Appended, Refusal> {
        self.partition.append(&self.batch, Urgency::Now, || {
            let Some(producer) = self.transactional_producer() else { return Ok(()) };
            node.transactions
                .confirm_enrolled(transactional_id, producer, self.partition.key)
                .map_err(outside_transaction)
        })
    }
}

async fn check(
    caller: &Caller<'_>,
    acks: i16,
    partition: &Arc<Partition>,
    records: Bytes,
) -> Result<Ready, Refusal> {
    coop::consume_budget().await;
    if ![NO_ACKS, LEADER_ACK, ALL_ACKS].contains(&acks) {
        return Err(Refusal::new(
            ErrorCode::INVALID_REQUIRED_ACKS,
            format!("acks is 0, 1 or -1, not {acks}"),
        ));
    }
    partition.check_writable()?;
    let settings = partition.settings();
    check_size(records.len(), &settings.config)?;
    let batch = Batch::parse(records).map_err(unusable)?;
    if batch.compression() == Compression::Zstd && caller.version < 7 {
        return Err(Refusal::new(
            ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            "zstd needs Produce version 7",
        ));
    }
    let (limit, codec) = (caller.node.config.max_decompressed_bytes, settings.config.compression);
    let validate = move |mut batch: Batch, limit| {
        let summary = batch.validate_records(limit)?;
        Ok((batch.recompress(codec.unwrap_or(batch.compression()), limit)?, summary))
    };
    let validated = match validate(batch.clone(), limit.min(MAX_INLINE_DECOMPRESSED_BYTES)) {
        Err(BatchError::TooLarge { .. }) => {
            caller.node.blocking(move || validate(batch, limit)).await
        }
        validated => validated,
    };
    let (batch, summary) = validated.map_err(unusable)?;
    let batch = apply_topic_rules(batch, summary, &settings.config, caller.node.wall_ms())?;
    Ok(Ready { partition: partition.clone(), batch })
}

fn check_size(bytes: usize, config: &TopicConfig) -> Result<(), Refusal> {
    let limit = config.max_message_bytes;
    if bytes > limit {
        let message =
            format!("the batch has {bytes} bytes, over the topic's max.message.bytes of {limit}");
        return Err(Refusal::new(ErrorCode::MESSAGE_TOO_LARGE, message));
    }
    Ok(())
}

fn apply_topic_rules(
    batch: Batch,
    summary: RecordsSummary,
    config: &TopicConfig,
    now_ms: i64,
) -> Result<Batch, Refusal> {
    check_size(batch.size_bytes(), config)?;
    if let Some(index) = summary.first_without_key.filter(|_| config.compact) {
        let message =
            format!("record {index} of the batch has no key, which a compacted topic needs");
        return Err(Refusal::new(ErrorCode::INVALID_RECORD, message));
    }
    if config.log_append_time {
        return Ok(batch.with_log_append_time(now_ms));
    }
    let (before, after) = (config.timestamp_before_max_ms, config.timestamp_after_max_ms);
    let is_allowed = |timestamp: i64| {
        timestamp == -1
            || now_ms.saturating_sub(timestamp) <= before
                && timestamp.saturating_sub(now_ms) <= after
    };
    match [summary.min_timestamp, batch.max_timestamp()]
        .into_iter()
        .find(|timestamp| !is_allowed(*timestamp))
    {
        Some(timestamp) => {
            let message =
                format!("timestamp {timestamp} is further from {now_ms} than the topic allows");
            Err(Refusal::new(ErrorCode::INVALID_TIMESTAMP, message))
        }
        None => Ok(batch),
    }
}

/// Makes sure that the request's transactional batches are enrolled. From version 12 producing
/// enrols them, all with one write.
async fn enrol(
    caller: &Caller<'_>,
    transactional_id: Option<&str>,
    batches: impl Iterator<Item = &Ready>,
) -> Result<(), Refusal> {
    let (producers, keys): (Vec<_>, Vec<_>) = batches
        .filter_map(|ready| Some((ready.transactional_producer()?, ready.partition.key)))
        .unzip();
    let Some(&producer) = producers.first() else { return Ok(()) };
    let Some(id) = transactional_id else {
        let message = "a transactional batch needs the request to name its transactional id";
        return Err(Refusal::new(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, message));
    };
    caller
        .node
        .transactions
        .enrol(id, producer, &keys, caller.version >= 12)
        .await
        .map_err(outside_transaction)
}

async fn write(
    caller: &Caller<'_>,
    transactional_id: Option<&str>,
    enrolled: &Result<(), Refusal>,
    ready: Ready,
    answer: &mut PartitionProduceResponse,
) -> Result<Commit, Refusal> {
    let is_first_write = ready.partition.inspect(|log| log.end_offset() == Offset(0)).await?;
    let has_log_append_time = ready.batch.has_log_append_time();
    if ready.transactional_producer().is_some() {
        enrolled.clone()?;
    }
    let id = transactional_id.unwrap_or_default();
    let appended = if is_first_write {
        // This one creates the partition's files, and waits for the disk to have them.
        let (node, id) = (caller.node.clone(), id.to_owned());
        caller.node.blocking(move || ready.append(&node, &id)).await?
    } else {
        ready.append(caller.node, id)?
    };
    answer.base_offset = appended.base_offset.0 as i64;
    answer.log_start_offset = appended.log_start.0 as i64;
    if has_log_append_time {
        answer.log_append_time_ms = appended.max_timestamp;
    }
    Ok(appended.commit)
}

fn refuse(answer: &mut PartitionProduceResponse, refusal: Refusal) {
    *answer = PartitionProduceResponse {
        index: answer.index,
        error_code: refusal.code,
        // A client may take offset 0 for success.
        base_offset: -1,
        error_message: Some(refusal.message),
        ..Default::default()
    };
}

fn unusable(error: BatchError) -> Refusal {
    let code = match error {
        BatchError::UnsupportedMagic(_)
        | BatchError::Invalid(_)
        | BatchError::Decompression { .. } => ErrorCode::INVALID_RECORD,
        BatchError::TooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
        _ => ErrorCode::CORRUPT_MESSAGE,
    };
    Refusal::new(code, error.to_string())
}

fn outside_transaction(code: ErrorCode) -> Refusal {
    match wire::fencing(code, false) {
        // Producers do not expect a coordinator's errors here. They retry this one, as with Kafka.
        ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::CONCURRENT_TRANSACTIONS => Refusal::new(
            ErrorCode::KAFKA_STORAGE_ERROR,
            "the transaction cannot be stored; check the disk",
        ),
        code @ ErrorCode::INVALID_TXN_STATE => {
            Refusal::new(code, "the partition is not part of an open transaction of this producer")
        }
        code => Refusal::new(
            code,
            "the producer was replaced by a newer one, or its transaction timed out",
        ),
    }
}
