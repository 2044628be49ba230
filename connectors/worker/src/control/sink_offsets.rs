//! Where a sink stands, as the offsets of a consumer group that has no members.

use uuid::Uuid;

/// Millstream's broker never expires an offset whose metadata starts with `millstream/`.
const PREFIX: &str = "millstream/connect/1 ";

pub(crate) fn group_of(connector: &str) -> String {
    format!("connect-{connector}")
}

pub(crate) fn metadata_of(pass: Uuid) -> String {
    format!("{PREFIX}{}", pass.simple())
}

pub(crate) fn pass_in(metadata: &str) -> Option<Uuid> {
    metadata.strip_prefix(PREFIX)?.parse().ok()
}
