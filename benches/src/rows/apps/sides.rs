//! Runs one job over its whole input, on either side.

use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use millstream::prelude::*;
use tokio::runtime::Runtime;

use super::arena::{Arena, FreshApp, output_of};
use super::digest::Expected;
use super::peer::Peer;
use super::{NEXMARK, RECOVERY, edits, nexmark, state};
use crate::measure::{Sample, Side, Stopwatch};
use crate::process::{Running, run_timed, settle_disk, side_command};
use crate::{Options, Result};

const WARM_UP: Duration = Duration::from_secs(20);
/// Runs that are smaller still are for checking, not measuring.
const MAX_WARMED_SHRINK: u64 = 100;
/// A run that is cut off here fails its check.
const RUN_LIMIT: Duration = Duration::from_mins(20);

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) name: &'static str,
    /// How many its inputs hold.
    pub(super) records: u64,
    pub(super) expected: Expected,
    /// `None` leaves each side its defaults.
    pub(super) budget_bytes: Option<usize>,
}

impl Job {
    /// Millstream, and then Kafka Streams with its JVM warm. CPU time includes the broker's.
    pub(super) fn sides<'a>(self, options: &'a Options, target: f64) -> Result<Vec<Side<'a>>> {
        let arena = Arena::shared(options)?;
        let ours = move |app: &FreshApp<'_>| {
            let cpu_before = app.broker.server.cpu()?;
            let sample = run_timed(&mut command(NEXMARK.name, app, self.name, self.budget_bytes)?)?;
            let cpu_seconds = sample.cpu_seconds + app.broker.server.cpu()? - cpu_before;
            Ok(Sample { units: self.records as f64, cpu_seconds, ..sample })
        };
        let (mut peer, began) = (Peer::start(arena, self.name, self.budget_bytes)?, Instant::now());
        while options.shrink <= MAX_WARMED_SHRINK && began.elapsed() < WARM_UP {
            let app = arena.kafka.new_app()?;
            peer.run(&app, self.records, WARM_UP)?;
            app.delete()?;
        }
        let ours = move || self.checked(arena.ours.new_app()?, ours);
        let theirs = move || {
            self.checked(arena.kafka.new_app()?, |app| peer.run(app, self.records, RUN_LIMIT))
        };
        Ok(vec![Side::new("Millstream", ours), Side::new("Kafka Streams", theirs).target(target)])
    }

    fn checked(
        self,
        app: FreshApp<'_>,
        run: impl FnOnce(&FreshApp<'_>) -> Result<Sample>,
    ) -> Result<Sample> {
        settle_disk(app.state.path())?;
        let sample = run(&app)?;
        app.check(self.expected)?;
        app.delete().and(Ok(sample))
    }
}

/// The process that calls [`run_app`] or [`follow_input`], whichever is the side of `row`.
fn command(
    row: &str,
    app: &FreshApp<'_>,
    job: &str,
    budget_bytes: Option<usize>,
) -> Result<Command> {
    let address = app.broker.server.address();
    let mut command = side_command(row, &[&job, &address, &app.name, &app.state.path()])?;
    command.args(budget_bytes.map(|bytes| bytes.to_string()));
    Ok(command)
}

/// Starts our side of a job that runs until it is killed.
pub(super) fn start_ours(app: &FreshApp<'_>, job: &str) -> Result<Running> {
    let mut command = command(RECOVERY.name, app, job, None)?;
    Ok(Running(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?))
}

/// The same for Kafka Streams.
pub(super) fn start_theirs(arena: &Arena, app: &FreshApp<'_>, job: &str) -> Result<Peer> {
    let peer = Peer::start(arena, job, None)?;
    peer.begin(app, i64::MAX as u64, Duration::from_hours(24)).map(|()| peer)
}

async fn open(arguments: &[String]) -> Result<(App, Log)> {
    let [job, address, name, state, budget_bytes @ ..] = arguments else {
        return Err("wrong arguments".into());
    };
    let (log, mut app) = (Log::open(address.as_str()).await?, App::new(name));
    let output = output_of(name);
    app.state_directory(state).add(match job.as_str() {
        edits::JOB => edits::pipeline(&log, &output),
        state::JOB => state::pipeline(&log, &output),
        query => nexmark::pipeline(query, &log, &output)?,
    });
    if let [bytes] = budget_bytes {
        app.memory_budget(bytes.parse()?);
    }
    Ok((app, log))
}

/// Times an app from before it connects until it has committed everything and stopped.
pub(super) fn run_app(arguments: &[String]) -> Result<Sample> {
    let stopwatch = Stopwatch::start();
    Runtime::new()?.block_on(async {
        let (app, log) = open(arguments).await?;
        match app.run_to_end(&log).await?.late {
            0 => stopwatch.stop(0.0).with_own_peak(),
            late => Err(format!("{late} records were late").into()),
        }
    })
}

/// Runs an app until it is killed, or its parent has gone and so closed its standard input.
pub(super) fn follow_input(arguments: &[String]) -> Result<Sample> {
    let (stopwatch, runtime) = (Stopwatch::start(), Runtime::new()?);
    let orphaned = runtime.spawn_blocking(|| io::read_to_string(io::stdin()));
    let ran = runtime.block_on(async {
        let (app, log) = open(arguments).await?;
        app.run_until(&log, orphaned).await?;
        Ok(stopwatch.stop(0.0))
    });
    runtime.shutdown_background();
    ran
}
