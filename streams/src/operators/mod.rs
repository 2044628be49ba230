//! The operators that apps add to every `Source` and `Flow`.

mod aggregate;
mod deduplicate;
mod event_time;
pub(crate) mod exchange;
mod fold;
pub(crate) mod idempotency;
pub(crate) mod join;
mod keyed;
pub(crate) mod process;
mod regroup;
mod stored;
mod stream;
mod table;
mod time_order;
pub(crate) mod window;

use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use join::{ForeignJoin, GlobalJoin, StreamJoin, TableJoin, TableLookup};
pub use keyed::KeyedOperators;
pub use process::{KeyContext, KeyState, ListState, MapState, States, Timer, ValueState};
pub use regroup::Regrouped;
pub use stream::StreamOperators;
pub use table::TableOperators;
pub use window::{
    FixedWindows, Hopping, Session, Sliding, Tumbling, Windowed, WindowedStream, Windows,
};

/// A type that can be kept in state or sent between tasks: one that serde can write and read.
///
/// It is stored with its field names, so it can evolve by serde's rules.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be kept in state or sent between tasks",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it"
)]
pub trait Stored: Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + 'static> Stored for T {}

/// A type that can be a key: a string, number, tuple, struct or enum, but not a map.
///
/// Unlike a value, it is stored by position, so changing a key's type needs a new name for its
/// state. A key of `None` is null: aggregates skip it, and it joins nothing.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "derive `Clone`, `PartialEq`, `Eq`, `Hash`, `serde::Serialize` and `serde::Deserialize` for it"
)]
pub trait Key: Stored + Clone + Hash + Eq {}

#[diagnostic::do_not_recommend]
impl<T: Stored + Clone + Hash + Eq> Key for T {}

/// A closure that is shared by the tasks that run it.
trait Shareable: Send + Sync + 'static {}

impl<F: Send + Sync + 'static> Shareable for F {}
