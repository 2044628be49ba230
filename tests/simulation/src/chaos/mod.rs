//! Random faults under load, judged by the history of what the clients were told.

mod faults;
mod load;
mod plan;
mod readers;
mod run;
mod writers;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use millstream_history::Totals;
use parking_lot::Mutex;

use crate::world::simulate;

/// Unoptimized, each takes about ten seconds.
const DEFAULT_SEEDS: Range<u64> = 0..4;
const SEEDS_THAT_ONCE_FAILED: &[u64] =
    &[26, 54, 107, 233, 299, 329, 390, 448, 476, 563, 581, 973, 2021];

/// `SEEDS` is one seed, or a range such as `0..10000`, which the seeds that once failed then join.
fn chosen_seeds() -> BTreeSet<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return DEFAULT_SEEDS.collect() };
    let number = |text: &str| text.parse::<u64>().expect("write a seed, or FIRST..END");
    let Some((first, end)) = text.split_once("..") else { return [number(&text)].into() };
    (number(first)..number(end)).chain(SEEDS_THAT_ONCE_FAILED.iter().copied()).collect()
}

/// Runs each seed on a thread named after it, as many at once as there are cores.
fn check_seeds(seeds: impl Iterator<Item = u64> + Send) {
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let [runs, sends, transactions] = [const { AtomicU64::new(0) }; 3];
    let work = || {
        while let Some(seed) = { seeds.lock().next() } {
            let thread = std::thread::Builder::new().name(format!("seed {seed}"));
            let run = thread.spawn(move || simulate(seed, run::run()).check().totals).unwrap();
            let totals = run.join().inspect_err(|_| failed.lock().push(seed));
            let Totals { acknowledged_sends, committed_transactions, .. } =
                totals.unwrap_or_default();
            runs.fetch_add(1, Ordering::Relaxed);
            sends.fetch_add(acknowledged_sends as u64, Ordering::Relaxed);
            transactions.fetch_add(committed_transactions as u64, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    println!(
        "{runs:?} seeds, {sends:?} acknowledged sends, {transactions:?} committed transactions"
    );
    let failed = failed.into_inner();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; replay one with SEEDS and MILLSTREAM_LOG_LEVEL=info"
    );
}

#[test]
fn random_faults_lose_nothing() {
    check_seeds(chosen_seeds().into_iter());
}

#[cfg(tokio_unstable)]
#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [3, 3, 5].map(|seed| simulate(seed, run::run()).operations());
    assert!(first == again && first != other);
}
