//! Where a sink stands, as the offsets of a consumer group that has no members.

use uuid::Uuid;

/// Millstream's broker never expires an offset whose metadata starts with `millstream/`.
const PREFIX: &str = "millstream/connect/1 ";

pub(crate) fn group_of(connector: &str) -> String {
    format!("connect-{connector}")
}

/// `written` is the offset of the last mark that the target was given in this pass.
pub(crate) fn metadata_of(pass: Uuid, written: u64) -> String {
    format!("{PREFIX}{} {written}", pass.simple())
}

pub(crate) fn read_metadata(metadata: &str) -> Option<(Uuid, u64)> {
    let (pass, written) = metadata.strip_prefix(PREFIX)?.split_once(' ')?;
    pass.parse().ok().zip(written.parse().ok())
}
