//! Gathers one topic's outgoing records into a batch for each partition.

use std::task::{Context, Poll};

use millstream_core::host::Barrier;
use millstream_core::{Error, ErrorKind};
use millstream_protocol::PartitionId;
use millstream_protocol::batch::{BatchBuilder, HeaderRef};

/// Once this much is gathered, over all partitions, it is handed to the outlet.
const HAND_OVER_BYTES: usize = 1 << 20;

/// What a writer must know of its topic.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// How many partitions it has.
    pub partitions: u32,
    /// The largest batch that it takes.
    pub max_batch_bytes: usize,
}

/// Where batches go: to a producer, or into an app's next transaction.
pub trait Outlet: Send + 'static {
    /// Waits until there is room for more batches.
    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<Layout, Error>>;

    /// Whether the topic now has more partitions than this.
    fn has_outgrown(&self, partitions: u32) -> bool {
        let _ = partitions;
        false
    }

    /// Takes a batch. Room is checked only now and then, so it cannot refuse.
    fn send(&mut self, partition: PartitionId, batch: BatchBuilder);

    /// Advances the batches sent. `true` asks for partial batches, as it has nothing else to do.
    fn progress(&mut self, task: &mut Context<'_>) -> Result<bool, Error>;

    /// Waits until `barrier`, or the stream's end, may pass the batches sent.
    fn poll_flush(
        &mut self,
        barrier: Option<Barrier>,
        task: &mut Context<'_>,
    ) -> Poll<Result<(), Error>>;
}

/// One batch under construction for each partition, in front of an [`Outlet`].
pub struct Batcher {
    outlet: Box<dyn Outlet>,
    builders: Vec<BatchBuilder>,
    max_batch_bytes: usize,
    gathered_bytes: usize,
    has_room: bool,
    rounds: u32,
}

impl Batcher {
    /// A batcher that learns its topic's layout from `outlet`.
    pub fn new(outlet: Box<dyn Outlet>) -> Self {
        Self {
            outlet,
            builders: Vec::new(),
            max_batch_bytes: 0,
            gathered_bytes: 0,
            has_room: false,
            rounds: 0,
        }
    }

    /// Waits until records may be pushed.
    #[inline]
    pub fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if !self.has_room {
            let layout = std::task::ready!(self.outlet.poll_ready(task))?;
            let partitions = self.builders.len().max(layout.partitions as usize);
            self.builders.resize_with(partitions, BatchBuilder::new);
            (self.max_batch_bytes, self.has_room) = (layout.max_batch_bytes, true);
        }
        Poll::Ready(Ok(()))
    }

    /// How many partitions the topic has.
    #[inline]
    pub fn partitions(&self) -> u32 {
        self.builders.len() as u32
    }

    /// Counts the times that everything gathered was handed over, wrapping round.
    #[inline]
    pub(super) fn rounds(&self) -> u32 {
        self.rounds
    }

    /// Adds a record to the batch of `partition`, which must exist.
    #[inline]
    pub fn push<'a>(
        &mut self,
        partition: u32,
        timestamp: i64,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        headers: impl Iterator<Item = HeaderRef<'a>> + Clone,
    ) -> Result<(), Error> {
        let limit = self.max_batch_bytes;
        let builder = &self.builders[partition as usize];
        if self.gathered_bytes >= HAND_OVER_BYTES
            || builder.would_exceed(limit, timestamp, key, value, headers.clone())
        {
            let alone = BatchBuilder::new().size_with(timestamp, key, value, headers.clone());
            if alone > limit {
                return Err(too_large(alone, limit));
            }
            self.hand_over();
        }
        let builder = &mut self.builders[partition as usize];
        let before = if builder.is_empty() { 0 } else { builder.size_bytes() };
        builder.push(timestamp, key, value, headers);
        self.gathered_bytes += builder.size_bytes() - before;
        Ok(())
    }

    /// Advances what was sent, and sends partial batches if the outlet is idle.
    pub fn progress(&mut self, task: &mut Context<'_>) -> Result<(), Error> {
        if self.outlet.progress(task)? && self.gathered_bytes > 0 {
            self.hand_over();
            self.outlet.progress(task)?;
        }
        self.has_room &= !self.outlet.has_outgrown(self.partitions());
        Ok(())
    }

    /// Sends everything, and waits until `barrier`, or the stream's end, may pass.
    pub fn poll_flush(
        &mut self,
        barrier: Option<Barrier>,
        task: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        self.hand_over();
        self.outlet.poll_flush(barrier, task)
    }

    fn hand_over(&mut self) {
        if self.gathered_bytes > 0 {
            (0..self.builders.len()).for_each(|partition| self.send(partition));
            self.rounds = self.rounds.wrapping_add(1);
        }
    }

    fn send(&mut self, partition: usize) {
        if self.builders[partition].is_empty() {
            return;
        }
        // The next batch is likely as large, and growing to that would copy it several times.
        let bytes = self.builders[partition].size_bytes();
        let next = BatchBuilder::with_capacity(bytes + bytes / 16);
        let batch = std::mem::replace(&mut self.builders[partition], next);
        self.gathered_bytes -= batch.size_bytes();
        self.has_room = false;
        self.outlet.send(PartitionId(partition as u32), batch);
    }
}

#[cold]
pub(super) fn too_large(bytes: usize, limit: usize) -> Error {
    let problem = format!(
        "a record of {bytes} bytes is over its topic's limit of {limit}; \
         make it smaller, or raise the topic's max.message.bytes"
    );
    Error::new(ErrorKind::LimitExceeded, problem)
}
