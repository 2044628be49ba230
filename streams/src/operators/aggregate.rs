//! A windowed aggregate whose state is in a store.

use std::sync::Arc;

use millstream_core::host::{Barrier, Cx, Event, Guard, NO_TIME, Node, Stage, Stamp, Upstream};
use millstream_core::{BoxError, Error, ErrorKind, or_fail};
use millstream_log::Keyed;
use millstream_log::host::keyed;

use super::aggregate_in_memory::InMemory;
use super::window::{NEEDS_TIME, Span, Windowed, Windows};
use super::{Key, Stored};
use crate::format::state::{decode_value, encode_value, window_key, windows_ending_from};
use crate::plan::{Check, MAX_INTERNAL_RECORD_BYTES};
use crate::state::{Cache, Change, Store};
use crate::task::{Piece, TaskHost};

/// Bounds the work that closing windows adds to one commit. The rest wait for the next.
const MAX_EXPIRIES_PER_COMMIT: usize = 50_000;

/// Tells an app that a node keeps named state.
pub(crate) struct StoreSpec {
    pub(crate) name: Arc<str>,
    pub(crate) kind: String,
    pub(crate) check: Check,
    /// What to say if the node's input has no event time.
    pub(crate) needs_time: Option<&'static str>,
}

/// The user's part of an aggregate.
pub(super) struct Fold<I, F> {
    pub(super) windows: Windows,
    pub(super) initial: I,
    pub(super) add: F,
}

pub(super) fn node<K: Key, V: Send + 'static, A: Stored + Clone>(
    name: &str,
    windows: Windows,
    initial: impl Fn() -> A + Send + Sync + 'static,
    add: impl Fn(&mut A, V) + Send + Sync + 'static,
) -> Node {
    let spec = Arc::new(StoreSpec {
        name: name.into(),
        kind: format!("an aggregate over {windows:?}"),
        check: Arc::new(|_, value| decode_value::<A>(value).map(drop)),
        needs_time: Some(NEEDS_TIME),
    });
    let (name, fold) = (spec.name.clone(), Arc::new(Fold { windows, initial, add }));
    let node = Node::new("aggregate", move |build| {
        let (upstream, guard) = (build.input::<Keyed<K, V>>(), build.guard());
        match build.run().host::<TaskHost>() {
            Some(task) => build.output(Aggregate {
                upstream,
                guard,
                fold: fold.clone(),
                cache: Cache::new(),
                store: task.store(&name),
                task,
                watermark: NO_TIME,
                emitted_watermark: NO_TIME,
                expired_to: Vec::new(),
                earliest_cached_end: i64::MAX,
                late: 0,
                updates: Vec::new(),
                flushing_for: None,
            }),
            None if build.run().is_durable() => {
                let problem = "its state would be lost in a crash; run this pipeline in an `App`";
                return Err(Error::new(ErrorKind::Invalid, problem));
            }
            None => build.output(InMemory::new(upstream, guard, fold.clone())),
        }
        Ok(())
    });
    node.require(windows.has_size(), "a window's size must be 1 or more whole milliseconds")
        .with_extension(spec)
}

type Update<K, A> = Keyed<Windowed<K>, A>;

struct Aggregate<K, V, A, I, F> {
    upstream: Upstream<Keyed<K, V>>,
    guard: Guard,
    fold: Arc<Fold<I, F>>,
    cache: Cache<(Span, K), A>,
    store: Store,
    task: Arc<TaskHost>,
    watermark: i64,
    /// Trails `watermark`, which must not overtake the updates held in the cache.
    emitted_watermark: i64,
    /// The store has no keys below this. Starting there spares scans its tombstones.
    expired_to: Vec<u8>,
    earliest_cached_end: i64,
    late: u64,
    /// What to emit before the barrier in `flushing_for`, last first.
    updates: Vec<(Update<K, A>, Stamp)>,
    flushing_for: Option<Barrier>,
}

impl<K: Key, V, A: Stored + Clone, I: Fn() -> A, F: Fn(&mut A, V)> Aggregate<K, V, A, I, F> {
    #[inline]
    fn add(&mut self, element: Keyed<K, V>, cx: &Cx) -> Result<(), Error> {
        let Some(span) = self.fold.windows.place(&cx.stamp, self.watermark)? else {
            self.late += 1;
            return Ok(());
        };
        let (key, value) = element.into_parts();
        let aggregate = self.cache.update((span, key), cx.stamp, |(span, key)| {
            let key = window_key(span.start, span.end, key).map_err(codec_error)?;
            let stored = self.store.get(&key, |bytes| decode_value(bytes).map_err(codec_error))?;
            stored.map_or_else(|| self.guard.call(cx, &self.fold.initial), Ok)
        })?;
        // Supervision does not apply: after a panic the value may be half updated.
        self.guard.call(cx, || (self.fold.add)(aggregate, value))?;
        if self.cache.is_full(self.task.cache_bytes()) {
            self.task.commit_urgently();
        }
        Ok(())
    }

    /// Hands the changes since the last barrier to the commit, and lines up their updates.
    fn seal(&mut self, barrier: Barrier) -> Result<(), Error> {
        let first_open_end = self.fold.windows.first_open_end(self.watermark);
        let mut changes = Vec::new();
        if self.task.has_applied_all_before(barrier) {
            self.cache.evict(self.task.cache_bytes());
            changes = self.expire(first_open_end)?;
        }
        self.cache.seal(|(span, key), dirty| {
            let update = keyed(Windowed::new(key.clone(), *span), dirty.value.clone());
            self.updates.push((update, Stamp { watermark: self.emitted_watermark, ..dirty.stamp }));
            if span.end < first_open_end {
                return Ok(None);
            }
            self.earliest_cached_end = self.earliest_cached_end.min(span.end);
            let key = window_key(span.start, span.end, key).map_err(codec_error)?;
            let value = encode_value(&dirty.value).map_err(codec_error)?;
            let bytes = key.len() + value.len();
            if bytes > MAX_INTERNAL_RECORD_BYTES {
                return Err(too_large(bytes));
            }
            changes.push(Change { key, value: Some(value) });
            Ok(Some(bytes))
        })?;
        self.updates.sort_unstable_by_key(|(_, stamp)| std::cmp::Reverse(stamp.time));
        self.task.deposit(barrier, Piece::Changes(self.store.clone(), changes));
        self.task.deposit(barrier, Piece::Late(std::mem::take(&mut self.late)));
        Ok(())
    }

    /// Deletes closed windows, with tombstones, or the changelog would grow without bound.
    fn expire(&mut self, first_open_end: i64) -> Result<Vec<Change>, Error> {
        if self.earliest_cached_end < first_open_end {
            self.cache.retain(|(span, _)| span.end >= first_open_end);
            self.earliest_cached_end = i64::MAX;
        }
        let open_from = windows_ending_from(first_open_end);
        if self.expired_to >= open_from {
            return Ok(Vec::new());
        }
        let keys = self.store.keys(&self.expired_to, &open_from, MAX_EXPIRIES_PER_COMMIT)?;
        self.expired_to = open_from;
        if let Some(last) = keys.get(MAX_EXPIRIES_PER_COMMIT - 1) {
            self.expired_to.clone_from(last);
            self.task.note_progress();
        }
        Ok(keys.into_iter().map(|key| Change { key, value: None }).collect())
    }
}

impl<K: Key, V: Send + 'static, A: Stored + Clone, I, F> Stage for Aggregate<K, V, A, I, F>
where
    I: Fn() -> A + Send + Sync + 'static,
    F: Fn(&mut A, V) + Send + Sync + 'static,
{
    type Out = Update<K, A>;

    fn pull(&mut self, cx: &mut Cx) -> Event<Self::Out> {
        while self.flushing_for.is_none() {
            match self.upstream.pull(cx) {
                Event::Element(element) => {
                    or_fail!(
                        self.add(element, cx).map_err(|e| self.guard.locate(cx, &cx.stamp, e))
                    );
                }
                Event::Watermark(watermark) => self.watermark = self.watermark.max(watermark),
                Event::Barrier(barrier) => {
                    or_fail!(self.seal(barrier).map_err(|error| self.guard.blame(error)));
                    self.flushing_for = Some(barrier);
                }
                // Whatever came after the last barrier is not committed, so it is read again.
                Event::Done => return Event::Done,
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => return Event::Pending,
            }
        }
        if let Some((update, stamp)) = self.updates.pop() {
            cx.stamp = stamp;
            Event::Element(update)
        } else if self.emitted_watermark < self.watermark {
            self.emitted_watermark = self.watermark;
            Event::Watermark(self.watermark)
        } else {
            Event::Barrier(self.flushing_for.take().expect("the loop ends on a barrier"))
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}

fn codec_error(cause: BoxError) -> Error {
    Error::new(ErrorKind::Codec, cause)
}

fn too_large(bytes: usize) -> Error {
    let problem = format!(
        "one window's state takes {bytes} bytes, over the limit of {MAX_INTERNAL_RECORD_BYTES}; \
         use smaller windows or finer keys"
    );
    Error::new(ErrorKind::LimitExceeded, problem)
}
