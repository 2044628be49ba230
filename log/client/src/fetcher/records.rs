//! The records of a fetch, one by one.

use std::vec;

use bytes::Bytes;
use millstream_protocol::Offset;
use millstream_protocol::batch::{Batch, BatchError, RecordRef, Records};

use super::Fetched;
use crate::Timestamp;
use crate::{Error, ErrorKind, Result};

/// Twice what a Millstream broker accepts by default.
const MAX_DECOMPRESSED_BATCH_BYTES: usize = 256 << 20;

/// One record that has been read. Its bytes share the memory of its whole batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FetchedRecord {
    /// Its position in the partition.
    pub offset: Offset,
    /// Its time, if it has one.
    pub timestamp: Option<Timestamp>,
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value. `None` makes it a tombstone.
    pub value: Option<Bytes>,
    /// The name and value of each header, in order.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Decompresses a batch at a time. A damaged one yields an error, and the next batch follows it.
#[derive(Clone, Debug)]
pub struct FetchedRecords {
    batches: vec::IntoIter<Batch>,
    from: Offset,
    current: Records,
    current_base: Offset,
}

impl Fetched {
    /// Its records in order, perhaps none.
    pub fn records(&self) -> FetchedRecords {
        let (batches, from) = (self.batches.clone().into_iter(), self.from);
        FetchedRecords { batches, from, current: Records::default(), current_base: from }
    }
}

impl FetchedRecord {
    fn sharing(record: RecordRef<'_>) -> Self {
        let share = |part: Option<&[u8]>| part.map(|part| record.share(part));
        let headers = record.headers.map(|header| (record.share(header.name), share(header.value)));
        Self {
            offset: record.offset,
            timestamp: (record.timestamp != -1).then_some(Timestamp::from_millis(record.timestamp)),
            key: share(record.key),
            value: share(record.value),
            headers: headers.collect(),
        }
    }
}

impl FetchedRecords {
    fn read(&mut self) -> Result<Option<FetchedRecord>, BatchError> {
        loop {
            if let Some(record) = self.current.next() {
                return Ok(Some(FetchedRecord::sharing(record?)));
            }
            let Some(batch) = self.batches.next() else { return Ok(None) };
            self.current_base = batch.base_offset();
            self.current = batch.records(MAX_DECOMPRESSED_BATCH_BYTES)?;
            self.current.skip_to(self.from);
        }
    }
}

impl Iterator for FetchedRecords {
    type Item = Result<FetchedRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        let damaged = |cause, base: Offset| {
            Error::new(ErrorKind::Corrupt, format_args!("the batch at offset {base}: {cause}"))
        };
        self.read().map_err(|cause| damaged(cause, self.current_base)).transpose()
    }
}
