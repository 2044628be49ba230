//! Reading below the high watermark.

use std::ops::Range;
use std::sync::Arc;

use millstream_cluster::Refusal;
use millstream_cluster::versioned::FormatError;
use millstream_protocol::batch::{Batches, RecordRef};
use millstream_protocol::{ErrorCode, IsolationLevel, LeaderEpoch, Offset};
use millstream_storage::{Fetched, ReadPlan, ReadRequest, StorageError, TimedOffset};
use tokio::sync::watch;

use super::{Commit, OpenLog, Partition, Watermark, refusal, storage_failure};

/// A read is planned again when compaction or retention removes its segment under it.
const MAX_READ_ATTEMPTS: usize = 8;
const REPLAY_READ_BYTES: usize = 1 << 20;

/// The offsets that a fetch response reports.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

impl Bounds {
    pub(crate) fn readable_end(&self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::ReadUncommitted => self.high_watermark,
            IsolationLevel::ReadCommitted => self.last_stable,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadLimits {
    pub max_bytes: usize,
    pub at_least_one_batch: bool,
    pub isolation: IsolationLevel,
}

pub(crate) struct Read {
    pub fetched: Fetched,
    pub bounds: Bounds,
    /// Signals any change after this read.
    pub changes: watch::Receiver<Watermark>,
}

/// What ListOffsets asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OffsetQuery {
    Start,
    End,
    MaxTimestamp,
    AtOrAfter(i64),
}

impl OpenLog {
    fn bounds(&self) -> Bounds {
        let high_watermark = self.high_watermark();
        let last_stable = self.log.last_stable_offset(high_watermark);
        Bounds { start: self.log.start_offset(), last_stable, high_watermark }
    }
}

impl Partition {
    pub(crate) async fn read(
        self: &Arc<Self>,
        from: Offset,
        limits: ReadLimits,
    ) -> Result<Read, Refusal> {
        self.open_as_leader().await?;
        let ReadLimits { max_bytes, at_least_one_batch, isolation } = limits;
        let read = self.read_planned(|open| {
            let bounds = open.bounds();
            let until = bounds.readable_end(isolation);
            let request = ReadRequest { from, until, max_bytes, at_least_one_batch, isolation };
            let plan = open.log.plan_read(request).map_err(refusal)?;
            Ok((plan, (bounds, open.watermark.subscribe())))
        });
        let (fetched, (bounds, changes)) = read.await?;
        Ok(Read { fetched, bounds, changes })
    }

    /// Runs the read that `plan` makes of the leader's log, and gives what else that found.
    pub(super) async fn read_planned<T>(
        &self,
        plan: impl Fn(&mut OpenLog) -> Result<(ReadPlan, T), Refusal>,
    ) -> Result<(Fetched, T), Refusal> {
        for _ in 0..MAX_READ_ATTEMPTS {
            let (plan, found) = self.with_led_log(&plan)?;
            let fetched =
                if plan.is_recent() { plan.run() } else { self.host.blocking(|| plan.run()).await };
            match fetched {
                Ok(fetched) => return Ok((fetched, found)),
                Err(StorageError::Superseded) => {}
                // This way, damage takes the replica offline.
                Err(error) => return self.with_log(|_| Err(refusal(error))),
            }
        }
        Err(refusal(StorageError::Superseded))
    }

    /// `None` if no record matches. The start and the end have no timestamp, and give -1.
    pub(crate) async fn find_offset(
        self: &Arc<Self>,
        query: OffsetQuery,
        isolation: IsolationLevel,
    ) -> Result<Option<TimedOffset>, Refusal> {
        self.open_as_leader().await?;
        let check = |open: &OpenLog| match query {
            OffsetQuery::Start => Ok(()),
            _ => open.check_high_watermark_is_current(ErrorCode::OFFSET_NOT_AVAILABLE),
        };
        let timestamp = match query {
            OffsetQuery::AtOrAfter(timestamp) => Some(timestamp),
            OffsetQuery::MaxTimestamp => None,
            OffsetQuery::Start | OffsetQuery::End => {
                return self.with_led_log(|open| {
                    check(open)?;
                    let (bounds, current) = (open.bounds(), open.settings.state.leader_epoch);
                    let (offset, epoch) = match query {
                        OffsetQuery::Start => (bounds.start, open.log.epoch_at(bounds.start)),
                        _ => (bounds.readable_end(isolation), None),
                    };
                    Ok(Some(TimedOffset {
                        offset,
                        timestamp: -1,
                        leader_epoch: epoch.or(Some(current)),
                    }))
                });
            }
        };
        for _ in 0..MAX_READ_ATTEMPTS {
            let search = self.with_led_log(|open| {
                check(open)?;
                let until = open.bounds().readable_end(isolation);
                let planned = match timestamp {
                    Some(timestamp) => open.log.plan_time_search(timestamp, until),
                    None => open.log.plan_max_timestamp_search(until),
                };
                planned.map_err(refusal)
            })?;
            let found = self.host.blocking(|| search.run()).await;
            if !matches!(found, Err(StorageError::Superseded)) {
                return found.map_err(refusal);
            }
        }
        Err(refusal(StorageError::Superseded))
    }

    /// The latest leader epoch not above `epoch`, and the offset at which it ends.
    pub(crate) async fn epoch_end(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Refusal> {
        self.open_as_leader().await?;
        self.with_led_log(|open| {
            let current = open.settings.state.leader_epoch;
            let end = open.log.epoch_end(epoch).filter(|_| epoch < current);
            Ok((epoch <= current).then(|| end.unwrap_or((epoch, open.log.end_offset()))))
        })
    }

    /// The promise that all that is in the leader's log now will be committed.
    pub(crate) async fn commit_of_all(self: &Arc<Self>) -> Result<Commit, Refusal> {
        self.open_as_leader().await?;
        self.with_led_log(|open| {
            if open.durable_offset() < open.log.end_offset() {
                self.request_sync(open);
            }
            Ok(Commit::new(open, open.log.end_offset()))
        })
    }

    /// Folds the key and value of every record into `state`. Nobody may append meanwhile.
    pub(crate) async fn replay<S: Send + 'static>(
        self: &Arc<Self>,
        mut state: S,
        apply: impl Fn(&mut S, &[u8], Option<&[u8]>) -> Result<(), FormatError> + Send + 'static,
    ) -> Result<S, Refusal> {
        let partition = self.clone();
        let replayed = self.host.blocking(move || {
            partition.open_blocking()?;
            // Compaction could drop a tombstone between the record that it deletes and the reader.
            let _no_compaction = partition.compacting.lock();
            let offsets =
                partition.with_log(|open| Ok(open.log.start_offset()..open.log.end_offset()))?;
            let read = |request| partition.with_log(|open| open.log.read(request).map_err(refusal));
            for_each_record(offsets, read, |record| {
                apply(&mut state, record.key.unwrap_or_default(), record.value)
            })?;
            Ok(state)
        });
        replayed.await
    }
}

/// Visits every record of one of the broker's own logs.
pub(crate) fn for_each_record(
    offsets: Range<Offset>,
    read: impl Fn(ReadRequest) -> Result<Fetched, Refusal>,
    mut visit: impl FnMut(RecordRef<'_>) -> Result<(), FormatError>,
) -> Result<(), Refusal> {
    let Range { start: mut from, end: until } = offsets;
    let (max_bytes, isolation) = (REPLAY_READ_BYTES, IsolationLevel::ReadUncommitted);
    let unreadable = |cause: &dyn std::error::Error| storage_failure(cause.to_string());
    loop {
        let fetched =
            read(ReadRequest { from, until, max_bytes, at_least_one_batch: true, isolation })?;
        if fetched.records.is_empty() {
            return Ok(());
        }
        for batch in Batches::trusted(fetched.records) {
            let mut records =
                batch.and_then(|batch| batch.records(usize::MAX)).map_err(|it| unreadable(&it))?;
            while let Some(record) = records.next() {
                let record = record.map_err(|it| unreadable(&it))?;
                let offset = record.offset;
                visit(record).map_err(|it| storage_failure(format!("at offset {offset}: {it}")))?;
            }
        }
        from = fetched.next_offset;
    }
}
