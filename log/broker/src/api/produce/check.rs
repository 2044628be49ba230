//! What a batch must satisfy before it is appended.

use std::sync::Arc;

use bytes::Bytes;
use millstream_cluster::Refusal;
use millstream_cluster::config::TopicConfig;
use millstream_protocol::batch::{Batch, BatchError, Compression};
use millstream_protocol::messages::BatchIndexAndErrorMessage;
use millstream_protocol::{ErrorCode, Offset};
use millstream_storage::PartitionLog;

use crate::api::Caller;
use crate::node::Node;
use crate::partition::Partition;

/// A batch that expands past this is checked on a blocking thread, out of other clients' way.
const MAX_INLINE_DECOMPRESSED_BYTES: usize = 4 << 20;
const MAX_REPORTED_RECORDS: usize = 1000;

/// Why a batch was not appended.
pub(super) struct Rejection {
    pub refusal: Refusal,
    /// Kafka gives this once a batch has come as far as its log.
    pub log_start: Option<Offset>,
    pub records: Vec<BatchIndexAndErrorMessage>,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, log_start: None, records: Vec::new() }
    }
}

impl Rejection {
    pub(super) async fn by(partition: &Arc<Partition>, refusal: Refusal) -> Self {
        let log_start = partition.inspect(PartitionLog::start_offset).await.ok();
        Self { log_start, ..refusal.into() }
    }
}

/// Gives the batch as it is to be stored.
pub(super) async fn check(
    caller: &Caller<'_>,
    partition: &Arc<Partition>,
    records: Bytes,
) -> Result<Batch, Rejection> {
    partition.check_writable()?;
    let (node, settings) = (caller.node, partition.settings());
    check_size(records.len(), &settings.config)?;
    let batch = Batch::parse(records).map_err(unusable)?;
    if batch.compression() == Compression::Zstd && caller.version < 7 {
        let message = "zstd needs Produce version 7";
        return Err(Refusal::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, message).into());
    }
    let (limit, codec) = (node.config.max_decompressed_bytes, settings.config.compression);
    let validate = move |mut batch: Batch, limit| {
        if batch.base_offset() != Offset(0) {
            return Err(BatchError::Invalid("its base offset is not 0"));
        }
        let summary = batch.validate_records(limit)?;
        Ok((batch.recompress(codec.unwrap_or(batch.compression()), limit)?, summary))
    };
    let validated = match validate(batch.clone(), limit.min(MAX_INLINE_DECOMPRESSED_BYTES)) {
        Err(BatchError::TooLarge { .. }) => node.expanding(move || validate(batch, limit)).await,
        validated => validated,
    };
    let (batch, summary) = match validated {
        Ok(validated) => validated,
        Err(error) => return Err(Rejection::by(partition, unusable(error)).await),
    };
    check_size(batch.size_bytes(), &settings.config)?;

    let rules = RecordRules::of(&settings.config, node.wall_ms());
    let all_have_keys = summary.first_without_key.is_none();
    let extremes = [summary.min_timestamp, batch.max_timestamp()];
    if let Err(refusal) = extremes.into_iter().try_for_each(|it| rules.check(all_have_keys, it)) {
        let records = rules.offenders(node, batch).await;
        return Err(Rejection { records, ..Rejection::by(partition, refusal).await });
    }
    Ok(if settings.config.log_append_time {
        batch.with_log_append_time(rules.now_ms)
    } else {
        batch
    })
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

/// What a topic asks of each record.
#[derive(Clone, Copy)]
struct RecordRules {
    needs_key: bool,
    now_ms: i64,
    /// How far a timestamp may lie before and after now.
    leeway_ms: Option<(i64, i64)>,
}

impl RecordRules {
    fn of(config: &TopicConfig, now_ms: i64) -> Self {
        let leeway_ms = (config.timestamp_before_max_ms, config.timestamp_after_max_ms);
        Self {
            needs_key: config.compact,
            now_ms,
            leeway_ms: (!config.log_append_time).then_some(leeway_ms),
        }
    }

    fn check(self, has_key: bool, timestamp: i64) -> Result<(), Refusal> {
        let Self { needs_key, now_ms, leeway_ms } = self;
        if needs_key && !has_key {
            let message = "a record has no key, which a compacted topic needs";
            return Err(Refusal::new(ErrorCode::INVALID_RECORD, message));
        }
        if let Some((before, after)) = leeway_ms.filter(|_| timestamp != -1)
            && (now_ms.saturating_sub(timestamp) > before
                || timestamp.saturating_sub(now_ms) > after)
        {
            let message =
                format!("timestamp {timestamp} is further from {now_ms} than the topic allows");
            return Err(Refusal::new(ErrorCode::INVALID_TIMESTAMP, message));
        }
        Ok(())
    }

    /// Java's producer fails these records with their own cause, and the rest as bystanders.
    async fn offenders(self, node: &Node, batch: Batch) -> Vec<BatchIndexAndErrorMessage> {
        let limit = node.config.max_decompressed_bytes;
        let found = node.expanding(move || {
            let (mut records, mut offenders) =
                (batch.records(limit).unwrap_or_default(), Vec::new());
            while let Some(Ok(record)) = records.next()
                && offenders.len() < MAX_REPORTED_RECORDS
            {
                let broken = self.check(record.key.is_some(), record.timestamp).err();
                offenders.extend(broken.map(|refusal| BatchIndexAndErrorMessage {
                    batch_index: record.offset.0 as i32,
                    batch_index_error_message: Some(refusal.message),
                }));
            }
            offenders
        });
        found.await
    }
}

fn unusable(error: BatchError) -> Refusal {
    let code = match error {
        BatchError::Truncated { .. }
        | BatchError::UnsupportedMagic(0 | 1)
        | BatchError::Invalid(_)
        | BatchError::Decompression { .. } => ErrorCode::INVALID_RECORD,
        BatchError::TooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
        _ => ErrorCode::CORRUPT_MESSAGE,
    };
    Refusal::new(code, error.to_string())
}
