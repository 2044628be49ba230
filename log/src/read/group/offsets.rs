//! A group's committed offsets.
//!
//! Each commit's metadata says how many partitions its topic had when the group began. That tells
//! any later member whether a partition without a commit was never read, or has been added since.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_client::{Client, CommittedOffset, ErrorKind, GroupHandle, OffsetSpec};
use millstream_core::Error;
use millstream_protocol::{Offset, TopicPartition};

use crate::read::bounds;
use crate::topics::Offsets;
use crate::{Start, Until};

/// How often a member that has reached its bound looks whether the others have.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The metadata's version, which the count follows. Any other text is another program's.
const METADATA_PREFIX: &str = "millstream-group/1 first-partitions=";

/// Where a group stands, or else begins, in each partition.
pub(in crate::read) struct GroupOffsets {
    client: Client,
    group: Arc<str>,
    start: Start,
    /// How many partitions each topic had when the group began.
    first_counts: BTreeMap<Arc<str>, u32>,
}

/// Where some partitions resume.
#[derive(Default)]
pub(super) struct Positions {
    pub(super) committed: Offsets,
    pub(super) fresh: Offsets,
}

impl GroupOffsets {
    /// `partitions` are all that the group's topics have now.
    pub(in crate::read) async fn open(
        client: &Client,
        group: &Arc<str>,
        start: &Start,
        partitions: &[TopicPartition],
    ) -> Result<Self, Error> {
        let mut first_counts = BTreeMap::<_, u32>::new();
        partitions.iter().for_each(|at| *first_counts.entry(at.topic.clone()).or_default() += 1);
        let commits = client.committed_offsets(group, Some(partitions)).await;
        for (at, commit) in commits? {
            let noted = commit.metadata.strip_prefix(METADATA_PREFIX);
            if let Some(noted) = noted.and_then(|count| count.parse().ok()) {
                first_counts.entry(at.topic).and_modify(|count| *count = (*count).min(noted));
            }
        }
        let (client, group, start) = (client.clone(), group.clone(), start.clone());
        Ok(Self { client, group, start, first_counts })
    }

    fn first_count(&self, at: &TopicPartition) -> u32 {
        self.first_counts.get(&at.topic).copied().unwrap_or(0)
    }

    /// The committed offsets, and the start of the partitions that have none.
    pub(super) async fn positions(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Positions, Error> {
        let commits = self.client.stable_committed_offsets(&self.group, partitions).await;
        let committed: Offsets = commits?.into_iter().map(|(at, it)| (at, it.offset)).collect();
        // A cursor and a time mean the same whenever a partition was added.
        let is_fixed = matches!(self.start, Start::At(_) | Start::Time(_));
        let fresh = partitions.iter().filter(|at| !committed.contains_key(at)).cloned();
        let (first, added): (Vec<_>, Vec<_>) =
            fresh.partition(|at| is_fixed || at.partition.0 < self.first_count(at));
        let mut fresh = bounds::resolve_start(&self.client, &first, &self.start).await?;
        fresh.extend(bounds::resolve_start(&self.client, &added, &Start::Beginning).await?);
        Ok(Positions { committed, fresh })
    }

    /// All of [`positions`](Self::positions) together.
    pub(in crate::read) async fn resume_at(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Offsets, Error> {
        let Positions { committed, fresh } = self.positions(partitions).await?;
        Ok(committed.into_iter().chain(fresh).collect())
    }

    /// Waits until the group has got to `ends`, whichever members take it there.
    pub(super) async fn reach(
        &self,
        until: Option<&Until>,
        mut ends: Offsets,
    ) -> Result<(), Error> {
        let partitions: Vec<_> = ends.keys().cloned().collect();
        if let Some(Until::Time(time)) = until {
            let spec = OffsetSpec::Time(*time);
            let firsts = crate::topics::offsets(&self.client, &partitions, spec).await?;
            ends.iter_mut().for_each(|(at, end)| *end = firsts[at].min(*end));
        }
        loop {
            let positions = self.resume_at(&partitions).await?;
            if ends.iter().all(|(at, end)| positions[at] >= *end) {
                return Ok(());
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

/// A member's way to its group's offsets.
#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) member: GroupHandle,
    pub(super) offsets: Arc<GroupOffsets>,
}

impl Ledger {
    /// Commits `offsets`. Returns whether the group still had the member.
    pub(super) async fn commit(&self, offsets: &Offsets) -> Result<bool, Error> {
        let noted = |(at, &offset): (&TopicPartition, &Offset)| {
            let metadata = format!("{METADATA_PREFIX}{}", self.offsets.first_count(at));
            (at.clone(), CommittedOffset::new(offset, metadata))
        };
        let commits = offsets.iter().map(noted).collect();
        match if offsets.is_empty() { Ok(()) } else { self.member.commit(&commits).await } {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotMember => Ok(false),
            Err(error) => Err(Error::from(error)),
        }
    }
}
