//! The keyed and window operators.

mod aggregate;
mod aggregate_in_memory;
pub(crate) mod key_by;
mod window;

use std::hash::Hash;

use millstream_core::host::Chain;
use millstream_log::Keyed;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use aggregate::StoreSpec;
pub use window::{Tumbling, Windowed, WindowedStream, Windows};

/// A type that can be kept in state or sent between tasks: one that serde can write and read.
///
/// It is stored with its field names, so it can evolve by serde's rules.
pub trait Stored: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Stored for T {}

/// A type that can be a key: a string, number, tuple, struct or enum, but not a map.
///
/// Unlike a value, it is stored by position. Changing a key's type starts new state.
pub trait Key: Stored + Clone + Hash + Eq {}

impl<T: Stored + Clone + Hash + Eq> Key for T {}

/// The keyed and window operators of every `Source` and `Flow`.
///
/// In an [`App`](crate::App) they repartition through the log and keep their state in RocksDB. In
/// a plain stream they work in memory.
pub trait KeyedOperators: Chain {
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
        self.then(key_by::node(name, key))
    }

    /// Sorts each key's elements into windows of event time, to
    /// [`aggregate`](WindowedStream::aggregate) them.
    fn window<K, V>(self, windows: impl Into<Windows>) -> WindowedStream<Self>
    where
        Self: Chain<Item = Keyed<K, V>>,
    {
        WindowedStream { chain: self, windows: windows.into() }
    }
}

impl<C: Chain> KeyedOperators for C {}
