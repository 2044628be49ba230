//! Looking at topics that may be missing, and reading stretches of them.

use std::collections::BTreeMap;
use std::ops::Range;

use millstream_client::{
    self as client, Client, FetchedRecord, FetchedRecords, Fetcher, OffsetSpec, PartitionReader,
    TopicMetadata,
};
use millstream_core::Error;
use millstream_protocol::{Offset, TopicPartition};

/// A place in each of some partitions.
pub type Offsets = BTreeMap<TopicPartition, Offset>;

/// `None` for a topic or a group that does not exist.
pub fn unless_missing<T>(result: client::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == client::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(Error::from),
    }
}

/// The topic, if there is one.
pub async fn find(client: &Client, topic: &str) -> Result<Option<TopicMetadata>, Error> {
    unless_missing(client.describe_topic(topic).await)
}

/// The partitions of `topic`, which are none if it is missing.
pub async fn partitions(client: &Client, topic: &str) -> Result<Vec<TopicPartition>, Error> {
    Ok(find(client, topic).await?.iter().flat_map(TopicMetadata::topic_partitions).collect())
}

/// The same place in each of `partitions`.
pub async fn offsets(
    client: &Client,
    partitions: &[TopicPartition],
    spec: OffsetSpec,
) -> Result<Offsets, Error> {
    client.list_offsets(partitions, spec).await.map_err(Error::from)
}

/// The offsets at which each of `partitions` has records that can be read without waiting.
pub async fn readable(
    client: &Client,
    partitions: &[TopicPartition],
) -> Result<BTreeMap<TopicPartition, Range<Offset>>, Error> {
    let firsts = offsets(client, partitions, OffsetSpec::Earliest).await?;
    let ends = offsets(client, partitions, OffsetSpec::LatestStable).await?;
    Ok(ends.into_iter().map(|(at, end)| (at.clone(), firsts[&at].min(end)..end)).collect())
}

/// The committed records in a range of one partition. Those deleted meanwhile are left out.
pub struct Stretch {
    fetcher: Fetcher,
    reader: PartitionReader,
    records: Option<FetchedRecords>,
    end: Offset,
}

impl Stretch {
    /// Starts fetching.
    pub fn new(fetcher: &Fetcher, partition: &TopicPartition, range: Range<Offset>) -> Self {
        let reader = fetcher.read(partition.clone(), range.start);
        Self { fetcher: fetcher.clone(), reader, records: None, end: range.end }
    }

    /// The next record. It waits for transactions that are open within the range.
    pub async fn next(&mut self) -> Result<Option<FetchedRecord>, Error> {
        loop {
            if let Some(record) = self.records.as_mut().and_then(Iterator::next) {
                return Ok(Some(record?).filter(|it| it.offset < self.end));
            }
            if self.reader.position() >= self.end {
                return Ok(None);
            }
            match self.reader.next().await {
                Ok(fetched) => self.records = Some(fetched.records()),
                Err(error) => {
                    let first = error.available_offsets().map(|available| available.start);
                    let first = first.filter(|&first| first > self.reader.position());
                    let first = first.ok_or_else(|| Error::from(error))?;
                    self.reader = self.fetcher.read(self.reader.partition().clone(), first);
                }
            }
        }
    }
}
