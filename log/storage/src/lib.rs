//! One partition of Millstream's log on disk.
