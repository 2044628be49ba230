//! Which log a command works on.

pub(crate) const DEFAULT_DIRECTORY: &str = "./millstream-data";
