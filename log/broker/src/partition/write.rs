//! What clients and coordinators do to a partition that this node leads.

use std::sync::Arc;
use std::time::Duration;

use millstream_cluster::{Refusal, node_list};
use millstream_protocol::batch::{Batch, Marker};
use millstream_protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId};
use millstream_storage::PartitionLog;

use super::{Commit, Duty, MAX_UNSYNCED_BYTES, OpenLog, Partition, refusal};

/// How often a deletion looks whether the followers have done the same.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// What the writer of a batch waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Its commit.
    Now,
    /// Only the append, so too few replicas are no obstacle. It is committed as soon as can be.
    Unawaited,
    /// Nothing. It is made durable with whatever is next.
    Later,
}

/// Where a batch landed. For a retry, where the original did.
pub(crate) struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
    pub log_start: Offset,
    pub commit: Commit,
}

impl Partition {
    /// Appends to the open log if `precondition` holds. No other append comes between the two.
    pub(crate) fn append(
        self: &Arc<Self>,
        batch: &Batch,
        urgency: Urgency,
        precondition: impl FnOnce(&PartitionLog) -> Result<(), Refusal>,
    ) -> Result<Appended, Refusal> {
        self.with_led_log(|open| {
            precondition(&open.log)?;
            self.append_to(open, batch, urgency)
        })
    }

    fn append_to(
        self: &Arc<Self>,
        open: &mut OpenLog,
        batch: &Batch,
        urgency: Urgency,
    ) -> Result<Appended, Refusal> {
        self.host.check_not_cut_off()?;
        let state = &open.settings.state;
        if urgency == Urgency::Now && state.is_below_minimum() {
            let message = format!(
                "{} needs {} replicas in sync, and has only those on nodes {}",
                self.name,
                state.min_in_sync,
                node_list(&state.in_sync_replicas)
            );
            return Err(Refusal::new(ErrorCode::NOT_ENOUGH_REPLICAS, message));
        }
        let segments = open.log.segment_count();
        let appended = open.log.append(batch, state.leader_epoch, self.host.wall_ms());
        if appended.as_ref().is_ok_and(|appended| !appended.is_duplicate) {
            // Before this node's fsync, so that the followers' run beside it.
            self.announce_append(open);
        }
        // Closing a segment syncs it, whether or not the append then succeeds.
        self.advance(open);
        let appended = appended.map_err(refusal)?;
        open.syncing.unrequested_bytes += batch.size_bytes();
        let is_awaited = urgency != Urgency::Later && appended.next_offset > open.durable_offset();
        if is_awaited || open.syncing.unrequested_bytes >= MAX_UNSYNCED_BYTES {
            self.request_sync(open);
        }
        self.note_segments(open, segments);
        Ok(Appended {
            base_offset: appended.base_offset,
            max_timestamp: appended.max_timestamp,
            log_start: open.log.start_offset(),
            commit: Commit::new(open, appended.next_offset),
        })
    }

    /// Waits for `commit`, which a node that is cut off from the controller may never see.
    pub(crate) async fn committed(&self, commit: Commit) -> Result<(), Refusal> {
        if commit.is_reached() {
            return Ok(());
        }
        self.host.unless_cut_off(commit.wait()).await.unwrap_or_else(|| Err(self.host.cut_off()))
    }

    /// Ends a producer's transaction here, unless it has ended. The marker is fsynced even if the
    /// topic's records are not: without it, records that do survive would hold readers back for ever.
    pub(crate) async fn write_marker(
        self: &Arc<Self>,
        id: ProducerId,
        epoch: ProducerEpoch,
        marker: Marker,
    ) -> Result<(), Refusal> {
        let batch = Batch::marker(id, epoch, marker, self.host.wall_ms());
        self.open_as_leader().await?;
        self.make_room(batch.size_bytes()).await;
        let commit = self.with_led_log(|open| {
            let last_ended = open.log.producer(id).and_then(|producer| producer.last_ended);
            // Written again, it could end the producer's next transaction.
            if marker.serial.is_some() && marker.serial <= last_ended {
                return Ok(Commit::new(open, open.log.end_offset()));
            }
            Ok(self.append_to(open, &batch, Urgency::Now)?.commit)
        })?;
        self.flush().await?;
        // If the log was recovered meanwhile, the flush was not of the marker.
        if commit.is_void() && !self.settings().config.fsync {
            return Err(super::commit::in_doubt());
        }
        self.committed(commit).await
    }

    /// Durably deletes the records below `offset`, or all readable ones. Returns the log's start
    /// once every replica in sync has done the same.
    pub(crate) async fn delete_records(
        self: &Arc<Self>,
        offset: Option<Offset>,
    ) -> Result<Offset, Refusal> {
        self.open_as_leader().await?;
        let start = self.with_led_log(|open| {
            open.check_high_watermark_is_current(ErrorCode::LEADER_NOT_AVAILABLE)?;
            let high_watermark = open.high_watermark();
            let offset = offset.unwrap_or(high_watermark);
            if offset > high_watermark {
                let message = format!("{} ends at {high_watermark}, before {offset}", self.name);
                return Err(Refusal::new(ErrorCode::OFFSET_OUT_OF_RANGE, message));
            }
            let start = open.log.trim(offset).map_err(refusal)?;
            self.advance(open);
            Ok(start)
        })?;
        self.flush().await?;
        let lowest_start = |open: &mut OpenLog| match &open.duty {
            Duty::Leading(leading) => Ok(leading.leadership.lowest_start()),
            Duty::Following(_) => Ok(None),
        };
        while self.with_led_log(lowest_start)?.is_some_and(|lowest| lowest < start) {
            self.host.check_not_cut_off()?;
            tokio::time::sleep(DELETION_CHECK_INTERVAL).await;
        }
        Ok(start)
    }
}
