//! Runs the sides of a case in turn, and sums up their samples.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{Options, Result, process};

/// The unit of work that is done once, whose time is shown instead of its rate.
pub(crate) const ONCE: &str = "time";

/// One run of one side, whose output has been checked.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    /// How much work it did, in the case's unit.
    pub(crate) units: f64,
    pub(crate) wall_seconds: f64,
    /// User and system time of all its processes.
    pub(crate) cpu_seconds: f64,
    #[serde(default)]
    pub(crate) peak_megabytes: f64,
}

/// Times part of this process.
pub(crate) struct Stopwatch {
    wall: Instant,
    cpu: Duration,
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { wall: Instant::now(), cpu: process_cpu() }
    }

    pub(crate) fn stop(self, units: f64) -> Sample {
        let wall_seconds = self.wall.elapsed().as_secs_f64();
        let cpu_seconds = (process_cpu() - self.cpu).as_secs_f64();
        Sample { units, wall_seconds, cpu_seconds, peak_megabytes: 0.0 }
    }
}

impl Sample {
    /// A time with no CPU or memory to it, for the unit [`ONCE`].
    pub(crate) fn delay(wall_seconds: f64) -> Self {
        Self { units: 1.0, wall_seconds, cpu_seconds: 0.0, peak_megabytes: 0.0 }
    }

    /// With this process's own peak. The one that its parent is told starts from the parent's.
    pub(crate) fn with_own_peak(self) -> Result<Self> {
        Ok(Self { peak_megabytes: process::megabytes(std::process::id(), "VmHWM")?, ..self })
    }
}

fn process_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

/// Which clock a case's ratios go by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Clock {
    Wall,
    Cpu,
}

pub(crate) struct Side<'a> {
    name: String,
    target: Option<f64>,
    run: Box<dyn FnMut() -> Result<Sample> + 'a>,
}

impl<'a> Side<'a> {
    pub(crate) fn new(name: &str, run: impl FnMut() -> Result<Sample> + 'a) -> Self {
        Self { name: name.to_owned(), target: None, run: Box::new(run) }
    }

    /// One whose rounds have been run already, because each gave several figures.
    pub(crate) fn of_samples(name: &str, samples: Vec<Sample>) -> Self {
        let mut samples = samples.into_iter();
        Self::new(name, move || Ok(samples.next().ok_or("it has had fewer rounds")?))
    }

    /// Millstream's rate should be at least `ratio` times this side's.
    pub(crate) fn target(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }
}

/// One piece of work, done by several sides. The first is Millstream.
pub(crate) struct Case<'a> {
    pub(crate) name: String,
    pub(crate) unit: &'static str,
    pub(crate) clock: Clock,
    pub(crate) sides: Vec<Side<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) case: String,
    pub(crate) unit: String,
    pub(crate) clock: Clock,
    pub(crate) sides: Vec<SideReport>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SideReport {
    pub(crate) side: String,
    pub(crate) per_second: Spread,
    pub(crate) per_cpu_second: Spread,
    pub(crate) peak_megabytes: f64,
    /// Millstream's rate over this side's, round by round.
    pub(crate) ratio: Option<Spread>,
    pub(crate) target: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Spread {
    #[serde(deserialize_with = "infinite_if_null")]
    pub(crate) median: f64,
    #[serde(deserialize_with = "infinite_if_null")]
    pub(crate) lowest: f64,
    #[serde(deserialize_with = "infinite_if_null")]
    pub(crate) highest: f64,
}

fn infinite_if_null<'de, D: serde::Deserializer<'de>>(
    json: D,
) -> std::result::Result<f64, D::Error> {
    Option::deserialize(json).map(|rate| rate.unwrap_or(f64::INFINITY))
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = values.collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, lowest: sorted[0], highest: sorted[last] }
    }

    fn geometric_mean(all: &[Self]) -> Self {
        let mean = |of: fn(&Self) -> f64| {
            (all.iter().map(|spread| of(spread).ln()).sum::<f64>() / all.len() as f64).exp()
        };
        let (lowest, highest) = (mean(|it| it.lowest), mean(|it| it.highest));
        Self { median: mean(|it| it.median), lowest, highest }
    }
}

impl Report {
    /// Sums up reports that have the same sides. `target` is for all sides but Millstream.
    pub(crate) fn geometric_mean(case: &str, reports: &[Self], target: f64) -> Self {
        let side = |(index, first): (usize, &SideReport)| {
            let all = || reports.iter().map(|report| &report.sides[index]);
            let mean = |of: fn(&SideReport) -> Option<Spread>| {
                Spread::geometric_mean(&Vec::from_iter(all().filter_map(of)))
            };
            SideReport {
                side: first.side.clone(),
                per_second: mean(|side| Some(side.per_second)),
                per_cpu_second: mean(|side| Some(side.per_cpu_second)),
                peak_megabytes: all().map(|side| side.peak_megabytes).fold(0.0, f64::max),
                ratio: first.ratio.map(|_| mean(|side| side.ratio)),
                target: first.ratio.map(|_| target),
            }
        };
        let Self { ref unit, clock, ref sides, .. } = reports[0];
        Self {
            case: case.into(),
            unit: unit.clone(),
            clock,
            sides: sides.iter().enumerate().map(side).collect(),
        }
    }
}

impl Sample {
    fn rate(&self, clock: Clock) -> f64 {
        self.units / if clock == Clock::Wall { self.wall_seconds } else { self.cpu_seconds }
    }
}

impl Case<'_> {
    pub(crate) fn measure(self, options: &Options) -> Result<Report> {
        self.measure_rounds(options.rounds)
    }

    pub(crate) fn measure_rounds(mut self, rounds: u32) -> Result<Report> {
        let mut samples = vec![Vec::new(); self.sides.len()];
        for round in 1..=rounds {
            eprintln!("{}: round {round} of {rounds}", self.name);
            for (side, samples) in self.sides.iter_mut().zip(&mut samples) {
                samples.push((side.run)().map_err(|error| format!("{}: {error}", side.name))?);
            }
        }
        let (ours, clock) = (&samples[0], self.clock);
        let report = |(index, (side, theirs)): (usize, (Side<'_>, &Vec<Sample>))| {
            let ratios = ours.iter().zip(theirs).map(|(a, b)| a.rate(clock) / b.rate(clock));
            SideReport {
                side: side.name,
                per_second: Spread::of(theirs.iter().map(|sample| sample.rate(Clock::Wall))),
                per_cpu_second: Spread::of(theirs.iter().map(|sample| sample.rate(Clock::Cpu))),
                peak_megabytes: Spread::of(theirs.iter().map(|sample| sample.peak_megabytes))
                    .highest,
                ratio: (index > 0).then(|| Spread::of(ratios)),
                target: side.target,
            }
        };
        let sides = self.sides.into_iter().zip(&samples).enumerate().map(report).collect();
        Ok(Report { case: self.name, unit: self.unit.into(), clock, sides })
    }
}
