//! Scenarios on the pure group machine.

use std::collections::HashMap;
use std::time::Duration;

use millstream_cluster::PartitionKey;
use millstream_protocol::batch::{Marker, Outcome};
use millstream_protocol::messages::*;
use millstream_protocol::{ErrorCode, Offset, PartitionId, ProducerId, TopicId};

use super::machine::Out;
use super::records::GroupRecord;
use super::*;
use crate::clock::Now;
use crate::coordinator::{Machine, StoredRecord, Ticket};
use crate::{GroupConfig, SessionId};

const SESSION_MS: i64 = 10_000;
const REBALANCE_MS: i64 = 25_000;
const PARTITION: PartitionKey =
    PartitionKey { topic: TopicId(uuid::Uuid::max()), partition: PartitionId(0) };

/// Group `g`, driven as a shard would drive it.
struct Scenario {
    groups: Groups,
    now: Now,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    replies: HashMap<Ticket, Reply>,
    tickets: u64,
}

fn join_as(name: &str) -> Join {
    Join {
        version: 3,
        member_id: String::new(),
        fresh_id: name.into(),
        protocol_type: "consumer".into(),
        reason: None,
        profile: MemberProfile {
            instance_id: None,
            client_id: "client".into(),
            client_host: "host".into(),
            session: None,
            session_timeout_ms: SESSION_MS as i32,
            rebalance_timeout_ms: REBALANCE_MS as i32,
            protocols: vec![("range".into(), Vec::new())],
            assignment: Vec::new(),
        },
    }
}

fn rejoin_as(name: &str) -> Join {
    Join { member_id: name.into(), ..join_as(name) }
}

fn edited(mut join: Join, edit: impl FnOnce(&mut MemberProfile)) -> Join {
    edit(&mut join.profile);
    join
}

fn as_instance(join: Join, version: i16) -> Join {
    Join { version, ..edited(join, |profile| profile.instance_id = Some("instance".into())) }
}

fn claim(member_id: &str, generation: i32) -> Claim<'_> {
    Claim { member_id, instance_id: None, generation }
}

impl Scenario {
    fn new(config: GroupConfig) -> Self {
        Self {
            groups: Groups::new(config),
            now: Now::default(),
            log: Vec::new(),
            replies: HashMap::new(),
            tickets: 0,
        }
    }

    /// Generation 2, stable, with leader `a` and follower `b`.
    fn with_members(a: Join, b: Join) -> Self {
        let mut scenario = Self::new(GroupConfig::default());
        scenario.join(a.clone());
        scenario.join(b);
        scenario.join(Join { member_id: "a".into(), ..a });
        scenario.sync("a", 2);
        scenario.sync("b", 2);
        scenario
    }

    fn stable() -> Self {
        Self::with_members(join_as("a"), join_as("b"))
    }

    fn step<R>(&mut self, handler: impl FnOnce(&mut Groups, &mut Out) -> R) -> R {
        let mut out = Out::at(self.now);
        let result = handler(&mut self.groups, &mut out);
        for record in out.records {
            self.log.push(record.encode());
            self.groups.replay(record, Offset(0), self.now);
        }
        for (ticket, reply) in out.replies {
            assert!(self.replies.insert(ticket, reply).is_none(), "answered twice");
        }
        result
    }

    fn ask(
        &mut self,
        request: impl FnOnce(&mut ClassicGroup, Ticket, &GroupConfig, &mut Out),
    ) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.step(|groups, out| {
            groups.with_classic("g", |group, config| request(group, ticket, config, out))
        });
        ticket
    }

    fn join(&mut self, join: Join) -> Ticket {
        self.ask(|group, ticket, config, out| group.join(join, ticket, config, out))
    }

    fn join_now(&mut self, join: Join) -> JoinGroupResponse {
        let ticket = self.join(join);
        self.joined(ticket).expect("an answer at once")
    }

    fn sync(&mut self, member_id: &str, generation_id: i32) -> Ticket {
        let assign = |id: &str| SyncGroupRequestAssignment {
            member_id: id.into(),
            assignment: format!("for {id}").into(),
        };
        let assignments = vec![assign("a"), assign("b")];
        let request = SyncGroupRequest {
            member_id: member_id.into(),
            generation_id,
            assignments,
            ..Default::default()
        };
        self.ask(|group, ticket, _, out| group.sync(&request, ticket, out))
    }

    fn joined(&self, ticket: Ticket) -> Option<JoinGroupResponse> {
        let Reply::Join(response) = self.replies.get(&ticket)? else { panic!("not a join") };
        Some(response.clone())
    }

    fn synced(&self, ticket: Ticket) -> Option<SyncGroupResponse> {
        let Reply::Sync(response) = self.replies.get(&ticket)? else { panic!("not a sync") };
        Some(response.clone())
    }

    fn heartbeat(&mut self, claim: Claim<'_>) -> Result<(), ErrorCode> {
        self.step(|groups, out| groups.classic_mut("g").unwrap().heartbeat(claim, out.now))
    }

    fn pass(&mut self, ms: i64) {
        let end = self.now.steady_ms + ms;
        while let Some(deadline) = self.groups.next_deadline().filter(|deadline| *deadline <= end) {
            self.now.steady_ms = deadline;
            self.step(Groups::handle_timeouts);
        }
        self.now.steady_ms = end;
    }

    /// Lets the rebalance timeout pass while both members keep their sessions alive.
    fn pass_rebalance_timeout(&mut self, generation: i32) {
        for _ in 0..5 {
            for member in ["a", "b"] {
                assert_ne!(
                    self.heartbeat(claim(member, generation)),
                    Err(ErrorCode::UNKNOWN_MEMBER_ID)
                );
            }
            self.pass(REBALANCE_MS / 5);
        }
    }

    fn restart(&mut self) {
        self.groups = Groups::new(GroupConfig::default());
        for (key, value) in &self.log {
            self.groups.replay(
                GroupRecord::decode(key, value.as_deref()).unwrap(),
                Offset(0),
                self.now,
            );
        }
        self.groups.resume(self.now);
    }

    fn commit(
        &mut self,
        claim: Claim<'_>,
        producer: Option<u64>,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let offset = CommittedOffset {
            offset,
            leader_epoch: None,
            metadata: String::new(),
            committed_ms: 0,
            expires: true,
        };
        let committer = match producer {
            Some(id) => Committer::Transaction(ProducerId(id)),
            None => Committer::Consumer { knows_epochs: false },
        };
        let offsets = [(PARTITION, offset)].into();
        self.step(|groups, out| groups.commit("g", claim, committer, offsets, out))
    }

    fn offset(&self) -> Option<i64> {
        Some(self.groups.offsets("g")?.get(&PARTITION)?.offset)
    }

    fn state(&self) -> (&'static str, usize) {
        let group = self.groups.classic("g").unwrap();
        (group.state_name(), group.describe().members.len())
    }
}

#[test]
fn a_rebalance_gathers_every_member_and_relays_the_leaders_assignment() {
    let mut s = Scenario::new(GroupConfig::default());
    s.join(join_as("a"));
    s.sync("a", 1);
    let newcomer = s.join(join_as("b"));
    assert_eq!(s.joined(newcomer), None);
    assert_eq!(s.heartbeat(claim("a", 1)), Err(ErrorCode::REBALANCE_IN_PROGRESS));

    let (leader, follower) = (s.join_now(rejoin_as("a")), s.joined(newcomer).unwrap());
    assert_eq!((leader.generation_id, leader.members.len()), (2, 2));
    assert_eq!((follower.leader.as_str(), follower.members.len()), ("a", 0));
    let early = s.sync("b", 2);
    assert_eq!(s.synced(early), None);
    s.sync("a", 2);
    assert_eq!(s.synced(early).unwrap().assignment, "for b");
    assert_eq!(s.heartbeat(claim("a", 1)), Err(ErrorCode::ILLEGAL_GENERATION));
}

#[test]
fn a_cooperative_member_starts_the_second_round_by_joining_with_new_metadata() {
    let mut s = Scenario::stable();
    assert_eq!(s.join_now(rejoin_as("b")).generation_id, 2, "a mere retry disturbs nobody");
    s.join(edited(rejoin_as("b"), |profile| profile.protocols[0].1 = b"revoked".into()));
    assert_eq!(s.commit(claim("a", 2), None, 1), Ok(()), "members commit until they rejoin");
    assert_eq!(s.join_now(rejoin_as("a")).members[1].metadata, "revoked");
    assert_eq!(s.commit(claim("a", 3), None, 2), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn the_initial_delay_grows_with_each_newcomer() {
    let mut s = Scenario::new(GroupConfig {
        initial_rebalance_delay: Duration::from_secs(3),
        ..Default::default()
    });
    let first = s.join(join_as("a"));
    s.pass(2000);
    s.join(join_as("b"));
    s.pass(2999);
    assert_eq!(s.joined(first), None);
    s.pass(1);
    assert_eq!(s.joined(first).map(|it| (it.generation_id, it.members.len())), Some((1, 2)));
}

#[test]
fn members_vote_among_the_protocols_that_all_support() {
    let speaking = |join, names: &[&str]| {
        edited(join, |profile| {
            profile.protocols = names.iter().map(|name| (name.to_string(), Vec::new())).collect()
        })
    };
    let mut s = Scenario::new(GroupConfig::default());
    s.join(speaking(join_as("a"), &["x", "y", "z"]));
    s.join(speaking(join_as("b"), &["z", "y"]));
    s.join(speaking(join_as("c"), &["x", "z", "y"]));
    assert_eq!(
        s.join_now(speaking(join_as("d"), &["x"])).error_code,
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL
    );
    assert_eq!(s.join_now(speaking(rejoin_as("a"), &["x", "y", "z"])).protocol_name.unwrap(), "z");
}

#[test]
fn a_member_that_falls_silent_is_dropped() {
    let mut s = Scenario::stable();
    s.pass(SESSION_MS - 1);
    assert_eq!(s.heartbeat(claim("b", 2)), Ok(()));
    s.pass(1);
    assert_eq!(s.heartbeat(claim("a", 2)), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(s.join_now(rejoin_as("b")).leader, "b");
}

#[test]
fn a_member_that_heartbeats_but_does_not_rejoin_is_dropped() {
    let mut s = Scenario::stable();
    let waiting = s.join(rejoin_as("a"));
    s.pass_rebalance_timeout(2);
    assert_eq!(s.joined(waiting).unwrap().members.len(), 1);
}

#[test]
fn a_leader_that_never_assigns_is_dropped_and_its_followers_are_released() {
    let mut s = Scenario::stable();
    s.join(rejoin_as("a"));
    s.join(rejoin_as("b"));
    let waiting = s.sync("b", 3);
    s.pass_rebalance_timeout(3);
    assert_eq!(s.synced(waiting).unwrap().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(s.state(), ("PreparingRebalance", 1));
}

#[test]
fn a_restarted_static_leader_keeps_its_assignment_and_fences_its_predecessor() {
    for (version, told_leader, skip_assignment) in [(5, "a", false), (9, "a2", true)] {
        let mut s = Scenario::with_members(as_instance(join_as("a"), 5), join_as("b"));
        let joined = s.join_now(as_instance(join_as("a2"), version));
        assert_eq!(
            (joined.generation_id, joined.leader.as_str(), joined.skip_assignment),
            (2, told_leader, skip_assignment)
        );
        s.restart();
        let ticket = s.sync("a2", 2);
        assert_eq!(s.synced(ticket).unwrap().assignment, "for a");
        assert_eq!(
            s.heartbeat(Claim { instance_id: Some("instance"), ..claim("a", 2) }),
            Err(ErrorCode::FENCED_INSTANCE_ID)
        );
        assert_eq!(s.heartbeat(claim("b", 2)), Ok(()));
    }
}

#[test]
fn ending_a_session_lets_a_waiting_rebalance_finish_at_once() {
    let owned =
        edited(as_instance(join_as("a"), 5), |profile| profile.session = Some(SessionId(1)));
    let mut s = Scenario::with_members(owned, join_as("b"));
    s.restart();
    let newcomer = s.join(join_as("c"));
    s.join(rejoin_as("b"));
    assert_eq!(s.joined(newcomer), None);
    s.step(|groups, out| groups.end_session(SessionId(1), out));
    assert_eq!(s.joined(newcomer).unwrap().generation_id, 3);
    assert_eq!(s.groups.sessions().count(), 0);
}

#[test]
fn an_offered_id_counts_against_the_limit_until_it_lapses() {
    let mut s = Scenario::new(GroupConfig { max_members: 1, ..Default::default() });
    let newcomer = |name| Join { version: 4, ..join_as(name) };
    assert_eq!(s.join_now(newcomer("a")).error_code, ErrorCode::MEMBER_ID_REQUIRED);
    assert_eq!(s.join_now(newcomer("b")).error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
    s.pass(SESSION_MS);
    assert_eq!(s.join_now(rejoin_as("a")).error_code, ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!((s.groups.list().count(), s.groups.next_deadline()), (0, None));
}

#[test]
fn an_assignment_that_could_not_be_stored_is_not_handed_out() {
    let mut s = Scenario::stable();
    let (key, value) = s.log.pop().unwrap();
    s.groups.abandon(GroupRecord::decode(&key, value.as_deref()).unwrap(), s.now);
    let ticket = s.sync("b", 2);
    assert_eq!(s.synced(ticket).unwrap().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
}

#[test]
fn transactional_offsets_wait_for_their_own_outcome_and_yield_to_later_commits() {
    let mut s = Scenario::new(GroupConfig::default());
    let end = |s: &mut Scenario, producer, commit| {
        let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
        let marker = Marker { outcome, coordinator_epoch: 0, serial: None };
        s.restart();
        s.step(|groups, out| groups.end_transaction(ProducerId(producer), marker, out));
        (s.offset(), s.groups.unstable_partitions("g").len())
    };
    for producer in 1..=3 {
        s.commit(claim("", -1), Some(producer), producer as i64).unwrap();
    }
    assert_eq!(end(&mut s, 1, false), (None, 1));
    assert_eq!(end(&mut s, 2, true), (Some(2), 1));
    s.commit(claim("", -1), None, 9).unwrap();
    assert_eq!(end(&mut s, 2, true), (Some(9), 0));
    assert_eq!(end(&mut s, 3, true), (Some(9), 0));
}

#[test]
fn the_stored_format_is_stable() {
    let mut s = Scenario::new(GroupConfig::default());
    s.commit(claim("", -1), None, 3).unwrap();
    s.join(join_as("a"));
    s.sync("a", 1);
    let offset_key = [&b"\x01\x00\x01g\x10"[..], &[0xff; 16], &[0]].concat();
    let group = b"\x01\x01\x08consumer\x05range\x01a\x01\x01a\x00\x06client\x04host\x00\
                  \xa0\x9c\x01\xd0\x86\x03\x01\x05range\x00\x05for a\x00";
    assert_eq!(
        s.log,
        [(offset_key, Some(vec![1, 6, 0, 0, 0, 1])), (b"\x01\x02\x01g".into(), Some(group.into()))]
    );
}
