//! A pipeline that drops, reorders and batches records never commits past one that it has yet to
//! process, whenever it is killed.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use fastrand::Rng;
use millstream_core::{Sink, Source, testkit};
use millstream_log::*;
use tokio::time::sleep;

use crate::fixture::*;

const PARTITIONS: u32 = 3;
const SIGKILL: i32 = 9;
/// Makes a copy of this test binary the pipeline to kill, on the log at this path.
const VICTIM_LOG: &str = "MILLSTREAM_TEST_VICTIM_LOG";

fn is_kept(number: &u64) -> bool {
    !number.is_multiple_of(5)
}

/// A member of the group, up to its sink. `seed` picks its sizes and delays.
fn batches(fixture: &Fixture, seed: u64) -> Source<Vec<u64>> {
    let mut random = Rng::with_seed(seed);
    let interval = Duration::from_millis(random.u64(1..30));
    let boundary =
        |source: Source<_>, wanted| if wanted { source.async_boundary() } else { source };
    let kept = fixture.topic().values(to_end(fixture.member().commit_interval(interval)));
    let kept = boundary(kept.filter(is_kept), random.u8(..4) == 0);
    let reordered = kept.map_async_unordered(random.usize(2..16), move |number| async move {
        sleep(Duration::from_millis(Rng::with_seed(seed ^ number).u64(..10))).await;
        number
    });
    boundary(reordered, random.u8(..4) == 0)
        .grouped_within(random.usize(2..30), Duration::from_millis(random.u64(1..40)))
}

/// A sink that takes a while over each batch, and has processed it only then.
fn processing(done: impl Fn(u64) + Clone + Send + Sync + 'static) -> Sink<Vec<u64>> {
    Sink::for_each_async(2, move |batch: Vec<u64>| {
        let done = done.clone();
        async move {
            sleep(Duration::from_millis(batch[0] % 7)).await;
            batch.into_iter().for_each(done);
        }
    })
}

/// Checks the group's offsets against what is processed, and counts the records behind them.
async fn check(fixture: &Fixture, processed: &Seen, seed: u64) -> Outcome<u64> {
    let (committed, processed) =
        (fixture.committed().await?, BTreeSet::from_iter(processed.sorted()));
    for (partition, next) in committed.iter() {
        let behind = (0..next).map(|offset| offset * u64::from(PARTITIONS) + u64::from(partition));
        let lost = behind.filter(is_kept).find(|number| !processed.contains(number));
        assert_eq!(lost, None, "seed {seed}: committed {committed}, past an unprocessed record");
    }
    Ok(committed.iter().map(|(_, next)| next).sum())
}

/// Kills one or two members until the group is through. Gives how many kills left it part of the
/// way, with records processed but not committed.
async fn kill_in_process(seed: u64) -> Outcome<u32> {
    const RECORDS: u64 = 600;
    let (fixture, processed) = (Fixture::in_memory().await, Seen::default());
    fixture.numbers(PARTITIONS, 0..RECORDS).await?;
    let (mut random, mut telling_kills) = (Rng::with_seed(seed), 0);
    let start = |seed| {
        let processed = processed.clone();
        let sink = processing(move |number| processed.add(number));
        batches(&fixture, seed).kill_switch().to(sink).start()
    };
    // It is slow enough to still be at work through the rebalances that the others cause.
    let rival = seed.is_multiple_of(3).then(|| {
        let processed = processed.clone();
        let slowly = batches(&fixture, seed).throttle(5, Duration::from_secs(1));
        slowly.run_with(processing(move |number| processed.add(number)))
    });
    let longest_life_ms = if rival.is_some() { 1500 } else { 100 };
    for _ in 0..1000 {
        let (switch, running) = start(random.u64(..))?;
        sleep(Duration::from_millis(random.u64(..longest_life_ms))).await;
        if random.bool() {
            switch.abort("killed");
            _ = running.await;
        } else {
            drop(running);
        }
        // Commits that were on their way land meanwhile.
        sleep(Duration::from_millis(100)).await;
        let committed = check(&fixture, &processed, seed).await?;
        if committed == RECORDS {
            return Ok(telling_kills);
        }
        let distinct = BTreeSet::from_iter(processed.sorted()).len() as u64;
        telling_kills += u32::from(committed > 0 && distinct > committed * 4 / 5 + 3);
    }
    Err(format!("seed {seed}: the group makes no progress").into())
}

#[test]
fn killed_in_process() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..50".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS looks like 0..100");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let kills: u32 = seeds.clone().map(|seed| testkit::run(kill_in_process(seed)).unwrap()).sum();
    println!("{kills} kills came between a record's processing and its commit");
    assert!(kills as usize >= seeds.count());
}

/// Processes a number by printing it. It stops by itself at the topic's end.
async fn be_the_victim(log: &str) -> Outcome {
    let (fixture, seed) = (Fixture::on(Log::open(log).await?), std::env::var("SEEDS")?.parse()?);
    let print = |number| std::io::stdout().write_all(format!("\n={number}\n").as_bytes()).unwrap();
    Ok(batches(&fixture, seed).run_with(processing(print)).await?)
}

/// Starts a victim, and kills it a moment after it has processed a seeded number of records.
/// Returns whether it was still running then.
fn kill_a_victim(log: &Path, seed: u64, processed: &Seen) -> Outcome<bool> {
    let mut random = Rng::with_seed(seed);
    let mut victim = Command::new(std::env::current_exe()?)
        .args(["--exact", "kills::killed_with_sigkill", "--nocapture"])
        .env(VICTIM_LOG, log)
        .env("SEEDS", seed.to_string())
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut numbers = lines.filter_map(|line| line.strip_prefix('=')?.parse().ok());
    numbers.by_ref().take(random.usize(1..120)).for_each(|number| processed.add(number));
    std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
    victim.kill()?;
    let status = victim.wait()?;
    numbers.for_each(|number| processed.add(number));
    assert!(status.success() || status.signal() == Some(SIGKILL), "seed {seed}: {status}");
    Ok(!status.success())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn killed_with_sigkill() -> Outcome {
    const RECORDS: u64 = 9000;
    if let Ok(log) = std::env::var(VICTIM_LOG) {
        return be_the_victim(&log).await;
    }
    let (directory, processed) = (tempfile::tempdir()?, Seen::default());
    let open = async || Log::open(directory.path()).await.map(Fixture::on);
    let mut fixture = open().await?;
    fixture.numbers(PARTITIONS, 0..RECORDS).await?;
    let mut kills = 0;
    for seed in 0..30 {
        // An odd victim owns the log, so that its broker dies with it. An even one attaches.
        let is_owner = seed % 2 == 1;
        if is_owner {
            fixture.log.close().await?;
        }
        kills += u32::from(kill_a_victim(directory.path(), seed, &processed)?);
        if is_owner {
            fixture = open().await?;
        }
        check(&fixture, &processed, seed).await?;
    }
    let committed = check(&fixture, &processed, 30).await?;
    println!("{kills} kills, with {committed} of {RECORDS} records committed");
    assert!(kills >= 10 && committed > 0);

    let rest = fixture.topic().values(to_end(fixture.member()));
    rest.run_with(processed.sink()).await?;
    assert_eq!(check(&fixture, &processed, 30).await?, RECORDS);
    Ok(())
}
