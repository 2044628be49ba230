//! The hand-over of events from one task to another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;
use crate::blueprint::{Chain, Node};
use crate::runtime::{Cx, Event, Freeze, Item, Run, Stage, Upstream};

/// The most events that the sender gathers, that wait in between, and that the receiver holds.
const BATCH_EVENTS: usize = 256;

/// Work that takes longer than this is worth waking another thread for.
const WORTH_A_THREAD: Duration = Duration::from_micros(50);

operators!(
    /// Runs the stages before this point on a task of their own, in parallel with those after it.
    /// Elements cross in batches, and at most 768 are in transit.
    ///
    /// - **Backpressures** when those are not taken.
    /// - **Completes** after upstream does and every element has crossed.
    /// - **Barrier:** follows the elements before it.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let two_tasks = Source::from_iter(1..=3).map(|n| n * n).async_boundary().map(|n| n + 1);
    /// assert_eq!(testkit::collect(two_tasks), [2, 5, 10]);
    /// ```
    #[doc(alias = "async")]
    pub fn async_boundary(self) -> Self {
        self.then(boundary::<T>())
    }
);

fn boundary<T: Send + 'static>() -> Node {
    Node::new("async_boundary", |build| {
        let (events, end, sender_waits, receiver_waits, freeze) = Default::default();
        let shared = Arc::new(Shared::<T> {
            between: Mutex::new(Between { events, end, sender_waits, receiver_waits, freeze }),
            cancelled: AtomicBool::new(false),
            sender: build.input_island_waker(),
            receiver: build.island_waker(),
        });
        let (upstream, batch) = (build.input(), VecDeque::new());
        build.send_across(Sender {
            upstream,
            batch,
            batch_len: 1,
            end: None,
            shared: shared.clone(),
        });
        let durable = build.carries_barriers().then(|| build.run().clone());
        build.output(Receiver {
            batch: VecDeque::new(),
            taken_at: Instant::now(),
            durable,
            shared,
        });
        Ok(())
    })
    .boundary()
}

struct Shared<T> {
    between: Mutex<Between<T>>,
    cancelled: AtomicBool,
    sender: Arc<AtomicWaker>,
    receiver: Arc<AtomicWaker>,
}

struct Between<T> {
    events: VecDeque<Item<T>>,
    end: Option<Result<(), Error>>,
    sender_waits: bool,
    receiver_waits: bool,
    /// Left by the receiver, and dropped once the sender has dropped its sources.
    freeze: Option<Freeze>,
}

/// Tokio runs a task that was just woken on the same thread, after the present one. That is the
/// cheapest way to share light work, but heavy work would never overlap. Yielding puts this task
/// where another thread can take it.
fn wake(other: &AtomicWaker, is_heavy: bool, cx: &mut Cx) {
    other.wake();
    if is_heavy {
        cx.end_turn();
    }
}

struct Sender<T> {
    upstream: Upstream<T>,
    batch: VecDeque<Item<T>>,
    /// Shrinks when elements are slow to make, so that they do not wait for each other.
    batch_len: usize,
    end: Option<Result<(), Error>>,
    /// After `upstream`, which must be dropped first.
    shared: Arc<Shared<T>>,
}

impl<T: 'static> Sender<T> {
    /// Returns `false` if upstream has to wait.
    fn gather(&mut self, cx: &mut Cx) -> bool {
        while self.batch.len() < self.batch_len && self.end.is_none() {
            match self.upstream.pull(cx) {
                Event::Element(element) => self.batch.push_back(Item::Element(element, cx.stamp)),
                Event::Watermark(time) => self.batch.push_back(Item::Watermark(time)),
                Event::Barrier(barrier) => self.batch.push_back(Item::Barrier(barrier)),
                Event::Done => self.end = Some(Ok(())),
                Event::Failed(error) => self.end = Some(Err(error)),
                Event::Pending => return false,
            }
        }
        true
    }

    /// Returns `false` if there is no room.
    fn send(&mut self, is_heavy: bool, cx: &mut Cx) -> bool {
        let ended = self.end.is_some();
        if self.batch.is_empty() && !ended {
            return true;
        }
        let mut between = self.shared.between.lock();
        between.sender_waits = !ended && between.events.len() + self.batch.len() > BATCH_EVENTS;
        if between.sender_waits {
            return false;
        }
        if between.events.is_empty() {
            std::mem::swap(&mut between.events, &mut self.batch);
        } else {
            between.events.append(&mut self.batch);
        }
        between.end.clone_from(&self.end);
        let awaited = std::mem::take(&mut between.receiver_waits);
        drop(between);
        if awaited || ended {
            wake(&self.shared.receiver, is_heavy, cx);
        }
        true
    }
}

impl<T: Send + 'static> Stage for Sender<T> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        while !self.shared.cancelled.load(Ordering::Acquire) {
            let (began, was_empty) = (Instant::now(), self.batch.is_empty());
            let is_full = self.gather(cx);
            let took = began.elapsed();
            if took > 4 * WORTH_A_THREAD {
                self.batch_len = self.batch_len.div_ceil(2);
            } else if is_full && was_empty && took < WORTH_A_THREAD {
                self.batch_len = BATCH_EVENTS.min(self.batch_len * 2);
            }
            let sent = self.send(took > WORTH_A_THREAD, cx);
            if self.end.is_some() {
                break;
            } else if !(sent && is_full) {
                return Event::Pending;
            }
        }
        Event::Done
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if self.end.is_none()
            && let Err(error) = self.upstream.progress(cx)
        {
            self.end = Some(Err(error));
            cx.pull_again();
        }
        Ok(())
    }
}

struct Receiver<T> {
    batch: VecDeque<Item<T>>,
    taken_at: Instant,
    durable: Option<Arc<Run>>,
    shared: Arc<Shared<T>>,
}

impl<T> Receiver<T> {
    /// Gives the answer to the pull if there is no batch.
    #[inline(never)]
    fn take_batch(&mut self, cx: &mut Cx) -> Option<Event<T>> {
        let mut between = self.shared.between.lock();
        std::mem::swap(&mut between.events, &mut self.batch);
        if self.batch.is_empty() {
            between.receiver_waits = true;
            return Some(between.end.clone().map_or(Event::Pending, Event::ended));
        }
        let awaited = std::mem::take(&mut between.sender_waits);
        drop(between);
        let before = std::mem::replace(&mut self.taken_at, Instant::now());
        if awaited {
            wake(&self.shared.sender, self.taken_at - before > WORTH_A_THREAD, cx);
        }
        None
    }
}

impl<T: Send + 'static> Stage for Receiver<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        // Finding nothing is free, or a merge of many idle inputs would never rest.
        if self.batch.is_empty()
            && let Some(nothing) = self.take_batch(cx)
        {
            return nothing;
        }
        if !cx.spend() {
            return Event::Pending;
        }
        self.batch.pop_front().map_or(Event::Pending, |item| item.emit(cx))
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        self.shared.between.lock().end.clone().unwrap_or(Ok(()))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.shared.between.lock().freeze = self.durable.as_ref().map(Freeze::new);
        self.shared.cancelled.store(true, Ordering::Release);
        self.shared.sender.wake();
    }
}
