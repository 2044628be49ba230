//! How the metadata of the offsets that Millstream commits for itself begins.

/// All of them, and then for an app its version. Millstream's broker never expires these offsets.
pub const OWN_PREFIX: &str = "millstream/";
/// A sink's, and then its version.
pub const SINK_PREFIX: &str = "millstream/connect/";
/// The whole of that of `dead-letters redrive`.
pub const REDRIVE: &str = "millstream/redrive/1";
