//! What apps add to a stream of keyed events.

use std::time::Duration;

use millstream_core::host::Chain;
use millstream_core::{BoxError, Source};
use millstream_log::host::{keyed, millis};
use millstream_log::{Keyed, Update};

use super::exchange::{self, Route};
use super::fold::{Aggregate, Count, Reduce};
use super::{Key, KeyContext, States, Stored, StreamJoin, TableLookup, Timer, WindowedStream};
use super::{Windows, aggregate, deduplicate, process, time_order};

/// The operators of a `Source` or `Flow` of [`Keyed`] elements.
///
/// Each `name` names state. In an app that is a store, backed by the topic
/// `<app>-<name>-changelog`; at a barrier, its changes go into the commit.
pub trait KeyedOperators<K: Key, V: Send + 'static>: Chain<Item = Keyed<K, V>> {
    /// Folds each key's values into one that starts as `initial()`.
    ///
    /// - **Emits** a key's new value after it changes. An app emits each changed key once per
    ///   commit; a plain stream emits after every element.
    /// - **Backpressures** when downstream does.
    /// - **Completes** when upstream does.
    ///
    /// ```
    /// # use {millstream_core::*, millstream_streams::*};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let spent = Source::from_iter([('a', 5), ('b', 1), ('a', 2)])
    ///     .key_by("by-customer", |&(customer, _)| customer)
    ///     .aggregate_by_key("spent", || 0, |sum, (_, cents)| *sum += cents)
    ///     .map(|row| row.into_parts());
    /// let updates = spent.run_with(Sink::collect()).await?;
    /// assert_eq!(updates, [('a', Some(5)), ('b', Some(1)), ('a', Some(7))]);
    /// # Ok(()) }
    /// ```
    fn aggregate_by_key<A: Stored + Clone>(
        self,
        name: &str,
        initial: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
    ) -> Self::With<Update<K, A>> {
        self.then(aggregate::node::<K, V, _>("aggregate_by_key", name, Aggregate(initial, add)))
    }

    /// Like [`aggregate_by_key`](Self::aggregate_by_key), counting each key's elements.
    fn count_by_key(self, name: &str) -> Self::With<Update<K, u64>> {
        self.then(aggregate::node::<K, V, _>("count_by_key", name, Count))
    }

    /// Like [`aggregate_by_key`](Self::aggregate_by_key), starting from each key's first value.
    fn reduce_by_key(
        self,
        name: &str,
        f: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Self::With<Update<K, V>>
    where
        V: Stored + Clone,
    {
        self.then(aggregate::node::<K, V, _>("reduce_by_key", name, Reduce(f)))
    }

    /// Drops an element if one with the same key has passed whose event time is less than `within`
    /// from its own. That one is forgotten when the watermark is `within` past it.
    ///
    /// - **Emits** the other elements at once.
    fn deduplicate(self, name: &str, within: Duration) -> Self::With<Keyed<K, V>> {
        self.then(deduplicate::node::<K, V>(name, millis(within)))
    }

    /// Holds each element until the watermark is more than `grace` past its event time.
    ///
    /// - **Emits** the elements in order of event time, and one that comes later than that at once.
    fn in_time_order(self, name: &str, grace: Duration) -> Self::With<Keyed<K, V>>
    where
        V: Stored,
    {
        self.then(time_order::node::<K, V>(name, millis(grace)))
    }

    /// Sorts each key's elements into windows of event time, to aggregate them.
    fn window<W: Windows>(self, windows: W) -> WindowedStream<Self, W> {
        WindowedStream::new(self, windows)
    }

    /// Joins each element with its key's row in `table`. Only this stream brings outputs.
    fn join_table<T: Stored, H>(self, table: Source<Update<K, T>, H>) -> TableLookup<Self, T> {
        TableLookup::new(self, table)
    }

    /// Joins each element with those of `other` that have the same key, and an event time from
    /// `before` its own to `after` it, both included.
    fn join_stream<U: Stored, H>(
        self,
        other: Source<Keyed<K, U>, H>,
        before: Duration,
        after: Duration,
    ) -> StreamJoin<Self, K, U>
    where
        V: Stored,
    {
        StreamJoin::new(self, other, millis(before), millis(after))
    }

    /// Calls `on_element` for each element, with its key's share of `states`: a
    /// [`ValueState`](crate::ValueState), [`ListState`](crate::ListState) or
    /// [`MapState`](crate::MapState), or a tuple of them.
    ///
    /// If it fails or panics and supervision lets the stream go on, all that it did for that
    /// element is taken back.
    ///
    /// - **Emits** what it passes to [`KeyContext::emit`].
    ///
    /// ```
    /// # use {millstream_core::*, millstream_streams::*};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let rises = Source::from_iter([3, 5, 4, 9]).key_by("sensor", |_| 1).process(
    ///     "rises",
    ///     ValueState::<u32>::new("last"),
    ///     |cx, last, reading| {
    ///         if let Some(before) = last.get(cx)?.filter(|&before| reading > before) {
    ///             cx.emit(reading - before);
    ///         }
    ///         Ok(last.set(cx, &reading)?)
    ///     },
    /// );
    /// assert_eq!(rises.map(|rise| *rise.value()).run_with(Sink::collect()).await?, [2, 5]);
    /// # Ok(()) }
    /// ```
    fn process<S: States, U: Send + 'static>(
        self,
        name: &str,
        states: S,
        on_element: impl Fn(&mut KeyContext<'_, K, U>, &S, V) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Self::With<Keyed<K, U>> {
        self.then(process::node(name, states, on_element, None))
    }

    /// Like [`process`](Self::process), and calls `on_timer` for each [`Timer`] that is due. Timers
    /// are state, so they fire exactly once, across restarts too.
    fn process_with_timers<S: States, U: Send + 'static>(
        self,
        name: &str,
        states: S,
        on_element: impl Fn(&mut KeyContext<'_, K, U>, &S, V) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
        on_timer: impl Fn(&mut KeyContext<'_, K, U>, &S, Timer) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Self::With<Keyed<K, U>> {
        self.then(process::node(name, states, on_element, Some(Box::new(on_timer))))
    }

    /// Sends the elements through the topic `<app>-<name>-repartition`, with the keys they have. A
    /// topic needs this to meet another that has a different partition count, key codec or
    /// partitioner.
    fn repartition(self, name: &str) -> Self::With<Keyed<K, V>>
    where
        V: Stored,
    {
        let (route, split) = (Route::ByKey, Keyed::<K, V>::into_parts);
        self.then(exchange::node(("repartition", name), route, split, keyed))
    }
}

impl<K: Key, V: Send + 'static, C: HasKeys<K, V>> KeyedOperators<K, V> for C {}

/// The compiler gives advice for a trait that is missing, but not for an `Item` that differs.
#[diagnostic::on_unimplemented(
    message = "this operator needs keys, which `{Self}` lacks",
    note = "call `key_by` first, or read the topic with `keyed`"
)]
pub trait HasKeys<K, V>: Chain<Item = Keyed<K, V>> {}

#[diagnostic::do_not_recommend]
impl<K, V, C: Chain<Item = Keyed<K, V>>> HasKeys<K, V> for C {}
