//! One partition of a sink's task: what has been fetched, and how much of it is written.

use std::collections::VecDeque;

use millstream_client::{Fetched, PartitionReader};
use millstream_core::Error;
use millstream_log::topics::Offsets;
use tokio::time::Instant;

use crate::prepared::Prepared;
use crate::schemas::Decoder;
use crate::{Claim, Mark, Message, SinkPart};

pub(super) struct Lane {
    pub(super) reader: PartitionReader,
    /// Everything before it is written, filtered out or a dead letter.
    pub(super) done: Mark,
    /// The offset of the last mark that the target took.
    pub(super) written: u64,
    pub(super) committed: Option<u64>,
    /// Where the partition ended at the last fetch.
    pub(super) end: u64,
    /// Transformed. Those before `start` are done.
    messages: Vec<Message>,
    start: usize,
    /// The records as they were read, where transforms may change them.
    originals: VecDeque<Message>,
    /// The offsets of those that a transform has failed on.
    failures: VecDeque<(u64, Error)>,
    pub(super) bytes: usize,
    pub(super) wait: Option<Wait>,
}

/// A lane whose first record came before its parent.
pub(super) struct Wait {
    pub(super) next_try: Instant,
    /// Where each lane ended then, and so how far the parent may be.
    pub(super) ends: Vec<u64>,
    /// When the other lanes had got that far.
    pub(super) in_vain_since: Option<Instant>,
    /// Where the other tasks' partitions ended then, and the sum of their offsets at the last look.
    pub(super) elsewhere: Option<(Offsets, u64)>,
}

impl Lane {
    pub(super) fn new(reader: PartitionReader, claim: &Claim) -> Self {
        let (done, written) = (claim.start, claim.written.min(claim.start.offset));
        let (committed, messages, start, originals, failures, bytes, wait) = Default::default();
        Self {
            reader,
            done,
            written,
            committed,
            end: done.offset,
            messages,
            start,
            originals,
            failures,
            bytes,
            wait,
        }
    }

    pub(super) async fn take_in(
        &mut self,
        fetched: &Fetched,
        connector: &Prepared,
        decoder: &mut Option<Decoder>,
    ) -> Result<(), Error> {
        self.end = fetched.high_watermark.0;
        for record in fetched.records() {
            let message = Message::from_fetched(self.reader.partition(), record?);
            self.bytes += message.bytes();
            if connector.transforms.is_empty() && decoder.is_none() {
                self.messages.push(message);
                continue;
            }
            let made = self.messages.len();
            let decoded = match decoder {
                Some(decoder) => decoder.decode(&message).await?.map(Some),
                None => Ok(None),
            };
            let transformed = decoded.and_then(|decoded| match decoded {
                Some(decoded) if connector.transforms.is_empty() => {
                    self.messages.push(decoded);
                    Ok(())
                }
                decoded => connector
                    .transforms
                    .apply(decoded.as_ref().unwrap_or(&message), &mut self.messages),
            });
            if let Err(error) = transformed {
                self.failures.push_back((message.offset(), error));
            }
            self.bytes += self.messages[made..].iter().map(Message::bytes).sum::<usize>();
            self.originals.push_back(message);
        }
        Ok(())
    }

    pub(super) fn waiting_messages(&self) -> usize {
        self.messages.len() - self.start
    }

    pub(super) fn has_work(&self) -> bool {
        self.done.offset < self.reader.position().0
    }

    pub(super) fn can_write(&self, now: Instant) -> bool {
        self.has_work() && self.wait.as_ref().is_none_or(|wait| wait.next_try <= now)
    }

    /// The failure of a transform, if that is what comes next.
    pub(super) fn take_failure(&mut self) -> Option<(u64, Error)> {
        let next = self.messages.get(self.start).map_or(u64::MAX, Message::offset);
        self.failures.pop_front_if(|(offset, _)| *offset < next)
    }

    /// The messages of up to `room` more records, which it takes off `room`.
    pub(super) fn part(&self, room: &mut usize) -> SinkPart<'_> {
        let mut end = self.failures.front().map_or(self.reader.position().0, |(offset, _)| *offset);
        let (waiting, mut count) = (&self.messages[self.start..], 0);
        for record in waiting.chunk_by(|a, b| a.offset() == b.offset()) {
            if *room == 0 || record[0].offset() >= end {
                end = end.min(record[0].offset());
                break;
            }
            (*room, count) = (*room - 1, count + record.len());
        }
        let at = self.reader.partition();
        SinkPart {
            topic: at.topic.clone(),
            partition: at.partition.0,
            first_offset: waiting.first().map_or(end, Message::offset),
            mark: Mark { offset: end, ..self.done },
            messages: &waiting[..count],
        }
    }

    /// The record at `offset`, as it was read.
    pub(super) fn original(&self, offset: u64) -> Message {
        let mut records = self.originals.iter().chain(&self.messages[self.start..]);
        records.find(|it| it.offset() == offset).expect("it is not done yet").clone()
    }

    pub(super) fn advance_to(&mut self, offset: u64) {
        self.done.offset = offset;
        self.start += self.messages[self.start..].partition_point(|it| it.offset() < offset);
        self.originals.drain(..self.originals.partition_point(|it| it.offset() < offset));
        if !self.has_work() {
            (self.messages, self.start, self.bytes, self.wait) = Default::default();
        }
    }
}
