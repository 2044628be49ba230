//! Records that are set aside, with where they came from and why.

use std::collections::BTreeMap;

use millstream_client::{Client, FetchedRecord, FetcherOptions};
use millstream_core::{Error, Origin};
use millstream_log::host::Layout;
use millstream_log::topics::Stretch;
use millstream_log::{DeadLetter, Timestamp};
use millstream_protocol::batch::{BatchBuilder, HeaderRef};
use millstream_protocol::{Offset, PartitionId, TopicPartition};

const BATCH_BYTES: usize = 512 << 10;

/// The headers that a dead letter gains.
pub(super) struct Reasons(Vec<(&'static str, String)>);

impl Reasons {
    pub(super) fn of(error: &Error) -> Self {
        let (origin, cause) = (error.origin(), format!("{error:#}"));
        Self(DeadLetter::headers(origin.map(Origin::topic), origin, None, &cause))
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = HeaderRef<'_>> + Clone {
        self.0
            .iter()
            .map(|(name, text)| HeaderRef { name: name.as_bytes(), value: Some(text.as_bytes()) })
    }
}

/// The dead letters for elements that failed. Each has its record's bytes, which are read again
/// since keeping them for every element would slow all the others down.
pub(crate) async fn dead_letters(
    client: &Client,
    failures: Vec<Error>,
    layout: Layout,
) -> Result<Vec<(PartitionId, BatchBuilder)>, Error> {
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for error in failures {
        let at =
            |origin: &Origin| TopicPartition::new(origin.topic(), PartitionId(origin.partition()));
        let offset = Offset(error.origin().map_or(0, Origin::offset));
        by_partition.entry(error.origin().map(at)).or_default().push((offset, error));
    }
    let (fetcher, now) = (client.fetcher(FetcherOptions::default()), Timestamp::now().as_millis());
    let mut batches = Vec::new();
    for (source, mut failures) in by_partition {
        failures.sort_by_key(|&(offset, _)| offset);
        let span = failures[0].0..failures[failures.len() - 1].0 + 1;
        let partition =
            PartitionId(source.as_ref().map_or(0, |at| at.partition.0 % layout.partitions));
        let mut records = source.map(|at| Stretch::new(&fetcher, &at, span));
        let (mut batch, mut next) = (BatchBuilder::new(), None::<FetchedRecord>);
        for (offset, error) in failures {
            while let Some(unread) =
                records.as_mut().filter(|_| next.as_ref().is_none_or(|it| it.offset < offset))
            {
                next = unread.next().await?;
                records.take_if(|_| next.is_none());
            }
            // A timer has no record, and compaction may have taken an element's.
            let (record, reasons) =
                (next.as_ref().filter(|it| it.offset == offset), Reasons::of(&error));
            let (key, value) =
                record.map_or((None, None), |it| (it.key.as_deref(), it.value.as_deref()));
            let headers = record.into_iter().flat_map(|record| &record.headers);
            let headers = headers.map(|(name, value)| HeaderRef { name, value: value.as_deref() });
            let headers = headers.chain(reasons.headers());
            let limit = BATCH_BYTES.min(layout.max_batch_bytes);
            if !batch.is_empty() && batch.would_exceed(limit, now, key, value, headers.clone()) {
                batches.push((partition, std::mem::take(&mut batch)));
            }
            batch.push(now, key, value, headers);
        }
        batches.push((partition, batch));
    }
    Ok(batches)
}
