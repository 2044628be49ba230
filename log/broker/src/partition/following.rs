//! A follower's side of replication: saying where its log ends, and making it like the leader's.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use millstream_cluster::{Progress, Refusal};
use millstream_protocol::batch::{Batch, Batches};
use millstream_protocol::{ErrorCode, LeaderEpoch, Offset};
use millstream_storage::{PartitionLog, StorageError};

use super::{
    Duty, MAX_UNSYNCED_BYTES, OpenLog, Partition, Role, Settings, refusal, storage_failure,
};
use crate::agenda::Agenda;
use crate::replication::{Answer, Marks, Position};

#[derive(Default)]
pub(super) struct Following {
    /// The leader's latest.
    pub(super) marks: Option<Marks>,
    /// What the leader was last told, and where to ask for it to be told again.
    reported: Option<(Progress, Weak<Agenda>)>,
}

impl OpenLog {
    fn progress(&self) -> Progress {
        let (start, compacted) = (self.log.start_offset(), self.log.compacted_until());
        Progress { start, durable: self.durable_offset(), compacted }
    }

    /// An answer from an earlier epoch must not touch the log, which may be the leader's by now.
    fn following(&mut self, epoch: LeaderEpoch) -> Result<&mut Following, Refusal> {
        let Settings { role, state, .. } = &*self.settings;
        match &mut self.duty {
            Duty::Following(it) if *role == Role::Follower && state.leader_epoch == epoch => Ok(it),
            _ => Err(outdated()),
        }
    }

    /// Checks that the log is still as the leader was told.
    fn check_at(&mut self, position: &Position) -> Result<(), Refusal> {
        self.following(position.leader_epoch)?;
        let is_same =
            (self.log.end_offset(), self.log.last_epoch()) == (position.end, position.last_epoch);
        if is_same { Ok(()) } else { Err(outdated()) }
    }
}

fn outdated() -> Refusal {
    Refusal::new(ErrorCode::FENCED_LEADER_EPOCH, "the replica has changed since it asked")
}

impl Partition {
    /// Has the leader told of any progress that it does not know of.
    pub(super) fn inform_leader(&self, open: &OpenLog) {
        if let Duty::Following(Following { reported: Some((reported, to_report)), .. }) = &open.duty
            && *reported != open.progress()
        {
            to_report.upgrade().inspect(|agenda| agenda.add(self.key));
        }
    }

    /// Where the open log is, for the leader of `leader_epoch`. Later progress is noted in
    /// `to_report`.
    pub(crate) fn position(
        &self,
        leader_epoch: LeaderEpoch,
        to_report: &Arc<Agenda>,
    ) -> Result<Position, Refusal> {
        self.with_log(|open| {
            let progress = open.progress();
            open.following(leader_epoch)?.reported = Some((progress, Arc::downgrade(to_report)));
            let (end, last_epoch) = (open.log.end_offset(), open.log.last_epoch());
            Ok(Position { key: self.key, leader_epoch, end, last_epoch, progress, ticket: None })
        })
    }

    /// Carries out the leader's answer to `asked`.
    pub(crate) async fn replicate(
        self: &Arc<Self>,
        asked: Position,
        answer: Answer,
        records: Bytes,
    ) -> Result<(), Refusal> {
        let (epoch, end) = match answer {
            Answer::Records { .. } => return self.append_replicated(asked, records).await,
            Answer::Restart(start) => {
                return self.rewrite(asked, move |log| log.reset(start)).await;
            }
            Answer::Diverged { epoch, end } => (epoch, end),
        };
        let name = self.name.clone();
        let cut = self.rewrite(asked, move |log| {
            let cut = log.epoch_end(epoch).map_or(end, |(_, own_end)| own_end.min(end));
            tracing::info!("cutting {name} from {} to {cut}, where it left its leader", asked.end);
            // Otherwise the disagreement is about records that are already deleted.
            if cut < asked.end { log.truncate(cut).map(drop) } else { log.reset(cut) }
        });
        cut.await
    }

    async fn rewrite(
        self: &Arc<Self>,
        asked: Position,
        change: impl FnOnce(&mut PartitionLog) -> Result<(), StorageError> + Send + 'static,
    ) -> Result<(), Refusal> {
        let partition = self.clone();
        let rewritten = self.host.blocking(move || {
            partition.with_log_at_length(|open| {
                open.check_at(&asked)?;
                change(&mut open.log).map_err(refusal)
            })
        });
        rewritten.await
    }

    async fn append_replicated(
        self: &Arc<Self>,
        asked: Position,
        records: Bytes,
    ) -> Result<(), Refusal> {
        let bytes = records.len();
        let batches: Vec<Batch> = Batches::new(records)
            .collect::<Result<_, _>>()
            .map_err(|error| storage_failure(format!("the leader sent a bad batch: {error}")))?;
        // A new replica begins at the leader's start offset, which may lie inside a batch.
        if let Some(base) = batches.first().map(|it| it.base_offset()).filter(|it| *it < asked.end)
        {
            let has_gone_below = self.rewrite(asked, move |log| log.truncate(base).map(drop)).await;
            let asked = Position { end: base, last_epoch: None, ..asked };
            return has_gone_below.and(self.append_batches(&asked, &batches));
        }
        if !self.has_room_for(bytes) {
            self.make_room(bytes).await;
        }
        self.append_batches(&asked, &batches)
    }

    fn append_batches(
        self: &Arc<Self>,
        asked: &Position,
        batches: &[Batch],
    ) -> Result<(), Refusal> {
        self.with_log(|open| {
            open.check_at(asked)?;
            let (segments, now_ms) = (open.log.segment_count(), self.host.wall_ms());
            let appended = batches.iter().try_for_each(|batch| {
                open.syncing.unrequested_bytes += batch.size_bytes();
                open.log.append_replicated(batch, now_ms)
            });
            if open.settings.config.fsync
                || open.syncing.unrequested_bytes >= MAX_UNSYNCED_BYTES
                || batches.iter().any(|batch| batch.is_control())
            {
                self.request_sync(open);
            }
            self.note_segments(open, segments);
            appended.map_err(refusal).and(self.follow_marks(open))
        })
    }

    /// Takes in the leader's high watermark and start offset.
    pub(crate) fn take_marks(self: &Arc<Self>, marks: Marks) {
        // They are sent again under the next epoch, which any failure here leads to.
        let _ = self.with_log(|open| {
            open.following(marks.leader_epoch)?.marks = Some(marks);
            self.follow_marks(open)
        });
    }

    fn follow_marks(self: &Arc<Self>, open: &mut OpenLog) -> Result<(), Refusal> {
        let Duty::Following(following) = &open.duty else { return Ok(()) };
        let start =
            following.marks.map_or(Offset(0), |marks| marks.start.min(open.log.end_offset()));
        if start > open.log.start_offset() {
            open.log.trim(start).map_err(refusal)?;
            self.request_sync(open);
        }
        self.advance(open);
        Ok(())
    }
}
