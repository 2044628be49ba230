//! `kill -9` of an app with a gigabyte of state, and how long until it has new output.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::StreamExt;
use millstream::prelude::*;
use millstream::{BigEndian, SourceStream};

use super::arena::{Arena, Broker, FreshApp, output_of};
use super::sides;
use super::state::{JOB, ROW_BYTES, key_of, touch};
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::process::{self, Running, settle_disk};
use crate::{Options, Result};

const STATE_BYTES: u64 = 1_000_000_000;
/// One row in this many is updated just before each kill, so that the app has unflushed writes.
const BUSY_SHARE: u64 = 50;
/// Enough to reach every partition.
const PROBED_ROWS: u64 = 32;
const OUTPUT_TIMEOUT: Duration = Duration::from_mins(5);

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let (arena, rows) = (Arena::shared(options)?, STATE_BYTES / ROW_BYTES / options.shrink);
    let start_ours = |app: &FreshApp<'_>| sides::start_ours(app, JOB);
    let start_theirs = |app: &FreshApp<'_>| Ok(sides::start_theirs(arena, app, JOB)?.jvm);
    eprintln!("recovery: building {rows} rows of state");
    let mut ours = Victim::start(&arena.ours, rows, &start_ours)?;
    let mut theirs = Victim::start(&arena.kafka, rows, &start_theirs)?;
    let sides = vec![
        Side::new("Millstream", || ours.kill_and_restart()),
        Side::new("Kafka Streams", || theirs.kill_and_restart()).target(10.0),
    ];
    let megabytes = rows * ROW_BYTES / 1_000_000;
    let name = format!("`kill -9` to first new output, {megabytes} MB of state");
    let report = Case { name, unit: ONCE, clock: Clock::Wall, sides }.measure(options)?;
    ours.delete().and(theirs.delete())?;
    arena.unload(JOB).and(Ok(vec![report]))
}

type Starter<'a> = &'a dyn Fn(&FreshApp<'_>) -> Result<Running>;

/// A running app, whose committed output is followed.
struct Victim<'a> {
    process: Running,
    app: FreshApp<'a>,
    start: Starter<'a>,
    output: SourceStream<Keyed<u64, u64>>,
    rows: u64,
    /// How often each key has been touched.
    touches: HashMap<u64, u64>,
}

impl<'a> Victim<'a> {
    fn start(broker: &'a Broker, rows: u64, start: Starter<'a>) -> Result<Self> {
        broker.create(JOB)?;
        let app = broker.new_app()?;
        let counts = broker.log.topic(&output_of(&app.name), BigEndian).keys(BigEndian);
        let output =
            broker.runtime.block_on(async { counts.keyed(Start::Beginning).into_stream() });
        let (process, touches) = (start(&app)?, HashMap::new());
        let mut victim = Self { process, app, start, output, rows, touches };
        victim.touch(0..rows)?;
        victim.expect_counts(rows)?;
        Ok(victim)
    }

    fn touch(&mut self, rows: Range<u64>) -> Result<()> {
        rows.clone().for_each(|row| *self.touches.entry(key_of(row)).or_default() += 1);
        self.app.broker.append(JOB, rows.map(touch))
    }

    /// Waits for this many outputs. A count that is wrong shows state lost, or input repeated.
    fn expect_counts(&mut self, outputs: u64) -> Result<()> {
        let checked = async {
            for _ in 0..outputs {
                let (key, count) = self.output.next().await.ok_or("no more output")??.into_parts();
                let touches = self.touches.get(&key).copied().unwrap_or(0);
                if count != touches {
                    return Err(format!("key {key} has {touches} touches, not {count}").into());
                }
            }
            Ok(())
        };
        let in_time = async { tokio::time::timeout(OUTPUT_TIMEOUT, checked).await };
        self.app.broker.runtime.block_on(in_time).map_err(|_| "the app's output did not come")?
    }

    fn kill_and_restart(&mut self) -> Result<Sample> {
        settle_disk(self.app.state.path())?;
        let busy_rows = self.rows / BUSY_SHARE;
        self.touch(0..busy_rows)?;
        self.expect_counts(busy_rows)?;

        let broker = &self.app.broker.server;
        let (killed, cpu_before) = (Instant::now(), broker.cpu()?);
        self.process.0.kill()?;
        self.process.0.wait()?;
        self.process = (self.start)(&self.app)?;
        self.touch(self.rows - PROBED_ROWS..self.rows)?;
        self.expect_counts(1)?;
        let (wall_seconds, pid) = (killed.elapsed().as_secs_f64(), self.process.0.id());
        let cpu_seconds = process::cpu_seconds(pid)? + broker.cpu()? - cpu_before;
        let peak_megabytes = process::megabytes(pid, "VmHWM")?;
        self.expect_counts(PROBED_ROWS - 1)?;
        Ok(Sample { units: 1.0, wall_seconds, cpu_seconds, peak_megabytes })
    }

    fn delete(self) -> Result<()> {
        drop((self.process, self.output));
        self.app.delete()
    }
}
