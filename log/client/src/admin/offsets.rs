//! Finding offsets in partitions, and deleting the records before them.

use std::collections::BTreeMap;

use millstream_protocol::messages::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsResponse, DeleteRecordsTopic,
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic,
};
use millstream_protocol::{IsolationLevel, Offset, TopicPartition};

use crate::Timestamp;
use crate::{Client, Error, Result, wire};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetSpec {
    /// The first record that has not been deleted.
    Earliest,
    /// The high watermark: the end, counting records of open transactions.
    Latest,
    /// The last stable offset: the end for a `read_committed` reader.
    LatestStable,
    /// The first record at or after this time, or else the end.
    Time(Timestamp),
}

impl Client {
    /// Finds the same place in each of `partitions`, with one request per broker.
    pub async fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<TopicPartition, Offset>> {
        let (timestamp, isolation) = match spec {
            OffsetSpec::Earliest => (EARLIEST, IsolationLevel::ReadUncommitted),
            OffsetSpec::Latest | OffsetSpec::Time(_) => (LATEST, IsolationLevel::ReadUncommitted),
            OffsetSpec::LatestStable => (LATEST, IsolationLevel::ReadCommitted),
        };
        // For a time, the end is taken first: a match appended in between is then not passed over.
        let mut offsets = self.find_offsets(partitions, timestamp, isolation).await?;
        if let OffsetSpec::Time(time) = spec {
            let matches = self.find_offsets(partitions, time.as_millis().max(0), isolation).await?;
            offsets.extend(matches.into_iter().filter(|(_, offset)| offset.is_some()));
        }
        let known = |(partition, offset): (TopicPartition, Option<Offset>)| match offset {
            Some(offset) => Ok((partition, offset)),
            None => Err(Error::unanswered(format_args!("the offset of {partition}"))),
        };
        offsets.into_iter().map(known).collect()
    }

    async fn find_offsets(
        &self,
        partitions: &[TopicPartition],
        timestamp: i64,
        isolation: IsolationLevel,
    ) -> Result<BTreeMap<TopicPartition, Option<Offset>>> {
        let build = |share: Vec<(&TopicPartition, &())>| ListOffsetsRequest {
            replica_id: -1,
            isolation_level: wire::isolation(isolation),
            topics: wire::by_topic(
                share,
                |partition_index, ()| ListOffsetsPartition {
                    partition_index,
                    timestamp,
                    ..Default::default()
                },
                |name, partitions| ListOffsetsTopic { name, partitions },
            ),
            timeout_ms: wire::millis(self.options().request_timeout),
        };
        let read = |response: ListOffsetsResponse| {
            wire::by_partition(response.topics, |t| (t.name, t.partitions), |p| p.partition_index)
                .into_iter()
                .map(|(partition, found)| (partition, found.error_code, wire::offset(found.offset)))
                .collect()
        };
        let partitions = partitions.iter().map(|partition| (partition.clone(), ())).collect();
        self.request_of_leaders(partitions, build, read).await
    }

    /// Deletes each partition's records below its offset, and gives the new earliest offsets.
    pub async fn delete_records(
        &self,
        before: BTreeMap<TopicPartition, Offset>,
    ) -> Result<BTreeMap<TopicPartition, Offset>> {
        let build = |share: Vec<(&TopicPartition, &Offset)>| DeleteRecordsRequest {
            topics: wire::by_topic(
                share,
                |partition_index, offset| DeleteRecordsPartition {
                    partition_index,
                    offset: wire::from_offset(*offset),
                },
                |name, partitions| DeleteRecordsTopic { name, partitions },
            ),
            timeout_ms: wire::millis(self.options().request_timeout),
        };
        let read = |response: DeleteRecordsResponse| {
            wire::by_partition(response.topics, |t| (t.name, t.partitions), |p| p.partition_index)
                .into_iter()
                .map(|(partition, result)| {
                    let earliest = wire::offset(result.low_watermark).unwrap_or_default();
                    (partition, result.error_code, earliest)
                })
                .collect()
        };
        self.request_of_leaders(before, build, read).await
    }
}
