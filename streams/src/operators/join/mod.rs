//! Joins.

mod expiries;
mod foreign;
pub(crate) mod global;
mod lookup;
mod recency;
mod streams;
mod tables;

pub use foreign::ForeignJoin;
pub use global::GlobalJoin;
pub use lookup::TableLookup;
use millstream_core::host::{Chain, Fragment};
pub use streams::StreamJoin;
pub use tables::TableJoin;

/// The graph of a join's second input. Its handle is dropped, as in a `merge`.
fn fragment_of(mut source: impl Chain) -> Fragment {
    source.fragment().clone()
}

macro_rules! debug_by_name {
    ($name:ident<$($param:ident $(: $bound:path)?),*>) => {
        impl<$($param $(: $bound)?),*> std::fmt::Debug for $name<$($param),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
use debug_by_name;
