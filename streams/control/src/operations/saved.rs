//! Reads a savepoint.

use millstream_client::{CommittedOffset, Fetcher, FetcherOptions, GroupOffsets, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{Offset, PartitionId, TopicPartition};

use crate::board::Board;
use crate::format::savepoint::{Contents, Key, Position, Savepoint};
use crate::{AppControl, check_name, format, invalid};
use millstream_log::topics::{self, Stretch};

/// A savepoint that is whole.
pub(super) struct Saved {
    topic: String,
    pub(super) contents: Contents,
    pub(super) offsets: GroupOffsets,
    pub(super) fetcher: Fetcher,
}

/// The notice of a savepoint, whole or not.
pub(super) fn find(app: &AppControl, board: &Board, name: &str) -> Result<Savepoint, Error> {
    check_name("a savepoint", name)?;
    board.named(name)?.ok_or_else(|| {
        let others = Vec::from_iter(board.names::<Savepoint>()).join(", ");
        let others = if others.is_empty() { "none" } else { &others };
        let problem = format!("the app {} has no savepoint {name}; it has {others}", app.name);
        Error::new(ErrorKind::NotFound, problem)
    })
}

impl Saved {
    pub(super) async fn open(app: &AppControl, board: &Board, name: &str) -> Result<Self, Error> {
        let contents = find(app, board, name)?.contents.ok_or_else(|| {
            invalid(format!("the savepoint {name} was never finished; choose another"))
        })?;
        let topic = Savepoint::topic(&app.name, name);
        let found = topics::find(app.client(), &topic).await?;
        let partitions = found.filter(|found| found.id == contents.topic_id);
        let partitions: Vec<_> = partitions.iter().flat_map(|it| it.topic_partitions()).collect();
        let ends = topics::offsets(app.client(), &partitions, OffsetSpec::Latest).await?;
        if ends.len() < contents.ends.len()
            || ends.values().zip(&contents.ends).any(|(now, then)| now < then)
        {
            let problem =
                format!("the savepoint {name} is lost: {topic} was deleted or lost records");
            return Err(Error::new(ErrorKind::NotFound, problem));
        }

        let fetcher = app.client().fetcher(FetcherOptions::default());
        let mut saved = Self { topic, contents, offsets: GroupOffsets::new(), fetcher };
        let mut records = saved.read_from(0, saved.contents.positions_from);
        while let Some(record) = records.next().await? {
            if let Key::Position { .. } = Key::decode(record.key.as_deref())? {
                let position = format::decode(record.value.as_deref().unwrap_or_default());
                let Position { topic, partition, offset, metadata } = position
                    .map_err(|cause| Error::new(ErrorKind::Codec, format!("{name}: {cause}")))?;
                let at = TopicPartition::new(topic, PartitionId(partition));
                saved.offsets.insert(at, CommittedOffset::new(offset, metadata));
            }
        }
        Ok(saved)
    }

    /// The records of one partition of its topic.
    pub(super) fn read(&self, partition: u32) -> Stretch {
        self.read_from(partition, Offset(0))
    }

    fn read_from(&self, partition: u32, from: Offset) -> Stretch {
        let end = self.contents.ends.get(partition as usize).copied().unwrap_or_default();
        let at = TopicPartition::new(&self.topic, PartitionId(partition));
        Stretch::new(&self.fetcher, &at, from..end)
    }
}
