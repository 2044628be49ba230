//! Several processes on one directory.

use rustix::process::Signal;

use crate::harness::{TestLog, Writer};

const KILLS: u64 = 6;

fn kill_owners_under_two_writers(log: &TestLog, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut written = Vec::new();
    for round in 0..KILLS {
        let owner = log.spawn_owner();
        let names = ["a", "b"].map(|writer| format!("{writer}{round}"));
        let writers = names.clone().map(|name| (Writer::start(log, "produce t", &name), name));
        let mut awaited = [random.u32(1..2000), random.u32(1..2000)];
        while awaited != [0, 0] {
            let line = owner.line();
            if let Some(writer) = names.iter().position(|name| line.starts_with(name)) {
                awaited[writer] = awaited[writer].saturating_sub(1);
            }
        }
        assert_eq!(owner.stop(Signal::KILL).status, None);
        written.extend(writers.map(|(writer, name)| (name, writer.finish())));
    }
    let values = log.values("t");
    for (name, count) in written {
        let found =
            values.iter().filter_map(|line| line.strip_prefix(&name)?.trim().parse::<u64>().ok());
        assert!(found.eq(0..count), "seed {seed}: {name} lost, repeated or reordered records");
    }
}

#[test]
fn killing_the_owner_loses_and_repeats_nothing() {
    kill_owners_under_two_writers(&TestLog::new(), 1);
}

#[test]
fn killing_the_owner_loses_and_repeats_nothing_under_a_long_path() {
    kill_owners_under_two_writers(&TestLog::named(&"p".repeat(200)), 2);
}

#[test]
fn a_follower_outlives_its_owner() {
    let log = TestLog::new();
    let owner = log.spawn_owner();
    let follower = log.spawn("consume t");
    assert_eq!(follower.line(), "ready");
    owner.stop(Signal::KILL);
    log.run_with("produce t", "after").succeeded();
    assert_eq!(follower.line(), "after");
    assert_eq!(follower.stop(Signal::INT).succeeded().cursor(), "0:2");
}

#[test]
fn a_stopped_owner_is_named_and_never_displaced() {
    let log = TestLog::new();
    let owner = log.spawn_owner();
    let mut attached = log.spawn("produce t --timeout 3s");
    attached.write("before\n");
    assert_eq!(owner.line(), "before");

    owner.signal(Signal::STOP);
    let pid = format!("pid {}", owner.pid());
    log.run("topic list --timeout 500ms").failed(1, &pid);
    attached.write("during\n");
    attached.wait().failed(1, &pid);

    owner.signal(Signal::CONT);
    log.run_with("produce t", "after").succeeded();
    while owner.line() != "after" {}
}

#[test]
fn racing_creators_share_one_log() {
    let log = TestLog::named("new/nested/log");
    let mut racers: Vec<_> = (0..6).map(|_| log.spawn("produce t")).collect();
    racers.iter_mut().for_each(|racer| racer.write("x\n"));
    racers.into_iter().for_each(|racer| drop(racer.wait().succeeded()));
    assert_eq!(log.values("t"), ["x"; 6]);
}
