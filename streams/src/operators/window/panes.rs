//! Windows whose extents come from the elements. Each element can touch several of its key's, so
//! a key's open windows are one row, with a timer for the first to close.

use std::collections::VecDeque;
use std::marker::PhantomData;

use millstream_core::Error;
use millstream_log::Keyed;
use millstream_log::host::keyed;
use serde::{Deserialize, Serialize};

use super::{Output, Span, output};
use crate::engine::{Logic, Scope};
use crate::format::state::{Maybe, Space, is_null, read_key};
use crate::operators::{Key, Stored};
use crate::state::{Cache, Prior, Timers};

/// One window of a key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pane<A> {
    #[serde(rename = "s")]
    pub(super) start: i64,
    #[serde(rename = "e")]
    pub(super) end: i64,
    /// `None` if it is empty.
    #[serde(rename = "v")]
    pub(super) sum: Maybe<A>,
    /// Whether it has closed, and is kept only for later windows to start from.
    #[serde(rename = "c", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_closed: bool,
    /// Whether it is no window at all, and only there for later windows to start from.
    #[serde(rename = "h", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_hidden: bool,
    /// Whether it has changed since it was last emitted.
    #[serde(skip)]
    pub(super) is_changed: bool,
    /// Whether it has never been emitted.
    #[serde(skip)]
    pub(super) is_new: bool,
}

impl<A> Pane<A> {
    pub(super) fn new(Span { start, end }: Span, sum: Maybe<A>) -> Self {
        Self { start, end, sum, is_closed: false, is_hidden: false, is_changed: true, is_new: true }
    }

    pub(super) fn span(&self) -> Span {
        Span { start: self.start, end: self.end }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Panes<A> {
    /// In order of their ends.
    #[serde(rename = "windows")]
    pub(super) list: VecDeque<Pane<A>>,
    /// The time of the key's timer. It is moved only when it fires or must fire sooner.
    timer: Option<i64>,
    /// Windows that were emitted, and have since become part of others.
    #[serde(skip)]
    pub(super) retracted: Vec<Span>,
}

impl<A: Clone> Panes<A> {
    fn empty() -> Self {
        Self { list: VecDeque::new(), timer: None, retracted: Vec::new() }
    }

    /// The open windows that are not empty.
    pub(crate) fn into_open(self) -> impl Iterator<Item = (Span, A)> {
        let open = self.list.into_iter().filter(|pane| !pane.is_closed && !pane.is_hidden);
        open.filter_map(|pane| Some((pane.span(), pane.sum?.0)))
    }

    /// Passes on what has changed since the last call.
    fn show(&mut self, mut emit: impl FnMut(Span, Option<A>)) {
        self.retracted.drain(..).for_each(|span| emit(span, None));
        for pane in self.list.iter_mut().filter(|pane| pane.is_changed && !pane.is_hidden) {
            (pane.is_changed, pane.is_new) = (false, false);
            if let Some((sum,)) = &pane.sum {
                emit(pane.span(), Some(sum.clone()));
            }
        }
    }

    fn first_open(&self) -> Option<usize> {
        self.list.iter().position(|pane| !pane.is_closed)
    }
}

/// What sets one kind of windows apart.
pub(super) trait Arrange<V>: Send + 'static {
    type Sum: Stored + Clone;

    /// Whether the last window to close must be kept while later ones are open.
    const KEEPS_LAST_CLOSED: bool;

    /// A window closes when the watermark is more than this past its end.
    fn wait(&self) -> i64;

    /// Adds an element to those of its windows that end at `open_from` or later. Returns whether
    /// it is late for any.
    fn add(&self, panes: &mut Panes<Self::Sum>, time: i64, value: &V, open_from: i64) -> bool;
}

pub(super) struct ByKey<K, V, R: Arrange<V>> {
    rules: R,
    on_close: bool,
    cache: Cache<K, Panes<R::Sum>>,
    timers: Timers,
    value: PhantomData<fn(V)>,
}

impl<K: Key, V, R: Arrange<V>> ByKey<K, V, R> {
    pub(super) fn new(rules: R, on_close: bool) -> Self {
        let (cache, timers) = (Cache::new(), Timers::new(Space::EventTimers));
        Self { rules, on_close, cache, timers, value: PhantomData }
    }
}

/// The watermark at which the first open window closes.
fn first_closing<A: Clone>(panes: &Panes<A>, wait: i64) -> Option<i64> {
    Some(panes.list[panes.first_open()?].end.saturating_add(wait).saturating_add(1))
}

impl<K: Key, V: Send + 'static, R: Arrange<V>> Logic for ByKey<K, V, R> {
    type In = Keyed<K, V>;
    type Out = Output<K, V, R::Sum>;
    const COALESCES: bool = true;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, value) = element.into_parts();
        if is_null(&key) {
            return Ok(());
        }
        let (time, wait) = (scope.time()?, self.rules.wait());
        if scope.watermark == i64::MAX {
            scope.late(keyed(key, value));
            return Ok(());
        }
        let row = self.cache.update(key.clone(), scope.stamp, &scope.state)?;
        let mut copy = if scope.is_lenient { row.clone() } else { None };
        let changed = if scope.is_lenient { &mut copy } else { &mut *row };
        let panes = changed.get_or_insert_with(Panes::empty);
        let is_late = self.rules.add(panes, time, &value, scope.watermark.saturating_sub(wait));
        if let Some(closing) = first_closing(panes, wait)
            && panes.timer.is_none_or(|timer| closing < timer)
        {
            let subject = Space::Rows.key(&key)?;
            if let Some(later) = panes.timer.replace(closing) {
                self.timers.cancel(&mut scope.state, (later, &subject));
            }
            self.timers.set(&mut scope.state, (closing, &subject), Prior::Absent)?;
        }
        if self.on_close {
            panes.retracted.clear();
        } else if !scope.coalesces {
            panes.show(|span, sum| scope.emit(output(&key, span, sum)));
        }
        changed.take_if(|panes| panes.list.is_empty());
        if scope.is_lenient {
            *row = copy;
        }
        if is_late {
            scope.late(keyed(key, value));
        }
        Ok(())
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        self.timers.is_due(&scope.state, scope.watermark)
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        let Some((now, subject)) = self.timers.pop_due(&mut scope.state, scope.watermark)? else {
            return Ok(0);
        };
        let (key, wait): (K, _) =
            (scope.state.decoded(read_key(&subject[1..]))?, self.rules.wait());
        let row = self.cache.update(key.clone(), scope.stamp, &scope.state)?;
        let Some(panes) = row else { return Ok(1) };
        // Only those that are due at the timer's own time, so that all keys' close in order.
        while first_closing(panes, wait).is_some_and(|closing| closing <= now) {
            panes.list.drain(..panes.first_open().unwrap_or(0));
            let pane = &mut panes.list[0];
            pane.is_closed = true;
            let sum = if R::KEEPS_LAST_CLOSED { pane.sum.clone() } else { pane.sum.take() };
            if let Some((sum,)) = sum.filter(|_| self.on_close && !pane.is_hidden) {
                scope.emit_at(output(&key, pane.span(), Some(sum)), pane.end);
            }
            panes.list.pop_front_if(|pane| pane.sum.is_none());
        }
        panes.timer = first_closing(panes, wait);
        match panes.timer {
            Some(closing) => {
                self.timers.set(&mut scope.state, (closing, &subject), Prior::Absent)?
            }
            None => *row = None,
        }
        Ok(2)
    }

    fn flush(&mut self, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (shows, share_bytes) = (scope.coalesces && !self.on_close, scope.share_bytes);
        let (state, mut emit) = scope.split();
        self.cache.flush(state, share_bytes, |key, panes, stamp| {
            if let Some(panes) = panes.as_mut().filter(|_| shows) {
                panes.show(|span, sum| emit(output(key, span, sum), stamp));
            }
        })
    }

    fn changed_bytes(&self) -> usize {
        self.cache.changed_bytes()
    }

    fn grace(&self) -> i64 {
        self.rules.wait()
    }

    fn hold_back(&self) -> i64 {
        self.rules.wait()
    }
}
