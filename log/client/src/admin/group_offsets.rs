//! The offsets that a group has committed.

use std::collections::BTreeMap;

use millstream_protocol::messages::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
    OffsetFetchRequest, OffsetFetchRequestTopic,
};
use millstream_protocol::{ErrorCode, Offset, TopicPartition};

use crate::cluster::Target;
use crate::error::{check, check_all};
use crate::{Client, Error, ErrorKind, Membership, Result, wire};

/// Where a group resumes in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommittedOffset {
    /// The next offset to process.
    pub offset: Offset,
    /// Text kept with it. Brokers allow 4,096 bytes by default.
    pub metadata: String,
}

impl CommittedOffset {
    /// An offset with text to keep beside it.
    pub fn new(offset: Offset, metadata: impl Into<String>) -> Self {
        Self { offset, metadata: metadata.into() }
    }
}

impl From<Offset> for CommittedOffset {
    fn from(offset: Offset) -> Self {
        Self::new(offset, "")
    }
}

/// Where a group resumes in each partition.
pub type GroupOffsets = BTreeMap<TopicPartition, CommittedOffset>;

impl Client {
    /// What `group` has committed in `partitions`, or in any. Those without a commit are left out.
    ///
    /// Offsets in a transaction that is still open do not count.
    pub async fn committed_offsets(
        &self,
        group: &str,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<GroupOffsets> {
        self.fetch_offsets(group, partitions, false).await
    }

    /// Like [`committed_offsets`](Self::committed_offsets), but first waits for transactions that
    /// hold offsets of `partitions` to end. A new owner of a partition must start from these.
    pub async fn stable_committed_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<GroupOffsets> {
        self.fetch_offsets(group, Some(partitions), true).await
    }

    async fn fetch_offsets(
        &self,
        group: &str,
        partitions: Option<&[TopicPartition]>,
        require_stable: bool,
    ) -> Result<GroupOffsets> {
        let topic = |name, partition_indexes| OffsetFetchRequestTopic { name, partition_indexes };
        let request = OffsetFetchRequest {
            group_id: group.into(),
            topics: partitions.map(|partitions| wire::indexes_by_topic(partitions, topic)),
            require_stable,
            ..Default::default()
        };
        self.request(&Target::GroupCoordinator(group.into()), request, |response| {
            check(response.error_code, None, format_args!("group {group}"))?;
            let found = wire::by_partition(
                response.topics,
                |t| (t.name, t.partitions),
                |p| p.partition_index,
            );
            check_all(found.iter().map(|(partition, found)| (partition, found.error_code)))
                .map_err(|error| error.final_if_missing().context(format_args!("group {group}")))?;
            let committed = found.into_iter().filter_map(|(partition, found)| {
                let offset = wire::offset(found.committed_offset)?;
                Some((partition, CommittedOffset::new(offset, found.metadata.unwrap_or_default())))
            });
            Ok(committed.collect())
        })
        .await
    }

    /// Sets the offsets of a group that has no members.
    pub async fn commit_offsets(&self, group: &str, offsets: &GroupOffsets) -> Result<()> {
        self.commit_as(&Membership::outside(group), offsets).await.map_err(|error| {
            if error.code() == Some(ErrorCode::UNKNOWN_MEMBER_ID) {
                let message = format!("group {group} has members; stop them to set its offsets");
                Error::new(ErrorKind::Refused, message)
            } else {
                error
            }
        })
    }

    pub(crate) async fn commit_as(
        &self,
        member: &Membership,
        offsets: &GroupOffsets,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let request = OffsetCommitRequest {
            group_id: member.group().into(),
            generation_id_or_member_epoch: member.wire_generation(),
            member_id: member.member_id().into(),
            group_instance_id: member.instance_id().map(Into::into),
            topics: wire::by_topic(
                offsets,
                |partition_index, committed| OffsetCommitRequestPartition {
                    partition_index,
                    committed_offset: wire::from_offset(committed.offset),
                    committed_metadata: Some(committed.metadata.clone()),
                    ..Default::default()
                },
                |name, partitions| OffsetCommitRequestTopic { name, partitions },
            ),
            ..Default::default()
        };
        self.request(&member.coordinator(), request, |response| {
            let results = wire::by_partition(
                response.topics,
                |t| (t.name, t.partitions),
                |p| p.partition_index,
            );
            check_all(results.into_iter().map(|(partition, result)| (partition, result.error_code)))
                .map_err(Error::final_if_missing)
        })
        .await
        .map_err(|error| error.context(format_args!("cannot commit for group {}", member.group())))
    }
}
