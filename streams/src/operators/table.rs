//! What apps add to a table, which is a stream of updates.

use millstream_core::Source;
use millstream_core::host::Chain;
use millstream_log::Update;
use millstream_log::host::update;

use super::exchange::{self, Route};
use super::{ForeignJoin, Key, Regrouped, Stored, TableJoin, aggregate, regroup};
use crate::format::state::{maybe, unmaybe};

/// The operators of a `Source` or `Flow` of [`Update`]s, such as an aggregate or
/// [`Topic::table`](millstream_log::Topic::table).
pub trait TableOperators<K: Key, V: Send + 'static>: Chain<Item = Update<K, V>> {
    /// Keeps the rows in state called `name`, where [`Stores`](crate::Stores) can read them.
    ///
    /// - **Emits** each update at once.
    fn materialize(self, name: &str) -> Self::With<Update<K, V>>
    where
        V: Stored,
    {
        self.then(aggregate::materialize::<K, V>(name))
    }

    /// Gives each row a group, and a value to aggregate there. `name` names both the state that
    /// remembers these and the repartition topic.
    ///
    /// ```
    /// # use {millstream_core::*, millstream_log::*, millstream_streams::*};
    /// # fn residents(cities: Source<Update<u64, String>>) -> Source<Update<String, u64>> {
    /// // Someone who moves leaves one count and enters another.
    /// cities.regroup("by-city", |_person, city| (city, ())).count("residents")
    /// # }
    /// ```
    fn regroup<G: Key, U: Stored>(
        self,
        name: &str,
        select: impl Fn(&K, V) -> (G, U) + Send + Sync + 'static,
    ) -> Regrouped<Self, G, U> {
        regroup::regroup(self, name, select)
    }

    /// Joins each row with the row of `other` that has the same key.
    fn join<U: Stored, H>(self, other: Source<Update<K, U>, H>) -> TableJoin<Self, U>
    where
        V: Stored,
    {
        TableJoin::new(self, other)
    }

    /// Joins each row with the row of `other` that `foreign_key` names, if it names one. The two
    /// tables need not be co-partitioned, and the result keeps this one's keys.
    fn join_foreign<F: Key, U: Stored + Clone, H>(
        self,
        other: Source<Update<F, U>, H>,
        foreign_key: impl Fn(&V) -> Option<F> + Send + Sync + 'static,
    ) -> ForeignJoin<Self, V, F, U>
    where
        V: Stored,
    {
        ForeignJoin::new(self, other, foreign_key)
    }

    /// Like [`KeyedOperators::repartition`](crate::KeyedOperators::repartition), for a table.
    fn repartition(self, name: &str) -> Self::With<Update<K, V>>
    where
        V: Stored,
    {
        let split = |row: Update<K, V>| {
            let (key, value) = row.into_parts();
            (key, maybe(value))
        };
        let join = |key, value| update(key, unmaybe(value));
        self.then(exchange::node(("repartition", name), Route::ByKey, split, join))
    }
}

impl<K: Key, V: Send + 'static, C: IsTable<K, V>> TableOperators<K, V> for C {}

/// The compiler gives advice for a trait that is missing, but not for an `Item` that differs.
#[diagnostic::on_unimplemented(
    message = "this operator needs a table, which `{Self}` is not",
    note = "aggregate first, or read the topic with `table`; a stream joins with `join_table` or `join_stream`"
)]
pub trait IsTable<K, V>: Chain<Item = Update<K, V>> {}

#[diagnostic::do_not_recommend]
impl<K, V, C: Chain<Item = Update<K, V>>> IsTable<K, V> for C {}
