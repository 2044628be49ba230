//! What a leader counts as committed, and when it asks for the in-sync replicas to change.

use millstream_protocol::{LeaderEpoch, Offset};

use super::*;

const MAX_LAG_MS: i64 = 10_000;

fn state(in_sync: &[u32], partition_epoch: u32) -> PartitionState {
    PartitionState {
        replicas: nodes(&[1, 2, 3]),
        in_sync_replicas: nodes(in_sync),
        eligible_replicas: Vec::new(),
        min_in_sync: 2,
        leader: Some(NodeId(1)),
        leader_epoch: LeaderEpoch(1),
        partition_epoch,
        reassignment: None,
    }
}

/// Node 1, leading a log that it has synced, and whose epoch began at offset 10.
struct Leader {
    leadership: Leadership,
    end: u64,
    high_watermark: Offset,
    now_ms: i64,
}

impl Leader {
    fn with(in_sync: &[u32]) -> Self {
        let leadership = Leadership::new(&state(in_sync, 0), Offset(10), MAX_LAG_MS, 0);
        Self { leadership, end: 10, high_watermark: Offset(0), now_ms: 0 }
    }

    fn committed(&mut self) -> u64 {
        let reached = self.leadership.committed(Offset(self.end)).unwrap_or_default();
        self.high_watermark = self.high_watermark.max(reached);
        self.high_watermark.0
    }

    fn append_to(&mut self, end: u64) {
        self.end = end;
        self.leadership.appended(Offset(end), self.now_ms);
    }

    /// Gives the high watermark after the report.
    fn hear(&mut self, id: u32, durable: u64) -> u64 {
        let progress = Progress { durable: Offset(durable), ..Progress::default() };
        let (high_watermark, end) = (self.high_watermark, Offset(self.end));
        self.leadership.reported((NodeId(id), 7), progress, high_watermark, end, self.now_ms);
        self.committed()
    }

    /// Who is asked to leave, and who to join.
    fn review(&mut self) -> (Vec<u32>, Vec<u32>) {
        let change = self.leadership.review(self.high_watermark, |_, _| true, self.now_ms);
        change.map_or_else(Default::default, |InSyncChange { leaving, joining, .. }| {
            (leaving.iter().map(|id| id.0).collect(), joining.iter().map(|(id, _)| id.0).collect())
        })
    }

    fn learn(&mut self, in_sync: &[u32], partition_epoch: u32) -> u64 {
        self.leadership.adopt(&state(in_sync, partition_epoch), Offset(self.end), self.now_ms);
        self.committed()
    }
}

#[test]
fn a_follower_that_lags_is_awaited_until_the_controller_drops_it() {
    let mut leader = Leader::with(&[1, 2, 3]);
    assert_eq!((leader.hear(2, 10), leader.hear(3, 8)), (0, 8));
    assert!(!leader.leadership.is_current(Offset(8)));
    leader.now_ms = MAX_LAG_MS + 1;
    assert_eq!((leader.review(), leader.committed()), ((vec![3], vec![]), 8));
    assert_eq!(leader.learn(&[1, 2], 1), 10);
    assert_eq!((leader.review(), leader.leadership.needs_review()), ((vec![], vec![]), false));
}

#[test]
fn nothing_is_committed_below_the_minimum() {
    let mut leader = Leader::with(&[1]);
    assert_eq!(leader.hear(2, 9), 0);
    assert_eq!(leader.review(), (vec![], vec![]), "it has not reached the start of the epoch");
    assert_eq!((leader.hear(2, 10), leader.review()), (0, (vec![], vec![2])));
    assert_eq!(leader.committed(), 0);
    assert_eq!(leader.learn(&[1, 2], 1), 10);
}

#[test]
fn a_joining_follower_is_awaited_until_the_controller_has_answered() {
    let mut leader = Leader::with(&[1, 2]);
    assert_eq!((leader.hear(2, 10), leader.hear(3, 10)), (10, 10));
    assert_eq!(leader.review(), (vec![], vec![3]));
    leader.append_to(20);
    assert_eq!((leader.hear(2, 20), leader.learn(&[1, 2], 0)), (10, 10));
    assert_eq!(leader.learn(&[1, 2], 1), 20);
}

#[test]
fn commits_wait_a_moment_for_a_follower_that_is_always_just_behind() {
    let mut leader = Leader::with(&[1, 2]);
    for end in [20, 30] {
        leader.append_to(end);
        leader.hear(2, end);
        leader.hear(3, end - 10);
        assert_eq!(leader.review(), (vec![], vec![]));
    }
    leader.append_to(40);
    assert_eq!(leader.hear(2, 40), 30);
    leader.now_ms = 1000;
    leader.review();
    assert_eq!(leader.committed(), 40, "it did not make it");
}
