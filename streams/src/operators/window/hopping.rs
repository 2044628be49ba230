//! Tumbling and hopping windows. Each is a row of its own, and they are stored in the order in
//! which they close.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_core::Error;
use millstream_log::Keyed;
use millstream_log::host::keyed;

use super::{Output, Span, output};
use crate::engine::{Logic, Scope};
use crate::format::state::{Space, decode_value, is_null, just_after, read_key, take_key};
use crate::operators::Key;
use crate::operators::fold::Fold;
use crate::state::Cache;

const CLOSED_AT_A_TIME: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Hops {
    pub(super) size: i64,
    pub(super) advance: i64,
    pub(super) grace: i64,
    pub(super) on_close: bool,
}

impl Hops {
    /// The windows that contain `time`, latest first.
    #[inline]
    fn spans(self, time: i64) -> impl Iterator<Item = Span> {
        let next = move |&into: &i64| into.checked_add(self.advance).filter(|&it| it < self.size);
        std::iter::successors(Some(time.rem_euclid(self.advance)), next).map(move |into| Span {
            start: time.saturating_sub(into),
            end: time.saturating_add(self.size - into),
        })
    }

    #[inline]
    fn is_closed(self, end: i64, watermark: i64) -> bool {
        end.saturating_add(self.grace) <= watermark
    }
}

pub(super) struct ByWindow<K, V, F: Fold<V>> {
    hops: Hops,
    fold: Arc<F>,
    cache: Cache<(Span, K), F::Sum>,
    /// The state has no window before this key. Starting there spares RocksDB its tombstones.
    closed_to: Vec<u8>,
    /// The end of the first window to close, if there is one. `None` until it is looked up.
    first_end: Option<Option<i64>>,
    value: PhantomData<fn(V)>,
}

type Out<K, V, F> = Output<K, V, <F as Fold<V>>::Sum>;

impl<K: Key, V: Send + 'static, F: Fold<V>> ByWindow<K, V, F> {
    pub(super) fn new(hops: Hops, fold: Arc<F>) -> Self {
        let (cache, closed_to) = (Cache::new(), Space::Rows.all().start);
        Self { hops, fold, cache, closed_to, first_end: None, value: PhantomData }
    }

    /// Changes the row of a window that is open.
    #[inline]
    fn change(
        &mut self,
        (span, key): (Span, K),
        scope: &mut Scope<Out<K, V, F>>,
        change: impl FnOnce(&F, &mut Option<F::Sum>),
    ) -> Result<(), Error> {
        let shown = (!scope.coalesces && !self.hops.on_close).then(|| key.clone());
        let sum = self.cache.update((span, key), scope.stamp, &scope.state)?;
        change(&self.fold, sum);
        if let Some(key) = shown {
            scope.emit(output(&key, span, sum.clone()));
        }
        if let Some(first_end) = &mut self.first_end {
            *first_end = Some(first_end.map_or(span.end, |end| end.min(span.end)));
        }
        Ok(())
    }

    /// Adds to all the open windows or, if the closure panics, to none. Returns whether any had closed.
    #[inline(never)]
    fn add_to_each(
        &mut self,
        key: &K,
        value: &V,
        scope: &mut Scope<Out<K, V, F>>,
    ) -> Result<bool, Error> {
        let (hops, watermark, mut is_late) = (self.hops, scope.watermark, false);
        let open = hops.spans(scope.time()?).take_while(|span| {
            is_late = hops.is_closed(span.end, watermark);
            !is_late
        });
        let mut copies = Vec::new();
        for row in open.map(|span| (span, key.clone())) {
            if scope.is_lenient {
                let mut sum = self.cache.get(&row, &scope.state)?.cloned();
                self.fold.add(&mut sum, value);
                copies.push((row, sum));
            } else {
                self.change(row, scope, |fold, sum| fold.add(sum, value))?;
            }
        }
        for (row, copy) in copies {
            self.change(row, scope, |_, sum| *sum = copy)?;
        }
        Ok(is_late)
    }
}

impl<K: Key, V: Send + 'static, F: Fold<V>> Logic for ByWindow<K, V, F> {
    type In = Keyed<K, V>;
    type Out = Out<K, V, F>;
    const COALESCES: bool = true;

    #[inline]
    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, value) = element.into_parts();
        if is_null(&key) {
            return Ok(());
        }
        let span = self.hops.spans(scope.time()?).next().expect("every time has a window");
        if self.hops.size == self.hops.advance
            && !scope.is_lenient
            && !self.hops.is_closed(span.end, scope.watermark)
        {
            return self.change((span, key), scope, |fold, sum| fold.add(sum, &value));
        }
        if self.add_to_each(&key, &value, scope)? {
            scope.late(keyed(key, value));
        }
        Ok(())
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        if self.first_end.is_none() {
            let open = self.closed_to.clone()..Space::Rows.all().end;
            let first = scope.state.page(&open, 1, |key, _| take_key(&mut &key[1..]))?;
            self.first_end = Some(first.first().copied());
        }
        Ok(self.first_end.flatten().is_some_and(|end| self.hops.is_closed(end, scope.watermark)))
    }

    /// Deletes closed windows with tombstones, or the changelog would grow without bound.
    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        // A flush that fails has lost other rows, so supervision must not let the stream go on.
        self.flush(scope).map_err(|error| scope.state.fail(error))?;
        let (hops, state) = (self.hops, &scope.state);
        let (mut closed, mut first_end) = (Vec::new(), None);
        state.scan(&(self.closed_to.clone()..Space::Rows.all().end), |key, value| {
            let row: (Span, K) = state.decoded(read_key(&key[1..]))?;
            if closed.len() == CLOSED_AT_A_TIME || !hops.is_closed(row.0.end, scope.watermark) {
                first_end = Some(row.0.end);
                return Ok(false);
            }
            let sum = hops.on_close.then(|| state.decoded(decode_value(value))).transpose()?;
            closed.push((key.to_vec(), row, sum));
            Ok(true)
        })?;
        self.first_end = Some(first_end);
        if let Some((last, ..)) = closed.last() {
            self.closed_to = just_after(last.clone());
        }
        let count = closed.len();
        for (stored_key, row, sum) in closed {
            scope.state.delete(stored_key);
            self.cache.forget(&row);
            if let (Some(sum), (span, key)) = (sum, row) {
                scope.emit_at(output(&key, span, Some(sum)), span.end - 1);
            }
        }
        Ok(count)
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (hops, watermark, share_bytes) = (self.hops, scope.watermark, scope.share_bytes);
        let shows = scope.coalesces && !hops.on_close;
        let (state, mut emit) = scope.split();
        self.cache.flush(state, share_bytes, |(span, key), sum, stamp| {
            if shows {
                emit(output(key, *span, sum.clone()), stamp);
            }
            if !hops.on_close && hops.is_closed(span.end, watermark) {
                *sum = None;
            }
        })
    }

    fn changed_bytes(&self) -> usize {
        self.cache.changed_bytes()
    }

    fn grace(&self) -> i64 {
        self.hops.grace
    }

    fn hold_back(&self) -> i64 {
        self.hops.grace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(size: i64, advance: i64, time: i64) -> Vec<(i64, i64)> {
        let hops = Hops { size, advance, grace: 0, on_close: false };
        hops.spans(time).map(|span| (span.start, span.end)).collect()
    }

    #[test]
    fn windows_include_their_start_and_align_before_1970_too() {
        assert_eq!(spans(1000, 1000, 1000), [(1000, 2000)]);
        assert_eq!(spans(1000, 1000, 999), [(0, 1000)]);
        assert_eq!(spans(1000, 1000, -1), [(-1000, 0)]);
        assert_eq!(spans(1000, 1000, i64::MAX)[0].1, i64::MAX);
        assert_eq!(spans(10, 4, 9), [(8, 18), (4, 14), (0, 10)]);
        assert_eq!(spans(10, 4, 10), [(8, 18), (4, 14)]);
    }

    #[test]
    fn a_window_closes_when_the_watermark_reaches_its_end_plus_grace() {
        let hops = Hops { size: 1000, advance: 1000, grace: 50, on_close: false };
        assert!(!hops.is_closed(1000, 1049) && hops.is_closed(1000, 1050));
    }
}
