//! What apps keep in the log about themselves. `docs/formats/app-control.md` describes it.

mod progress;

use millstream_core::BoxError;
pub use progress::Progress;

fn unknown_version(what: &str, version: impl std::fmt::Display) -> BoxError {
    format!("{what} has format version {version}, which needs a newer Millstream").into()
}
