//! The readers' buffers, which they share with the driver.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use millstream_protocol::{Offset, TopicId, TopicPartition};

use super::{Fetched, FetcherOptions};
use crate::cluster::{Leader, Retry};
use crate::{Error, Result};

pub(super) type ReaderId = u64;

/// Everything about one reader.
pub(super) struct Slot {
    pub(super) partition: TopicPartition,
    /// Where the next fetch starts.
    pub(super) position: Offset,
    pub(super) leader: Option<Leader>,
    /// The incarnation of the topic that it has read from.
    pub(super) topic_id: Option<TopicId>,
    /// Whether a fetch or a lookup is under way for it.
    pub(super) is_busy: bool,
    /// Whether a fetch is expected to find nothing.
    pub(super) is_caught_up: bool,
    /// When it last got records, in responses. Those that have waited longest are asked for first.
    pub(super) last_served: u64,
    pub(super) retry: Option<Retry>,
    pub(super) backoff: Duration,
    bounds: Option<[Offset; 3]>,
    buffer: VecDeque<(Fetched, usize)>,
    buffered_bytes: usize,
    failure: Option<Error>,
    /// Set by a failure, until the reader has seen it and polls again.
    is_halted: bool,
    waiting_reader: Option<Waker>,
}

impl Slot {
    pub(super) fn wants_fetch(&self, options: &FetcherOptions, total_bytes: usize) -> bool {
        let has_room =
            self.buffered_bytes < options.partition_bytes && total_bytes < options.buffer_bytes;
        // Idle readers may have filled the shared buffer, which must not starve an active one.
        !self.is_busy && !self.is_halted && (has_room || self.waiting_reader.is_some())
    }

    pub(super) fn fail(&mut self, error: Error) {
        (self.failure, self.is_halted, self.retry) = (Some(error), true, None);
        self.wake_reader();
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.waiting_reader.take() {
            reader.wake();
        }
    }
}

pub(super) struct State {
    options: FetcherOptions,
    pub(super) slots: BTreeMap<ReaderId, Slot>,
    next_id: ReaderId,
    pub(super) buffered_bytes: usize,
    pub(super) has_no_handles: bool,
    has_no_driver: bool,
    pub(super) driver: Option<Waker>,
}

impl State {
    pub(super) fn new(options: FetcherOptions) -> Self {
        Self {
            options,
            slots: BTreeMap::new(),
            next_id: 0,
            buffered_bytes: 0,
            has_no_handles: false,
            has_no_driver: false,
            driver: None,
        }
    }

    pub(super) fn add_reader(&mut self, partition: TopicPartition, position: Offset) -> ReaderId {
        let slot = Slot {
            partition,
            position,
            leader: None,
            topic_id: None,
            is_busy: false,
            is_caught_up: false,
            last_served: 0,
            retry: None,
            backoff: Duration::ZERO,
            bounds: None,
            buffer: VecDeque::new(),
            buffered_bytes: 0,
            failure: None,
            is_halted: false,
            waiting_reader: None,
        };
        self.next_id += 1;
        self.slots.insert(self.next_id, slot);
        self.wake_driver();
        self.next_id
    }

    pub(super) fn remove_reader(&mut self, id: ReaderId) {
        self.buffered_bytes -= self.slots.remove(&id).map_or(0, |slot| slot.buffered_bytes);
        self.wake_driver();
    }

    pub(super) fn poll_next(
        &mut self,
        id: ReaderId,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Fetched>> {
        let slot = self.slots.get_mut(&id).expect("a slot lasts as long as its reader");
        let was_full = self.buffered_bytes >= self.options.buffer_bytes;
        let was_wanting = slot.wants_fetch(&self.options, self.buffered_bytes);
        let next = if let Some((fetched, size)) = slot.buffer.pop_front() {
            slot.buffered_bytes -= size;
            self.buffered_bytes -= size;
            Poll::Ready(Ok(fetched))
        } else if let Some(failure) = slot.failure.take() {
            Poll::Ready(Err(failure))
        } else if self.has_no_driver {
            Poll::Ready(Err(Error::closed("fetcher")))
        } else {
            slot.is_halted = false;
            slot.waiting_reader = Some(cx.waker().clone());
            Poll::Pending
        };
        let made_room = was_full && self.buffered_bytes < self.options.buffer_bytes;
        if made_room || (!was_wanting && slot.wants_fetch(&self.options, self.buffered_bytes)) {
            self.wake_driver();
        }
        next
    }

    /// Buffers what a fetch brought for a reader, unless it tells nothing new.
    pub(super) fn deliver(&mut self, id: ReaderId, mut fetched: Fetched, size: usize) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let is_news = fetched.next_offset > slot.position || slot.bounds != Some(fetched.bounds());
        (slot.position, slot.bounds) = (fetched.next_offset, Some(fetched.bounds()));
        if !is_news {
            return;
        }
        if !fetched.batches.is_empty() {
            slot.buffered_bytes += size;
            self.buffered_bytes += size;
            slot.buffer.push_back((fetched, size));
        } else if let Some((last, _)) = slot.buffer.back_mut() {
            // Stretches without records take no budget, so they must not pile up.
            (fetched.from, fetched.batches) = (last.from, std::mem::take(&mut last.batches));
            *last = fetched;
        } else {
            slot.buffer.push_back((fetched, 0));
        }
        slot.wake_reader();
    }

    pub(super) fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    pub(super) fn lose_driver(&mut self) {
        self.has_no_driver = true;
        self.slots.values_mut().for_each(Slot::wake_reader);
    }
}
