//! Admin calls, which are methods of [`Client`](crate::Client).

mod configs;
mod group_offsets;
mod groups;
mod offsets;
mod topics;
mod transactions;

pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use group_offsets::{CommittedOffset, GroupOffsets};
pub use groups::{GroupDescription, GroupListing, MemberDescription};
pub use offsets::OffsetSpec;
pub use topics::NewTopic;
pub use transactions::{ProducerDescription, TransactionDescription, TransactionListing};
