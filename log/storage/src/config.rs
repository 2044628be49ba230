//! The settings of one partition's log.

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// How old records leave the log: Kafka's `cleanup.policy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CleanupPolicy {
    /// By retention time and size.
    #[default]
    Delete,
    /// When a later record has the same key.
    Compact,
    /// In both ways.
    CompactAndDelete,
}

impl CleanupPolicy {
    /// Whether retention applies.
    pub fn deletes(self) -> bool {
        self != Self::Compact
    }

    /// Whether compaction applies.
    pub fn compacts(self) -> bool {
        self != Self::Delete
    }
}

/// The settings of one partition's log. All of them may change while it is open.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// `segment.bytes`: a batch that would take a segment past this size starts a new one.
    pub segment_bytes: u64,
    /// `segment.ms`: a segment is closed this long after its first append.
    pub segment_ms: u64,
    /// `cleanup.policy`.
    pub cleanup_policy: CleanupPolicy,
    /// `retention.ms`: a segment is deleted this long after its last append.
    pub retention_ms: Option<u64>,
    /// `retention.bytes`: the oldest segment is deleted when the rest hold this much.
    pub retention_bytes: Option<u64>,
    /// `delete.retention.ms`: how long tombstones and markers outlast the records they govern.
    pub delete_retention_ms: u64,
    /// `min.compaction.lag.ms`: a segment is not compacted until this long after its last append.
    pub min_compaction_lag_ms: u64,
    /// `max.compaction.lag.ms`: a segment is compacted this long after its first append,
    /// whatever the dirty ratio.
    pub max_compaction_lag_ms: u64,
    /// `min.cleanable.dirty.ratio`: compaction waits until this share of the bytes is new to it.
    pub min_cleanable_dirty_ratio: f64,
    /// Memory for one compaction's keys, at 45 to 90 bytes each. More keys take more passes.
    pub max_key_map_bytes: usize,
    /// The most that a stored batch may expand to, when compacting or searching by time.
    pub max_decompressed_bytes: usize,
    /// `producer.id.expiration.ms`: a producer without an open transaction is forgotten this long
    /// after its last append.
    pub producer_expiry_ms: u64,
    /// The most producers that the partition remembers. New ones are refused beyond it.
    pub max_producers: usize,
    /// `index.interval.bytes`: the distance between index entries.
    pub index_interval_bytes: u64,
    /// A sync saves a checkpoint after this many bytes, which bounds what opening has to replay.
    pub checkpoint_interval_bytes: u64,
    /// Lets appends use the space that the disk keeps back. For internal topics.
    pub may_use_reserved_space: bool,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            cleanup_policy: CleanupPolicy::Delete,
            retention_ms: Some(7 * DAY_MS),
            retention_bytes: None,
            delete_retention_ms: DAY_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: u64::MAX,
            min_cleanable_dirty_ratio: 0.5,
            max_key_map_bytes: 128 << 20,
            max_decompressed_bytes: 1 << 30,
            producer_expiry_ms: DAY_MS,
            max_producers: 100_000,
            index_interval_bytes: 16 << 10,
            checkpoint_interval_bytes: 128 << 10,
            may_use_reserved_space: false,
        }
    }
}

/// Whether at least `duration_ms` lie between two times. Never true if the clock went back.
pub(crate) fn has_elapsed(duration_ms: u64, since_ms: i64, now_ms: i64) -> bool {
    u64::try_from(now_ms.saturating_sub(since_ms)).is_ok_and(|elapsed| elapsed >= duration_ms)
}
