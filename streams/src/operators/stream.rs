//! What apps add to a stream of anything.

use std::time::Duration;

use millstream_core::host::Chain;
use millstream_log::host::{keyed, millis};
use millstream_log::{Keyed, Timestamp, Topic};

use super::exchange::{self, Route};
use super::{GlobalJoin, Key, Stored, event_time, idempotency, stored};

/// The operators that lead from any `Source` or `Flow` to keys, event time and named state.
///
/// In an [`App`](crate::App) they repartition through the log and keep their state in RocksDB. In
/// a plain stream they work in memory.
pub trait StreamOperators: Chain {
    /// Gives each element a key, and brings the elements of each key together in one task.
    ///
    /// In an app they travel through the topic `<app>-<name>-repartition`.
    ///
    /// - **Emits** when upstream does.
    /// - **Backpressures** when downstream, or the log, does.
    /// - **Completes** when upstream does.
    /// - **Barrier:** drains into the transaction.
    fn key_by<K: Key>(
        self,
        name: &str,
        key: impl Fn(&Self::Item) -> K + Send + Sync + 'static,
    ) -> Self::With<Keyed<K, Self::Item>>
    where
        Self::Item: Stored,
    {
        let split = move |value| (key(&value), value);
        self.then(exchange::node(("key_by", name), Route::ByKey, split, keyed))
    }

    /// Gives the elements of a plain stream their event time, as
    /// [`Topic::event_time`] does those of a topic. When the stream completes, so does time, and
    /// every window closes.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, millstream_log::*, millstream_streams::*, std::time::Duration};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let per_second = Source::from_iter([100, 1200, 900, 1300])
    ///     .event_time(|&millis| Timestamp::from_millis(millis), Duration::from_millis(500))
    ///     .key_by("all", |_| ())
    ///     .window(Tumbling::seconds(1))
    ///     .on_close()
    ///     .count("per-second")
    ///     .filter_map(|count| count.into_parts().1);
    /// assert_eq!(per_second.run_with(Sink::collect()).await?, [2, 2]);
    /// # Ok(()) }
    /// ```
    fn event_time<T: Into<Timestamp>>(
        self,
        time_of: impl Fn(&Self::Item) -> T + Send + Sync + 'static,
        disorder: Duration,
    ) -> Self::With<Self::Item> {
        let time_of = move |element: &Self::Item| time_of(element).into().as_millis();
        self.then(event_time::with_watermarks(time_of, millis(disorder)))
    }

    /// Sets each element's event time, and leaves the watermark as it is. A batch has no time of
    /// its own, so this is how one gets to a window.
    ///
    /// - **Barrier:** passes.
    fn at_time<T: Into<Timestamp>>(
        self,
        time_of: impl Fn(&Self::Item) -> T + Send + Sync + 'static,
    ) -> Self::With<Self::Item> {
        self.then(event_time::at_time(move |it: &Self::Item| time_of(it).into().as_millis()))
    }

    /// Keeps the state of the operator just before it under `name`, for each task, which lets that
    /// operator run in an app.
    ///
    /// `S` is the type of the state of `scan`, `fold` and the like, or the element for `reduce` and
    /// `sliding`. The others, such as `zip_with_index`, `drop` and `lines`, take `()`. `fold` and
    /// `reduce` emit when the app is [drained](crate::App::drain).
    ///
    /// ```
    /// # use {millstream_core::*, millstream_log::*, millstream_streams::*};
    /// # fn totals(payments: Source<u64>) -> Source<u64> {
    /// payments.scan(0, |total, cents| total + cents).stored::<u64>("running-total")
    /// # }
    /// ```
    #[must_use]
    fn stored<S: Stored>(mut self, name: &str) -> Self {
        stored::keep::<S>(self.fragment(), name);
        self
    }

    /// In an app, pairs each element with a key that is the same whenever the element is processed
    /// again, so that a service can ignore a call that a crash has repeated.
    ///
    /// The key is made of the app, `name`, the element's record and its number among that record's
    /// elements. It is refused after an operator whose outputs or their order depend on timing,
    /// such as `grouped`, `map_async_unordered` or an aggregate; a `key_by` in between gives those
    /// outputs records of their own.
    ///
    /// - **Barrier:** passes.
    fn with_idempotency_key(self, name: &str) -> Self::With<(String, Self::Item)> {
        self.then(idempotency::node::<Self::Item>(name))
    }

    /// In an app, joins each element with the row of `table` that `key` names, if it names one.
    ///
    /// Every instance loads the whole table before it starts, and then follows it, so nothing is
    /// repartitioned. An element sees the row as it is now, whatever its event time.
    fn join_global<K: 'static, V: 'static>(
        self,
        table: &Topic<K, V>,
        key: impl Fn(&Self::Item) -> Option<K> + Send + Sync + 'static,
    ) -> GlobalJoin<Self, K, V> {
        GlobalJoin::new(self, table, key)
    }
}

impl<C: Chain> StreamOperators for C {}
