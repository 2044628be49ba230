//! Writing a task's batches, and finding the records that its sink refuses.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures::future::OptionFuture;
use millstream_client::{CommittedOffset, Fetched, GroupOffsets, Membership, OffsetSpec};
use millstream_core::{Error, ErrorKind, Rejected};
use millstream_log::Timestamp;
use millstream_log::topics::{self};
use millstream_protocol::Offset;
use tokio::time::{Instant, sleep_until};

use crate::control::sink_offsets::{group_of, metadata_of};
use crate::prepared::AnyTask;
use crate::schemas::Decoder;
use crate::task::lane::{Lane, Wait};
use crate::task::output::Output;
use crate::task::{Task, dead_letter};
use crate::{Batching, Premature, SinkBatch};

use super::{Ends, Share, have_others_advanced, share_of};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Apache Kafka forgets offsets that nobody has committed for a week.
const RECOMMIT_INTERVAL: Duration = Duration::from_hours(1);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
const PARENT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Session<'a, 'b> {
    pub(super) task: &'a Task,
    pub(super) sink: Box<dyn AnyTask>,
    pub(super) output: &'b mut Output<'a>,
    pub(super) lanes: Vec<Lane>,
    pub(super) batching: Batching,
    /// The lane that is asked first, so that each gets its turn.
    pub(super) turn: usize,
}

impl Session<'_, '_> {
    /// Gives `false` when it must start again because its share has changed.
    pub(super) async fn run(
        &mut self,
        share: &Share,
        ends: &mut Option<Ends>,
        decoder: &mut Option<Decoder>,
    ) -> Result<bool, Error> {
        let (task, began) = (self.task, Instant::now());
        let (mut commit_at, mut discover_at) =
            (began + COMMIT_INTERVAL, began + DISCOVERY_INTERVAL);
        let (mut recommit_at, mut write_at) = (began + RECOMMIT_INTERVAL, None);
        loop {
            let end_of = |lane: &Lane| {
                Some(ends.as_ref()?.get(lane.reader.partition()).map_or(0, |it| it.0))
            };
            let is_read = Vec::from_iter(
                self.lanes
                    .iter()
                    .map(|it| end_of(it).is_some_and(|end| it.reader.position().0 >= end)),
            );
            if ends.is_some()
                && self.lanes.iter().all(|lane| Some(lane.done.offset) >= end_of(lane))
            {
                return Ok(true);
            }
            let free = || self.lanes.iter().zip(&is_read).filter(|(lane, _)| lane.wait.is_none());
            let is_full = free().map(|(lane, _)| lane.bytes).sum::<usize>()
                >= self.batching.max_bytes
                || free().map(|(lane, _)| lane.waiting_messages()).sum::<usize>()
                    >= self.batching.max_records;
            let is_last =
                free().all(|(_, is_read)| *is_read) && free().any(|(lane, _)| lane.has_work());
            let retry_at =
                self.lanes.iter().filter_map(|lane| Some(lane.wait.as_ref()?.next_try)).min();
            let is_retry_due = retry_at.is_some_and(|it| it <= Instant::now());
            if is_full || is_last || is_retry_due {
                write_at = None;
                self.write().await?;
                continue;
            }
            if Instant::now() >= commit_at {
                if Instant::now() >= recommit_at {
                    self.lanes.iter_mut().for_each(|lane| lane.committed = None);
                    recommit_at = Instant::now() + RECOMMIT_INTERVAL;
                }
                self.commit().await?;
                commit_at = Instant::now() + COMMIT_INTERVAL;
            }
            let sources_done =
                task.ending.as_ref().filter(|_| ends.is_none()).map(|it| it.cancelled());
            let wake_at = retry_at.map_or(commit_at, |it| it.min(commit_at));
            tokio::select! {
                biased;
                () = task.stop.cancelled() => return self.write().await.map(|()| true),
                Some(()) = OptionFuture::from(sources_done) => {
                    let now = share_of(task).await?;
                    let partitions = Vec::from_iter(now.keys().cloned());
                    *ends = Some(topics::offsets(task.log.client(), &partitions, OffsetSpec::Latest).await?);
                    if now != *share {
                        return self.write().await.map(|()| false);
                    }
                }
                () = sleep_until(discover_at) => {
                    if share_of(task).await? != *share {
                        return self.write().await.map(|()| false);
                    }
                    discover_at = Instant::now() + DISCOVERY_INTERVAL;
                }
                // Without a linger, it first takes all that is at hand.
                Some(()) = OptionFuture::from(write_at.map(sleep_until)), if !self.batching.linger.is_zero() => {
                    write_at = None;
                    self.write().await?;
                }
                (lane, fetched) = next_fetch(&mut self.lanes, &is_read, &mut self.turn) => {
                    self.lanes[lane].take_in(&fetched.map_err(|it| unreadable(task, it))?, &task.connector, decoder).await?;
                    write_at.get_or_insert(Instant::now() + self.batching.linger);
                }
                () = async {}, if write_at.is_some() && self.batching.linger.is_zero() => {
                    write_at = None;
                    self.write().await?;
                }
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// Writes all that it can. A batch that is refused is halved until the record is found.
    async fn write(&mut self) -> Result<(), Error> {
        let (now, mut limit) = (Instant::now(), self.batching.max_records);
        loop {
            for index in 0..self.lanes.len() {
                while let Some((offset, error)) = self.lanes[index].take_failure() {
                    self.set_aside(index, offset, error).await?;
                }
            }
            let mut room = limit;
            let ready = self.lanes.iter().enumerate().filter(|(_, lane)| lane.can_write(now));
            let parts = Vec::from_iter(ready.map(|(index, lane)| (index, lane.part(&mut room))));
            let reached = Vec::from_iter(
                parts
                    .iter()
                    .map(|(index, part)| (*index, part.mark.offset, part.messages.is_empty())),
            );
            let first = parts
                .iter()
                .find(|(_, part)| !part.messages.is_empty())
                .map(|(index, part)| (*index, part.first_offset));
            let batch = SinkBatch(
                parts
                    .into_iter()
                    .map(|(_, part)| part)
                    .filter(|it| !it.messages.is_empty())
                    .collect(),
            );
            let records = limit - room;
            if reached.is_empty() {
                return Ok(());
            }
            let written = if records == 0 { Ok(()) } else { self.sink.write(&batch).await };
            let Err(error) = written else {
                if records > 0 {
                    self.task.reporter.committed(records as u64, 0);
                    batch.parts().iter().for_each(|part| self.task.reporter.used(&part.topic));
                }
                for (index, offset, is_empty) in reached {
                    let lane = &mut self.lanes[index];
                    lane.written = if is_empty { lane.written } else { offset };
                    lane.advance_to(offset);
                }
                limit = limit.saturating_mul(2).min(self.batching.max_records);
                continue;
            };
            let is_premature = error.downcast_ref::<Premature>().is_some();
            if !is_premature && error.downcast_ref::<Rejected>().is_none() {
                return Err(error);
            }
            let mut origins = batch
                .parts()
                .iter()
                .flat_map(|it| it.messages.chunk_by(|a, b| a.offset() == b.offset()));
            let before = error
                .origin()
                .and_then(|culprit| origins.position(|it| it[0].origin.as_ref() == Some(culprit)));
            let (lane, offset) = first.expect("it wrote something");
            if records > 1 && before != Some(0) {
                limit = before.unwrap_or(records / 2);
                continue;
            } else if !(is_premature && self.wait_for_parent(lane, &error).await?) {
                self.set_aside(lane, offset, error).await?;
            }
            // Where one fails, its neighbours often do, and a large batch costs much to fail.
            limit = 1;
        }
    }

    /// Puts a lane off, or gives `false` if it has waited long enough.
    async fn wait_for_parent(&mut self, index: usize, error: &Error) -> Result<bool, Error> {
        let (now, ends) = (Instant::now(), self.lanes.iter().map(|lane| lane.end).collect());
        let mut wait = self.lanes[index].wait.take().unwrap_or(Wait {
            next_try: now,
            ends,
            in_vain_since: None,
            elsewhere: None,
        });
        let mut others =
            self.lanes.iter().zip(&wait.ends).enumerate().filter(|(other, _)| *other != index);
        if others.any(|(_, (lane, &end))| lane.wait.is_none() && lane.done.offset < end) {
            wait.in_vain_since = None;
        }
        let waited = now - *wait.in_vain_since.get_or_insert(now);
        let mut is_patient = waited < self.task.connector.common.parent_timeout.0;
        if self.task.connector.tasks > 1
            && (!is_patient || wait.elsewhere.is_none())
            && have_others_advanced(self.task, &mut wait.elsewhere).await?
        {
            (is_patient, wait.in_vain_since) = (true, None);
        }
        if is_patient {
            wait.next_try = now + PARENT_RETRY_DELAY;
            self.task.reporter.waiting(error);
        }
        self.lanes[index].wait = Some(wait);
        Ok(is_patient)
    }

    /// Commits a dead letter together with the offset after it, so that it is made only once.
    async fn set_aside(&mut self, index: usize, offset: u64, error: Error) -> Result<(), Error> {
        let original = self.lanes[index].original(offset);
        let error = original.origin.iter().cloned().fold(error, Error::with_origin);
        self.output.now = Timestamp::now().as_millis();
        self.output.add(&dead_letter::of(&self.task.connector, original, error)?).await?;
        self.lanes[index].advance_to(offset + 1);
        self.commit().await?;
        self.task.reporter.committed(0, 1);
        Ok(())
    }

    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        self.task
            .reporter
            .lag(self.lanes.iter().map(|it| it.end.saturating_sub(it.done.offset)).sum());
        let moved = self.lanes.iter().filter(|lane| lane.committed != Some(lane.done.offset));
        let offsets =
            GroupOffsets::from_iter(moved.map(|Lane { reader, done, written, .. }| {
                (
                    reader.partition().clone(),
                    CommittedOffset::new(Offset(done.offset), metadata_of(done.pass, *written)),
                )
            }));
        if !offsets.is_empty() {
            self.output.begin()?;
            let group = Membership::outside(group_of(self.task.name()));
            self.output.producer.send_offsets(&group, offsets)?;
            self.output.commit().await?;
            self.lanes.iter_mut().for_each(|lane| lane.committed = Some(lane.done.offset));
        }
        Ok(())
    }
}

async fn next_fetch(
    lanes: &mut [Lane],
    is_read: &[bool],
    turn: &mut usize,
) -> (usize, millstream_client::Result<Fetched>) {
    poll_fn(|cx| {
        for index in (*turn..lanes.len()).chain(0..*turn) {
            if !is_read[index]
                && lanes[index].wait.is_none()
                && let Poll::Ready(fetched) = lanes[index].reader.poll_next(cx)
            {
                *turn = index + 1;
                return Poll::Ready((index, fetched));
            }
        }
        Poll::Pending
    })
    .await
}

fn unreadable(task: &Task, error: millstream_client::Error) -> Error {
    let error = Error::from(error);
    match error.kind() {
        ErrorKind::OutOfRange => {
            let advice = format!(
                "to go on without those records, use `millstream connect offsets {} --to`",
                task.name()
            );
            Error::new(ErrorKind::OutOfRange, format!("{error}; {advice}"))
        }
        // The next start finds which topics there are.
        ErrorKind::NotFound => Error::new(ErrorKind::Unavailable, error.to_string()),
        _ => error,
    }
}
