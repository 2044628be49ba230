//! One partition's share of a fetch response, reduced to what its reader may see.

use std::cmp::Reverse;
use std::collections::HashSet;

use millstream_protocol::batch::{Batch, BatchError, Batches, Outcome};
use millstream_protocol::messages::FetchPartitionData;
use millstream_protocol::{IsolationLevel, Offset};

use crate::wire;

/// The next stretch of a partition: the offsets from `from` up to `next_offset`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fetched {
    /// Markers are left out, and aborted batches if so configured. The first may begin before
    /// `from`: skip those records.
    #[doc(hidden)]
    pub batches: Vec<Batch>,
    /// Where the stretch begins.
    pub from: Offset,
    /// Where the next stretch begins. It moves past markers and gaps even without any records.
    pub next_offset: Offset,
    /// The end of the partition, counting records of open transactions.
    pub high_watermark: Offset,
    /// The end of the partition for a `read_committed` reader.
    pub last_stable_offset: Offset,
    /// The first offset that has not been deleted.
    pub log_start_offset: Offset,
}

impl Fetched {
    pub(super) fn read(
        data: FetchPartitionData,
        from: Offset,
        isolation: IsolationLevel,
        needs_checksums: bool,
    ) -> Result<Self, BatchError> {
        let high_watermark = wire::offset(data.high_watermark).unwrap_or_default();
        let mut fetched = Self {
            batches: Vec::new(),
            from,
            next_offset: from,
            high_watermark,
            last_stable_offset: wire::offset(data.last_stable_offset).unwrap_or(high_watermark),
            log_start_offset: wire::offset(data.log_start_offset).unwrap_or_default(),
        };
        let is_committed_only = isolation == IsolationLevel::ReadCommitted;
        let mut upcoming =
            data.aborted_transactions.filter(|_| is_committed_only).unwrap_or_default();
        upcoming.sort_by_key(|aborted| Reverse(aborted.first_offset));
        let mut aborting = HashSet::new();
        let batches = if needs_checksums { Batches::new } else { Batches::trusted };
        for batch in batches(data.records) {
            let batch = match batch {
                Ok(batch) => batch,
                // What came before the damage is delivered; the next fetch then starts at it.
                Err(_) if fetched.next_offset > from => break,
                Err(error) => return Err(error),
            };
            let last_offset = wire::from_offset(batch.last_offset());
            while let Some(aborted) = upcoming.pop_if(|next| next.first_offset <= last_offset) {
                aborting.insert(aborted.producer_id as u64);
            }
            let transaction = batch.producer().filter(|_| batch.is_transactional());
            let is_aborted = transaction.is_some_and(|producer| aborting.contains(&producer.id.0));
            if let Some(producer) = transaction
                && is_aborted
                && batch.as_marker().is_some_and(|marker| marker.outcome == Outcome::Abort)
            {
                aborting.remove(&producer.id.0);
            }
            if batch.next_offset() > fetched.next_offset {
                fetched.next_offset = batch.next_offset();
                if !batch.is_control() && !is_aborted && batch.record_count() > 0 {
                    fetched.batches.push(batch);
                }
            }
        }
        Ok(fetched)
    }

    /// Where the partition ends for this reader.
    pub(super) fn end(&self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::ReadCommitted => self.last_stable_offset,
            IsolationLevel::ReadUncommitted => self.high_watermark,
        }
    }

    pub(super) fn bounds(&self) -> [Offset; 3] {
        [self.log_start_offset, self.last_stable_offset, self.high_watermark]
    }
}
