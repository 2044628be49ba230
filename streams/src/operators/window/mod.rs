//! Windows of event time.

mod hopping;
mod kinds;
pub(crate) mod panes;
mod session;
mod sliding;

use std::fmt;
use std::sync::Arc;

pub use kinds::{FixedWindows, Hopping, Session, Sliding, Tumbling, Windows};
use millstream_core::Sink;
use millstream_core::host::Chain;
use millstream_log::host::update;
use millstream_log::{Keyed, Timestamp, Update};
use serde::{Deserialize, Serialize};

use self::kinds::{Rules, Shape};
use super::aggregate::rows_spec;
use super::fold::{Aggregate, Count, Fold, Reduce};
use super::{Key, Stored};
use crate::engine::{self, Layout, divert_late};

/// The extent of one window, in milliseconds. They sort in the order in which they close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) end: i64,
    pub(crate) start: i64,
}

/// A key and one of its windows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Windowed<K> {
    start: Timestamp,
    end: Timestamp,
    key: K,
}

impl<K> Windowed<K> {
    pub(crate) fn new(key: K, Span { start, end }: Span) -> Self {
        Self { key, start: Timestamp::from_millis(start), end: Timestamp::from_millis(end) }
    }

    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The window's first instant.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// The first instant after a tumbling or hopping window; the last in a sliding one or a session.
    pub fn end(&self) -> Timestamp {
        self.end
    }
}

/// A window's new value, or a late element.
type Output<K, V, A> = Result<Update<Windowed<K>, A>, Keyed<K, V>>;

fn output<K: Clone, V, A>(key: &K, span: Span, value: Option<A>) -> Output<K, V, A> {
    Ok(update(Windowed::new(key.clone(), span), value))
}

/// A keyed `Source` or `Flow` with its windows chosen.
///
/// Its aggregates are tables, keyed by key and window. In an app, `name` names their state and the
/// topic `<app>-<name>-changelog`. A window leaves the state when it closes.
///
/// - **Emits** a window's new value after it changes: in an app once per commit, and in a plain
///   stream after every element. A session that has grown or merged is emitted under its new
///   extent, and deleted under the old. See also [`on_close`](Self::on_close).
/// - **Backpressures** when downstream does.
/// - **Completes** when upstream does, which closes every window.
#[must_use = "call `aggregate`, `count` or `reduce` on it"]
pub struct WindowedStream<C: Chain, W> {
    chain: C,
    windows: W,
    on_close: bool,
    late: Option<Sink<C::Item>>,
}

impl<C: Chain<Item = Keyed<K, V>>, K: Key, V: Send + 'static, W: Windows> WindowedStream<C, W> {
    pub(super) fn new(chain: C, windows: W) -> Self {
        Self { chain, windows, on_close: false, late: None }
    }

    /// Emits each window only once, when it closes, with the event time of its last instant.
    pub fn on_close(self) -> Self {
        Self { on_close: true, ..self }
    }

    /// Sends late elements to `sink`. They are counted in the [`Summary`](crate::Summary) either
    /// way. An element is late, once, if any of its windows has closed; it still counts in the rest.
    pub fn late_to(self, sink: Sink<Keyed<K, V>>) -> Self {
        Self { late: Some(sink), ..self }
    }

    /// Counts the elements of each key and window.
    pub fn count(self, name: &str) -> C::With<Update<Windowed<K>, u64>> {
        self.fold(("count", name), Count, |a, b| a + b)
    }

    /// Combines the values of each key and window, starting from the first.
    pub fn reduce(
        self,
        name: &str,
        f: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> C::With<Update<Windowed<K>, V>>
    where
        V: Stored + Clone,
    {
        let f = Arc::new(f);
        let add = f.clone();
        self.fold(("reduce", name), Reduce(move |a, b| add(a, b)), move |a, b| f(a, b))
    }

    fn fold<F: Fold<V>>(
        self,
        (operator, name): (&'static str, &str),
        fold: F,
        merge: impl Fn(F::Sum, F::Sum) -> F::Sum + Send + Sync + 'static,
    ) -> C::With<Update<Windowed<K>, F::Sum>> {
        let Self { mut chain, windows, on_close, late } = self;
        let Rules { shape, grace } = windows.rules();
        let (fold, merge, kind) =
            (Arc::new(fold), Arc::new(merge), format!("an aggregate of {shape}"));
        let panes =
            || rows_spec::<K, panes::Panes<F::Sum>>(name, &kind, Layout::Panes).needing_time();
        let node = match shape {
            Shape::Hopping { size, advance } => {
                let spec = rows_spec::<(Span, K), F::Sum>(name, &kind, Layout::Windows);
                let rules = hopping::Hops { size, advance, grace, on_close };
                engine::node(operator, spec.needing_time(), move || {
                    hopping::ByWindow::<K, V, F>::new(rules, fold.clone())
                })
            }
            Shape::Sliding { size } => engine::node(operator, panes(), move || {
                let slides = sliding::Slides { size, grace, fold: fold.clone() };
                panes::ByKey::<K, V, _>::new(slides, on_close)
            }),
            Shape::Session { gap } => engine::node(operator, panes(), move || {
                let (fold, merge) = (fold.clone(), merge.clone());
                panes::ByKey::<K, V, _>::new(
                    session::Sessions { gap, grace, fold, merge },
                    on_close,
                )
            }),
        };
        let problem = shape.problem();
        chain.fragment().push(node.require(problem.is_none(), problem.unwrap_or_default()));
        divert_late(chain, late)
    }
}

impl<C: Chain<Item = Keyed<K, V>>, K: Key, V: Send + 'static, W: FixedWindows>
    WindowedStream<C, W>
{
    /// Folds the elements of each key and window into a value that starts as `initial()`.
    pub fn aggregate<A: Stored + Clone>(
        self,
        name: &str,
        initial: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
    ) -> C::With<Update<Windowed<K>, A>> {
        self.fold(("aggregate", name), Aggregate(initial, add), |_, _| {
            unreachable!("they are fixed")
        })
    }
}

impl<C: Chain<Item = Keyed<K, V>>, K: Key, V: Send + 'static> WindowedStream<C, Session> {
    /// Folds the elements of each session into a value that starts as `initial()`. When an element
    /// bridges two sessions, `merge` adds the later one's value to the earlier one's.
    pub fn aggregate<A: Stored + Clone>(
        self,
        name: &str,
        initial: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
        merge: impl Fn(&mut A, A) + Send + Sync + 'static,
    ) -> C::With<Update<Windowed<K>, A>> {
        self.fold(("aggregate", name), Aggregate(initial, add), move |mut earlier, later| {
            merge(&mut earlier, later);
            earlier
        })
    }
}

impl<C: Chain, W: fmt::Debug> fmt::Debug for WindowedStream<C, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowedStream").field("windows", &self.windows).finish_non_exhaustive()
    }
}
