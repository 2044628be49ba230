//! How far a file has been read, and how it is known again.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::Format;
use super::csv::Layout;

/// Names a file through renames. Inode numbers are soon used again, so its birth is part of it.
pub(super) fn identity(file: &Metadata) -> String {
    let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{}-{}", file.ino(), born.unwrap_or_default().as_nanos())
}

/// Changes whenever the file does.
pub(super) fn version(file: &Metadata) -> String {
    format!("{}-{}.{}", file.len(), file.mtime(), file.mtime_nsec())
}

/// It is kept under the file's identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) path: String,
    pub(super) format: Format,
    /// The bytes read, after any unzipping and decoding.
    pub(super) bytes: u64,
    pub(super) lines: u64,
    /// The CRC-32C of those bytes, which shows whether a file still begins with them.
    pub(super) checksum: u32,
    /// The version of the file that was read to its end, which need not be opened again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) finished: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) csv: Option<Layout>,
}

impl Position {
    pub(super) fn start(path: String, format: Format) -> Self {
        Self { path, format, bytes: 0, lines: 0, checksum: 0, finished: None, csv: None }
    }
}
