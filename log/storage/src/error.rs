//! What can go wrong, and what the caller should do about it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millstream_protocol::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Why a call on a log failed. Cloneable, since one failed sync fails many appends.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    /// The batch does not fit the log's state. Nothing was written.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The offset is not in the log.
    #[error("offset {requested} is out of range; the log runs from {start} up to {end}")]
    OffsetOutOfRange {
        /// The offset asked for.
        requested: Offset,
        /// The log's start offset.
        start: Offset,
        /// The log's end offset.
        end: Offset,
    },
    /// Trimming, truncation or compaction removed what a plan was to read. Plan again.
    #[error("the log changed while it was being read; try again")]
    Superseded,
    /// There is no room. The call changed nothing, and the log stays usable.
    #[error("no space left on the disk for {}; free some space or shorten retention", path.display())]
    DiskFull {
        /// The file that could not grow.
        path: PathBuf,
    },
    /// The disk failed a call. See [`PartitionLog::is_offline`](crate::PartitionLog::is_offline).
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// What the disk said.
        cause: Arc<io::Error>,
    },
    /// Data that had been synced is damaged or missing.
    #[error(
        "{} is damaged at byte {position}: {cause}; restore the partition from a replica or a backup",
        path.display()
    )]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// Where the damaged batch or section begins.
        position: u64,
        /// What is wrong there.
        cause: String,
    },
    /// A newer Millstream wrote the file.
    #[error(
        "{} has format version {found}, but this build reads version {supported}; upgrade Millstream",
        path.display()
    )]
    UnknownVersion {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// The version that this build reads and writes.
        supported: u32,
    },
    /// An earlier failure left it unknown what the disk holds. Open the log again to recover.
    #[error("the log in {} is offline after a disk failure; check the disk and restart", dir.display())]
    Offline {
        /// The log's directory.
        dir: PathBuf,
    },
}

impl StorageError {
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::DiskFull { path: path.to_owned() }
            }
            _ => Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) },
        }
    }

    pub(crate) fn corrupt(path: &Path, position: u64, cause: impl ToString) -> Self {
        Self::Corrupt { path: path.to_owned(), position, cause: cause.to_string() }
    }
}

/// Names the action and the file in an I/O error.
pub(crate) trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StorageError::io(action, path, cause))
    }
}

/// Why a log refused a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Kafka's `OUT_OF_ORDER_SEQUENCE_NUMBER`.
    #[error("producer {producer} sent sequence number {sequence} where {expected} comes next")]
    OutOfOrderSequence {
        /// The batch's producer.
        producer: ProducerId,
        /// The batch's first sequence number.
        sequence: i32,
        /// The one that the log would take.
        expected: i32,
    },
    /// Kafka's `INVALID_PRODUCER_EPOCH`.
    #[error("producer {producer} used epoch {epoch}, which epoch {current} has fenced")]
    StaleProducerEpoch {
        /// The batch's producer.
        producer: ProducerId,
        /// The batch's epoch.
        epoch: ProducerEpoch,
        /// The latest epoch in the log.
        current: ProducerEpoch,
    },
    /// Kafka's `TRANSACTION_COORDINATOR_FENCED`.
    #[error("a marker came from coordinator epoch {epoch}, which epoch {current} has fenced")]
    StaleCoordinatorEpoch {
        /// The marker's coordinator epoch.
        epoch: i32,
        /// The latest one for this producer.
        current: i32,
    },
    /// Kafka's `INVALID_TXN_STATE`.
    #[error("producer {producer} wrote outside its open transaction; commit or abort it first")]
    TransactionOpen {
        /// The batch's producer.
        producer: ProducerId,
    },
    /// The partition remembers as many producers as it may, until some expire.
    #[error("the partition already has {limit} producers; reuse producers instead of making more")]
    TooManyProducers {
        /// [`LogConfig::max_producers`](crate::LogConfig::max_producers).
        limit: usize,
    },
    /// Kafka's `FENCED_LEADER_EPOCH`.
    #[error("leader epoch {epoch} is older than the log's last, {current}")]
    StaleLeaderEpoch {
        /// The batch's leader epoch.
        epoch: LeaderEpoch,
        /// The epoch of the log's last batch.
        current: LeaderEpoch,
    },
    /// A replicated batch begins below the end of the log.
    #[error("a batch at offset {offset} overlaps the log, which ends at {end}; truncate it first")]
    Overlap {
        /// The batch's base offset.
        offset: Offset,
        /// The log's end offset.
        end: Offset,
    },
}
