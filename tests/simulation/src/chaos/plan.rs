//! What one seed's cluster is like, and which faults it meets.

use millstream_client::NewTopic;
use millstream_protocol::{PartitionId, TopicPartition};

use super::faults::Fault;
use crate::world::{Site, any_of, one_in};

/// Has three replicas.
pub(super) const MAIN_TOPIC: &str = "main";
const SIDE_TOPIC: &str = "side";

/// How a run may destroy data. Each leaves a copy of every commit, so nothing may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    None,
    /// One disk is replaced with an empty one in each round.
    Wipes,
    /// One bit of one replica flips. It may go unnoticed, so it happens once in the run.
    Damage,
    /// The topics are not fsynced, and one node's process or disk fails in each round.
    Unsynced,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub nodes: u32,
    pub voters: u32,
    pub loss: Loss,
    /// A few kinds in each run meet each other far more often than all kinds in every run would.
    pub faults: Vec<Fault>,
    pub rounds: u32,
    pub max_fault_interval_ms: u64,
    pub has_jumping_clocks: bool,
    /// Enough of it makes the internal topics roll and be compacted.
    pub offset_metadata_bytes: usize,
    side_replicas: u16,
    side_min_in_sync: u16,
    segment_bytes: u32,
}

impl Plan {
    pub(super) fn draw() -> Self {
        let (nodes, voters) = any_of(&[(3, 3), (3, 3), (3, 3), (4, 3), (5, 3), (5, 5)]);
        let loss = any_of(&[
            Loss::None,
            Loss::None,
            Loss::Wipes,
            Loss::Wipes,
            Loss::Damage,
            Loss::Unsynced,
        ]);
        let (side_replicas, side_min_in_sync) = match loss {
            Loss::None | Loss::Damage => any_of(&[(1, 1), (2, 1), (2, 2), (3, 1), (3, 3)]),
            Loss::Wipes | Loss::Unsynced => any_of(&[(2, 2), (3, 3)]),
        };
        let mut faults = Fault::ALL.to_vec();
        fastrand::shuffle(&mut faults);
        faults.truncate(fastrand::usize(2..=8));
        faults.extend((loss == Loss::Wipes).then_some(Fault::Wipe));
        faults.extend((loss == Loss::Damage).then_some(Fault::FlipBit));
        Self {
            nodes,
            voters,
            loss,
            faults,
            rounds: fastrand::u32(1..=2),
            max_fault_interval_ms: any_of(&[200, 1500, 1500, 5000]),
            has_jumping_clocks: one_in(3),
            offset_metadata_bytes: any_of(&[0, 4000]),
            side_replicas,
            side_min_in_sync,
            segment_bytes: any_of(&[1024, 8192, 1 << 20]),
        }
    }

    pub(super) fn sites(&self) -> Vec<Site> {
        (1..=self.nodes).collect()
    }

    pub(super) fn topics(&self) -> [NewTopic; 2] {
        let side = NewTopic::new(SIDE_TOPIC).partitions(1).replicas(self.side_replicas);
        let side = side.config("min.insync.replicas", self.side_min_in_sync.to_string());
        [NewTopic::new(MAIN_TOPIC).partitions(2).replicas(3), side].map(|topic| {
            topic
                .config("retention.ms", "-1")
                .config("segment.bytes", self.segment_bytes.to_string())
                .config("fsync.enable", (self.loss != Loss::Unsynced).to_string())
        })
    }
}

pub(super) fn partitions() -> [TopicPartition; 3] {
    [(MAIN_TOPIC, 0), (MAIN_TOPIC, 1), (SIDE_TOPIC, 0)]
        .map(|(topic, partition)| TopicPartition::new(topic, PartitionId(partition)))
}
