//! Who leads and who is in sync, as nodes come and go.

use millstream_protocol::{LeaderEpoch, PartitionId};

use super::*;

/// Three nodes, and one partition on some of them.
struct Scenario {
    metadata: Metadata,
    key: PartitionKey,
}

impl Scenario {
    fn on(replicas: &[u32], configs: &[(&str, &str)]) -> Self {
        let (mut metadata, _) = cluster();
        let mut new = topic("t", assigned(&[replicas]));
        new.configs.extend(configs.iter().map(|&(name, value)| (name.into(), value.into())));
        carry_out(&mut metadata, |it| it.create_topic(&new)).unwrap();
        Self { metadata, key: PartitionKey { topic: new.id, partition: PartitionId(0) } }
    }

    fn state(&self) -> &PartitionState {
        self.metadata.partition(self.key).unwrap()
    }

    /// Checks the leader, the replicas in sync and the eligible ones.
    #[track_caller]
    fn expect(&self, leader: Option<u32>, in_sync: &[u32], eligible: &[u32]) {
        let state = self.state();
        assert_eq!(
            (state.leader, &state.in_sync_replicas, &state.eligible_replicas),
            (leader.map(NodeId), &nodes(in_sync), &nodes(eligible))
        );
    }

    fn run(
        &mut self,
        command: impl FnOnce(Controller<'_>, PartitionKey) -> Result<Vec<MetadataRecord>, Refusal>,
    ) -> Result<(), ErrorCode> {
        let key = self.key;
        carry_out(&mut self.metadata, |it| command(it, key))
    }

    fn fence(&mut self, id: u32) {
        self.run(|it, _| Ok(it.set_status(NodeId(id), NodeStatus::Fenced))).unwrap();
    }

    fn restart(&mut self, id: u32) {
        start(&mut self.metadata, &registration(id));
    }

    fn request_to_add(&self, id: u32) -> InSyncChange {
        let joining = vec![(NodeId(id), self.metadata.node(NodeId(id)).unwrap().epoch)];
        InSyncChange { partition_epoch: self.state().partition_epoch, leaving: vec![], joining }
    }

    fn deliver(&mut self, change: &InSyncChange) {
        let leader = self.state().leader.unwrap();
        self.run(|it, key| Ok(it.change_in_sync(leader, key, change))).unwrap();
    }

    fn catch_up(&mut self, id: u32) {
        self.deliver(&self.request_to_add(id));
    }
}

#[test]
fn only_replicas_that_left_after_commits_had_stopped_may_lead() {
    let mut s = Scenario::on(&[1, 2, 3], &[]);
    s.fence(1);
    s.expect(Some(2), &[2, 3], &[]);
    s.fence(3);
    s.expect(Some(2), &[2], &[3]);
    s.fence(2);
    s.restart(1);
    s.expect(None, &[], &[2, 3]);
    s.restart(3);
    s.expect(Some(3), &[3], &[2]);
    assert_eq!(s.state().leader_epoch, LeaderEpoch(3));
    s.catch_up(1);
    s.expect(Some(3), &[1, 3], &[]);
    s.run(|it, _| Ok(it.restore_preferred_leaders())).unwrap();
    s.expect(Some(1), &[1, 3], &[]);
}

#[test]
fn the_last_replica_is_not_trusted_with_an_empty_disk() {
    let mut s = Scenario::on(&[1, 2], &[]);
    s.fence(2);
    let mut wiped = registration(1);
    wiped.profile.disk = DiskId(Uuid::max());
    start(&mut s.metadata, &wiped);
    s.restart(2);
    s.expect(None, &[], &[]);
    s.run(|it, key| it.elect_uncleanly(key, |id| id == NodeId(2))).unwrap();
    s.expect(Some(2), &[2], &[]);
}

#[test]
fn a_crash_without_fsync_costs_a_replica_its_standing_unless_it_is_the_only_one() {
    let relaxed = [("fsync.enable", "false")];
    let mut s = Scenario::on(&[1, 2], &relaxed);
    s.fence(2);
    let last_clean_run = s.metadata.node(NodeId(1)).unwrap().profile.run;
    start(&mut s.metadata, &Registration { last_clean_run, ..registration(1) });
    s.expect(Some(1), &[1], &[]);
    start(&mut s.metadata, &Registration { last_clean_run, ..registration(1) });
    s.expect(None, &[], &[]);

    let mut s = Scenario::on(&[1], &relaxed);
    s.restart(1);
    s.expect(Some(1), &[1], &[]);
    assert!(s.state().leader_epoch > LeaderEpoch(0));
}

#[test]
fn a_delayed_request_cannot_admit_a_follower_that_has_restarted() {
    let mut s = Scenario::on(&[1, 2, 3], &[]);
    s.restart(3);
    let delayed = s.request_to_add(3);
    s.restart(3);
    s.deliver(&delayed);
    s.expect(Some(1), &[1, 2], &[]);
    assert!(s.state().partition_epoch > delayed.partition_epoch, "the leader must learn of it");
    s.deliver(&InSyncChange { partition_epoch: delayed.partition_epoch, ..s.request_to_add(3) });
    s.expect(Some(1), &[1, 2], &[]);
}

#[test]
fn a_failed_replica_gives_way_to_any_other_that_is_complete() {
    let mut s = Scenario::on(&[1, 2], &[("min.insync.replicas", "2")]);
    s.restart(2);
    s.run(|it, key| Ok(it.fail_replica(NodeId(1), key, false))).unwrap();
    s.expect(Some(2), &[2], &[1]);
    s.run(|it, key| Ok(it.fail_replica(NodeId(2), key, true))).unwrap();
    s.expect(Some(1), &[1], &[]);
}

#[test]
fn a_move_ends_once_the_new_replicas_are_in_sync_and_takes_writes_until_then() {
    let mut s = Scenario::on(&[1], &[]);
    s.run(|it, key| it.reassign(key, Some(&nodes(&[2, 1, 3])))).unwrap();
    s.catch_up(2);
    assert_eq!((s.state().min_in_sync, s.state().reassignment.is_some()), (1, true));
    s.catch_up(3);
    assert_eq!((s.state().min_in_sync, s.state().reassignment.is_some()), (2, false));
    s.run(|it, key| it.reassign(key, Some(&nodes(&[3])))).unwrap();
    s.expect(Some(3), &[3], &[]);
    assert_eq!(
        s.run(|it, key| it.reassign(key, None)),
        Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS)
    );
}

#[test]
fn a_move_is_not_called_off_at_the_cost_of_the_only_complete_replica() {
    let mut s = Scenario::on(&[1], &[]);
    s.run(|it, key| it.reassign(key, Some(&nodes(&[2, 3])))).unwrap();
    s.catch_up(2);
    s.fence(1);
    assert_eq!(s.run(|it, key| it.reassign(key, None)), Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT));
    s.restart(1);
    s.catch_up(1);
    s.run(|it, key| it.reassign(key, None)).unwrap();
    s.expect(Some(1), &[1], &[]);
}

#[test]
fn replicas_go_to_different_racks_and_not_to_a_drained_node() {
    let (mut metadata, _) = cluster();
    for (id, rack) in [(1, "a"), (2, "a"), (3, "a"), (4, "b"), (5, "b"), (6, "c"), (7, "c")] {
        let mut registration = registration(id);
        registration.profile.rack = Some(rack.into());
        start(&mut metadata, &registration);
    }
    let drain = [change("placement.enable", ConfigOperation::Set("false".into()))];
    carry_out(&mut metadata, |it| it.alter_configs(ConfigScope::Node(NodeId(7)), &drain)).unwrap();
    carry_out(&mut metadata, |it| it.create_topic(&topic("t", spread(6, 3)))).unwrap();
    let partitions = &metadata.topic("t").unwrap().partitions;
    for state in partitions {
        let racks =
            state.replicas.iter().map(|id| metadata.node(*id).unwrap().profile.rack.clone());
        assert_eq!(racks.collect::<std::collections::BTreeSet<_>>().len(), 3, "{state:?}");
    }
    let mut leaders: Vec<_> = partitions.iter().map(|state| state.replicas[0]).collect();
    leaders.sort();
    assert_eq!(leaders, nodes(&[1, 2, 3, 4, 5, 6]));
}

#[test]
fn voters_change_only_while_a_majority_remains() {
    let mut s = Scenario::on(&[1], &[]);
    let stranger = Registration { voters: [NodeId(4)].into(), ..registration(4) };
    assert_eq!(s.run(|it, _| it.register(&stranger)), Err(ErrorCode::INCONSISTENT_VOTER_SET));
    s.fence(2);
    assert_eq!(s.run(|it, _| it.remove_voter(NodeId(3))), Err(ErrorCode::INVALID_REQUEST));
    s.restart(4);
    s.run(|it, _| it.add_voter(NodeId(4))).unwrap();
    s.run(|it, _| it.remove_voter(NodeId(2))).unwrap();
    assert_eq!(Vec::from_iter(s.metadata.voters()), nodes(&[1, 3, 4]));
    assert_eq!(s.run(|it, _| it.remove_node(NodeId(2))), Err(ErrorCode::INVALID_REQUEST));
    // A node may go on being started with the list that it was first given.
    s.restart(3);
}

#[test]
fn a_change_takes_effect_only_on_the_version_it_was_decided_on() {
    let (mut metadata, id) = cluster();
    let late = Change { base: metadata.version(), records: vec![MetadataRecord::RemoveTopic(id)] };
    start(&mut metadata, &registration(1));
    let before = metadata.clone();
    assert!(!metadata.commit(late));
    assert_eq!(metadata, before);
}

#[test]
fn a_node_that_stops_receiving_the_metadata_counts_as_silent() {
    let (mut liveness, node) = (Liveness::new(0), NodeId(1));
    assert!(liveness.heartbeat(node, 5, 6, 100));
    assert!(!liveness.heartbeat(node, 5, 7, 200));
    assert_eq!(liveness.silence_ms(node, 300), 200);
    assert!(liveness.heartbeat(node, 6, 7, 400));
}
