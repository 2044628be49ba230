//! Where a sink stands, as the offsets of a consumer group that has no members.

use millstream_core::{Error, ErrorKind};
use millstream_log::versioned::unknown_version;
use millstream_protocol::offset_metadata::SINK_PREFIX;
use uuid::Uuid;

const VERSION: &str = "1";

pub(crate) fn group_of(connector: &str) -> String {
    format!("connect-{connector}")
}

/// `written` is the offset of the last mark that the target was given in this pass.
pub(crate) fn metadata_of(pass: Uuid, written: u64) -> String {
    format!("{SINK_PREFIX}{VERSION} {} {written}", pass.simple())
}

/// `None` for an offset that another tool has set.
pub(crate) fn read_metadata(metadata: &str) -> Result<Option<(Uuid, u64)>, Error> {
    let Some(rest) = metadata.strip_prefix(SINK_PREFIX) else { return Ok(None) };
    let read = match Vec::from_iter(rest.split(' '))[..] {
        [VERSION, pass, written] => pass.parse().ok().zip(written.parse().ok()),
        [version, ..] if version != VERSION => {
            return Err(unknown_version("the sink's offset", version));
        }
        _ => None,
    };
    let damaged = || {
        Error::new(
            ErrorKind::Codec,
            format!("the sink's offset has damaged metadata: {metadata:.120?}"),
        )
    };
    read.map(Some).ok_or_else(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_pinned_and_a_newer_one_is_not_taken_for_another_tools() {
        let (pass, text) =
            (Uuid::from_u128(2), "millstream/connect/1 00000000000000000000000000000002 7");
        assert_eq!(
            (metadata_of(pass, 7).as_str(), read_metadata(text).unwrap()),
            (text, Some((pass, 7)))
        );
        assert_eq!(read_metadata("").unwrap(), None);
        assert!(
            read_metadata("millstream/connect/2 x")
                .unwrap_err()
                .to_string()
                .contains("newer Millstream")
        );
    }
}
