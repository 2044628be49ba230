//! The assignor, in seeded groups whose members come and go.

use std::collections::{BTreeMap, BTreeSet};

use millstream_client::Subscription;
use millstream_protocol::TopicPartition;
use uuid::Uuid;

use super::assignor::{Handovers, assign};
use super::messages::encode;
use super::placement::tasks_of;
use super::*;
use crate::format::Task;

const SEEDS: u64 = 200;
const LARGE: u64 = 50 * CAUGHT_UP_RECORDS;

#[derive(Clone)]
struct Member {
    application: Application,
    owned: BTreeSet<TopicPartition>,
    decision: Decision,
    /// How long each task's changelog is.
    records: u64,
}

fn section(topic: &str, tasks: u32, is_stateful: bool) -> SectionShape {
    let stores = is_stateful.then(|| (format!("{topic}-state"), "counts".to_owned()));
    SectionShape { tasks, inputs: vec![topic.into()], stores: stores.into_iter().collect() }
}

/// A member with no state, in an app whose tasks each have `records` of it.
fn member(shape: &[SectionShape], standbys: u32, records: u64) -> Member {
    let instance = Some(Instance { id: Uuid::new_v4(), address: None });
    let profile = Profile { instance, shape: shape.to_vec(), standbys, claim: None };
    let lags = |it: &SectionShape| {
        vec![Lag { records, has_copy: false }; it.tasks as usize * it.stores.len()]
    };
    let lags = shape.iter().map(lags).collect();
    let application = Application { lags, ..Application::new(profile) };
    Member { application, owned: BTreeSet::new(), decision: Decision::default(), records }
}

impl Member {
    fn tasks(&self) -> BTreeSet<Task> {
        let shape = &self.application.profile.shape;
        let task = |at: &TopicPartition| Task {
            section: shape.iter().position(|it| *it.inputs[0] == *at.topic).unwrap(),
            partition: at.partition.0,
        };
        self.owned.iter().map(task).collect()
    }

    /// Brings the copies that it holds up to date, and lets the others fall behind.
    fn work(&mut self) {
        let held: BTreeSet<_> =
            self.tasks().into_iter().chain(self.decision.standbys.clone()).collect();
        for (section, lags) in self.application.lags.iter_mut().enumerate() {
            for (task, lag) in tasks_of(section, lags.len()).zip(lags) {
                if held.contains(&task) {
                    *lag = Lag { records: 0, has_copy: true };
                } else if lag.has_copy {
                    lag.records = self.records / 2;
                }
            }
        }
    }

    fn claiming(mut self, purpose: &str) -> Self {
        let claim = Claim { id: Uuid::new_v4(), purpose: purpose.into() };
        self.application.profile.claim = Some(claim);
        self
    }
}

/// One round of the cooperative protocol. Says whether a member gave something up.
fn round(members: &mut [Member], handovers: &mut Handovers) -> bool {
    let subscribe = |member: &Member| {
        let mut subscription = Subscription::default();
        subscription.member_id = member.application.fingerprint.to_string();
        subscription.owned.clone_from(&member.owned);
        subscription.user_data = Some(encode(&member.application));
        subscription
    };
    let shares = assign(&members.iter().map(subscribe).collect::<Vec<_>>(), &[].into(), handovers);
    let taken: BTreeSet<_> = members.iter().flat_map(|it| it.owned.clone()).collect();
    let mut has_revoked = false;
    for (member, mut share) in members.iter_mut().zip(shares) {
        share.partitions.retain(|at| member.owned.contains(at) || !taken.contains(at));
        has_revoked |= !member.owned.is_subset(&share.partitions);
        member.owned = share.partitions;
        member.decision = Decision::decode(share.user_data.as_ref()).unwrap();
    }
    has_revoked
}

fn rebalance(members: &mut [Member]) {
    let mut handovers = Handovers::new();
    assert!((0..2).any(|_| !round(members, &mut handovers)), "tasks keep moving");
}

fn owners(members: &[Member]) -> BTreeMap<Task, usize> {
    let each = members.iter().enumerate();
    each.flat_map(|(index, it)| it.tasks().into_iter().map(move |task| (task, index))).collect()
}

/// Rebalances until no warm-up is left, and checks that no task ever waits for its state.
fn settle(members: &mut [Member], seed: u64) {
    for _ in 0..10 {
        let before = members.to_vec();
        rebalance(members);
        for (task, owner) in owners(members) {
            let lags: Vec<_> = before.iter().map(|it| it.application.lag(task).records).collect();
            let best = lags.iter().min().unwrap();
            assert!(lags[owner] < best + CAUGHT_UP_RECORDS, "seed {seed}: {task} went cold");
        }
        members.iter_mut().for_each(Member::work);
        if members.iter().all(|member| member.decision.warm_ups.is_empty()) {
            return;
        }
    }
    panic!("seed {seed}: the warm-ups never end");
}

fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
    counts.clone().max().unwrap() - counts.min().unwrap()
}

fn check_settled(members: &[Member], shape: &[SectionShape], standbys: u32, seed: u64) {
    let owners = owners(members);
    let total: usize = shape.iter().map(|section| section.tasks as usize).sum();
    assert_eq!(owners.len(), total, "seed {seed}");
    assert_eq!(members.iter().map(|it| it.owned.len()).sum::<usize>(), total, "seed {seed}");
    assert!(spread(members.iter().map(|it| it.owned.len())) <= 1, "seed {seed}");
    for section in 0..shape.len() {
        let count = |it: &Member| it.tasks().iter().filter(|task| task.section == section).count();
        assert!(spread(members.iter().map(count)) <= 1, "seed {seed}");
    }
    for (&task, &owner) in &owners {
        let follows = |member: &&Member| member.decision.standbys.contains(&task);
        let copies = members.iter().filter(follows).count();
        assert!(!follows(&&members[owner]), "seed {seed}");
        if shape[task.section].stores.is_empty() {
            assert_eq!(copies, 0, "seed {seed}");
        } else {
            assert!(copies >= (standbys as usize).min(members.len() - 1), "seed {seed}");
        }
        let owner = members[owner].application.profile.instance.as_ref();
        assert!(members.iter().all(|it| it.decision.owner_of(task) == owner), "seed {seed}");
    }
    if shape.iter().any(|section| !section.stores.is_empty()) {
        let is_idle = |it: &Member| it.owned.is_empty() && it.decision.standbys.is_empty();
        assert!(!members.iter().any(is_idle), "seed {seed}");
    }
}

#[test]
fn groups_settle_balanced_and_covered_and_no_task_moves_ahead_of_its_state() {
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let shape: Vec<_> = (0..random.usize(1..6))
            .map(|index| section(&format!("t{index}"), random.u32(1..13), random.bool()))
            .collect();
        let (standbys, records) = (random.u32(0..3), [5, LARGE][random.usize(0..2)]);
        let mut members = Vec::new();
        for _ in 0..10 {
            for _ in 0..random.usize(1..3) {
                if members.len() > 1 && random.u8(0..5) < 2 {
                    members.remove(random.usize(..members.len()));
                } else {
                    let place = random.usize(..=members.len());
                    members.insert(place, member(&shape, standbys, records));
                }
            }
            settle(&mut members, seed);
            check_settled(&members, &shape, standbys, seed);

            let settled = owners(&members);
            rebalance(&mut members);
            assert_eq!(owners(&members), settled, "seed {seed}: tasks moved for no reason");
        }
    }
}

#[test]
fn a_member_that_joins_or_leaves_moves_only_its_own_part_of_a_section() {
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let shape = [section("t", random.u32(1..40), true)];
        let mut members = vec![];
        members.resize_with(random.usize(1..8), || member(&shape, 0, 5));
        settle(&mut members, seed);

        let before = owners(&members);
        members.push(member(&shape, 0, 5));
        settle(&mut members, seed);
        let stayed =
            |(task, &owner): (&Task, &usize)| before[task] == owner || owner + 1 == members.len();
        assert!(owners(&members).iter().all(stayed), "seed {seed}");

        members.remove(random.usize(..members.len()));
        let before = owners(&members);
        settle(&mut members, seed);
        let after = owners(&members);
        assert!(before.iter().all(|(task, owner)| after[task] == *owner), "seed {seed}");
    }
}

#[test]
fn after_a_full_restart_tasks_return_to_the_state_on_disk() {
    let shape = [section("a", 7, true), section("b", 5, true)];
    let mut members = vec![];
    for _ in 0..3 {
        members.push(member(&shape, 0, LARGE));
        settle(&mut members, 0);
    }
    let before: Vec<_> = members.iter().map(Member::tasks).collect();
    members.iter_mut().for_each(|member| member.owned.clear());
    members.reverse();
    rebalance(&mut members);
    assert_eq!(members.iter().rev().map(Member::tasks).collect::<Vec<_>>(), before);
}

#[test]
fn two_topologies_never_run_at_once_and_the_majority_takes_over() {
    let (old, new) = ([section("a", 4, true)], [section("b", 4, true)]);
    let mut members = vec![member(&old, 0, 5), member(&old, 0, 5)];
    rebalance(&mut members);
    members.extend([member(&new, 0, 5), member(&new, 0, 5)]);
    rebalance(&mut members);
    let counts = |members: &[Member]| members.iter().map(|it| it.owned.len()).collect::<Vec<_>>();
    assert_eq!(counts(&members), [2, 2, 0, 0]);
    assert!(matches!(members[2].decision.verdict, Verdict::Waits(_)));

    members.remove(0);
    assert!(round(&mut members, &mut Handovers::new()));
    assert_eq!((counts(&members), &members[1].decision.verdict), (vec![0; 3], &Verdict::Succeeds));
    round(&mut members, &mut Handovers::new());
    assert_eq!(counts(&members), [0, 2, 2]);
}

#[test]
fn a_claim_is_granted_only_to_a_lone_member_and_then_keeps_the_others_out() {
    let shape = [section("a", 2, false)];
    let mut members = vec![member(&shape, 0, 0).claiming("a drain"), member(&shape, 0, 0)];
    rebalance(&mut members);
    let Verdict::Refused(why) = &members[0].decision.verdict else { panic!("granted") };
    assert!(why.starts_with("a drain needs the app to itself, but its group has 1 more member;"));
    assert_eq!(members[1].owned.len(), 2);

    members.pop();
    rebalance(&mut members);
    members[0].application.holds_claim = true;
    members.extend([member(&shape, 0, 0), member(&shape, 0, 0).claiming("a reset")]);
    rebalance(&mut members);
    let held = "the app is held for a drain".to_owned();
    let verdicts: Vec<_> = members.iter().map(|it| it.decision.verdict.clone()).collect();
    assert_eq!(verdicts, [Verdict::Admitted, Verdict::Waits(held.clone()), Verdict::Refused(held)]);
    assert_eq!(members[0].owned.len(), 2);
}

#[test]
fn a_member_of_a_newer_version_is_refused_and_stops_nobody_else() {
    let mut subscriptions = [Subscription::default(), Subscription::default()];
    subscriptions[0].user_data = Some(b"\x02"[..].into());
    subscriptions[1].user_data = Some(encode(&member(&[section("a", 2, false)], 0, 0).application));
    let shares = assign(&subscriptions, &[].into(), &mut Handovers::new());
    assert_eq!([0, 1].map(|index| shares[index].partitions.len()), [0, 2]);
    let verdict = Decision::decode(shares[0].user_data.as_ref()).unwrap().verdict;
    assert!(matches!(verdict, Verdict::Refused(why) if why.contains("needs a newer Millstream")));
}
