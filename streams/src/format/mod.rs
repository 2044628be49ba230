//! The bytes that apps store, in the log and on disk. `docs/formats/apps.md` describes them.

mod key;
pub(crate) mod repartition;
pub(crate) mod state;

use millstream_core::BoxError;
use millstream_log::versioned::unknown_version;

/// Takes the version byte off the front of `bytes`.
#[inline]
fn strip_version<'a>(what: &str, known: u8, bytes: &'a [u8]) -> Result<&'a [u8], BoxError> {
    match bytes.split_first() {
        Some((&version, rest)) if version == known => Ok(rest),
        Some((version, _)) => Err(unknown_version(what, version).into()),
        None => Err(format!("{what} is empty").into()),
    }
}
