//! `kill -9` of each broker of three in turn, under the running app.

use super::*;
use crate::cluster::{Cluster, NODES};

/// Each node is killed once for the rest of a run, and once to come straight back.
const KILLS: usize = 2 * NODES;
const MAX_ATTEMPTS: u64 = 5;

/// Gives the app its input in parts, and kills a node during the run on each. Returns which kills
/// came after the app had begun to write and before it had any result to print.
fn through_kills(input: &Input, seed: u64) -> Vec<bool> {
    let (mut cluster, mut random) = (Cluster::start(), fastrand::Rng::with_seed(seed));
    let job = Job { log: cluster.bootstrap(), ..Job::embedded() }.with_partitions(4);
    // Creates the topics, so that what grows below is the app's output.
    run(&mut job.edits(), 0);
    let (output, mut hits) = (job.scratch.path().join("output"), Vec::new());
    for (turn, part) in input.lines.chunks(input.lines.len().div_ceil(KILLS)).enumerate() {
        let (victim, comes_straight_back) = (turn % NODES, turn >= NODES);
        append(&job, part);
        cluster.await_in_sync();
        let mut edits = job.edits();
        edits.stdout(fs::File::create(&output).unwrap());
        let bytes = 1 << random.u32(14..18);
        let mut app = start_and_await_growth(&mut edits, &cluster.data(victim), bytes);
        cluster.kill(victim);
        hits.push(size_of(&output) == 0);
        if comes_straight_back {
            cluster.spawn(victim);
        }
        assert!(app.0.wait().unwrap().success(), "the app failed in turn {turn} of seed {seed}");
        if !comes_straight_back {
            cluster.spawn(victim);
        }
    }
    let stdout = fs::read_to_string(output).unwrap();
    assert_same(&Printed { stdout, stderr: format!("seed {seed}") }, &input.expected);
    fs::remove_dir_all(job.state()).unwrap();
    assert_same(&run(&mut job.edits(), 0), &input.expected);
    hits
}

#[test]
#[ignore = "needs the Wikipedia edits"]
fn real_edits_give_the_expected_rows_while_three_brokers_are_killed_in_turn() {
    let input = Input::wikipedia();
    // On a busy machine the app can finish before a kill, which then proves nothing.
    let mut attempts = (0..MAX_ATTEMPTS).map(|seed| through_kills(&input, seed));
    assert!(attempts.any(|hits| hits == [true; KILLS]), "the app kept finishing before a kill");
}
