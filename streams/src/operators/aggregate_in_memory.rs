//! A windowed aggregate outside an app, whose state is a map.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use millstream_core::host::{Cx, Event, Guard, NO_TIME, Stage, Upstream};
use millstream_core::{Error, or_fail};
use millstream_log::Keyed;
use millstream_log::host::keyed;

use super::Key;
use super::aggregate::Fold;
use super::window::{Span, Windowed};

pub(super) struct InMemory<K, V, A, I, F> {
    upstream: Upstream<Keyed<K, V>>,
    guard: Guard,
    fold: Arc<Fold<I, F>>,
    open: BTreeMap<Span, HashMap<K, A>>,
    watermark: i64,
    late: u64,
}

impl<K: Key, V, A: Clone, I: Fn() -> A, F: Fn(&mut A, V)> InMemory<K, V, A, I, F> {
    pub(super) fn new(
        upstream: Upstream<Keyed<K, V>>,
        guard: Guard,
        fold: Arc<Fold<I, F>>,
    ) -> Self {
        Self { upstream, guard, fold, open: BTreeMap::new(), watermark: NO_TIME, late: 0 }
    }

    fn add(
        &mut self,
        element: Keyed<K, V>,
        cx: &Cx,
    ) -> Result<Option<Keyed<Windowed<K>, A>>, Error> {
        let Some(span) = self.fold.windows.place(&cx.stamp, self.watermark)? else {
            self.late += 1;
            if self.late.is_power_of_two() {
                tracing::warn!("elements that came after their window had closed: {}", self.late);
            }
            return Ok(None);
        };
        let (key, value) = element.into_parts();
        let aggregate = self.guard.call(cx, || {
            let keys = self.open.entry(span).or_default();
            let aggregate = keys.entry(key.clone()).or_insert_with(&self.fold.initial);
            (self.fold.add)(aggregate, value);
            aggregate.clone()
        })?;
        Ok(Some(keyed(Windowed::new(key, span), aggregate)))
    }
}

impl<K: Key, V: Send + 'static, A: Clone + Send + 'static, I, F> Stage for InMemory<K, V, A, I, F>
where
    I: Fn() -> A + Send + Sync + 'static,
    F: Fn(&mut A, V) + Send + Sync + 'static,
{
    type Out = Keyed<Windowed<K>, A>;

    fn pull(&mut self, cx: &mut Cx) -> Event<Self::Out> {
        loop {
            let element = match self.upstream.pull(cx) {
                Event::Element(element) => element,
                Event::Watermark(watermark) => {
                    self.watermark = self.watermark.max(watermark);
                    let end = self.fold.windows.first_open_end(self.watermark);
                    self.open = self.open.split_off(&Span { end, start: i64::MIN });
                    return Event::Watermark(watermark);
                }
                Event::Barrier(barrier) => return Event::Barrier(barrier),
                Event::Done => return Event::Done,
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => return Event::Pending,
            };
            let update = self.add(element, cx).map_err(|e| self.guard.locate(cx, &cx.stamp, e));
            if let Some(update) = or_fail!(update) {
                return Event::Element(update);
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
