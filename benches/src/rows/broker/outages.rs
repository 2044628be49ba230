//! How long writes wait when a node of three fails, or when each is restarted in turn.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use rustix::process::Signal;

use super::cluster::Cluster;
use super::steady::{Outcome, SteadyLoad};
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::server::{Kind, most_megabytes};
use crate::{Options, Result};

/// The load runs for one to two of these before a fault, which so falls anywhere between heartbeats.
const LEAD_IN: Duration = Duration::from_millis(500);

pub(super) fn failover(options: &Options) -> Result<Vec<Report>> {
    let (contenders, mut reports) = (start(options)?, Vec::new());
    for (fault, signal) in [("kill -9", Signal::KILL), ("SIGSTOP", Signal::STOP)] {
        for (victim, is_controller) in [("a leader", false), ("a leader and controller", true)] {
            let name = format!("From {fault} of {victim} until writes resume");
            let fail = |cluster: &mut Cluster| fail_one(cluster, signal, is_controller);
            reports.push(compare(name, &contenders, fail, options)?);
        }
    }
    Ok(reports)
}

pub(super) fn rolling_restart(options: &Options) -> Result<Vec<Report>> {
    let name = "The longest wait for a write during a rolling restart".to_owned();
    Ok(vec![compare(name, &start(options)?, restart_each, options)?])
}

fn fail_one(cluster: &mut Cluster, signal: Signal, is_controller: bool) -> Result<Outcome> {
    let load = SteadyLoad::start(cluster)?;
    std::thread::sleep(LEAD_IN.mul_f64(1.0 + fastrand::f64()));
    let controller = cluster.controller()?;
    let victim = if is_controller { controller } else { (controller + 1) % cluster.nodes.len() };
    if !load.is_led_by(victim) {
        return Err("a node leads none of a new topic's partitions".into());
    }
    if signal == Signal::KILL {
        cluster.nodes[victim].stop_with(signal)?;
        load.finish(cluster, |cluster| cluster.nodes[victim].launch())
    } else {
        cluster.nodes[victim].signal(signal)?;
        load.finish(cluster, |cluster| cluster.nodes[victim].signal(Signal::CONT))
    }
}

fn restart_each(cluster: &mut Cluster) -> Result<Outcome> {
    let load = SteadyLoad::start(cluster)?;
    for node in 0..cluster.nodes.len() {
        std::thread::sleep(LEAD_IN);
        cluster.nodes[node].stop()?;
        cluster.nodes[node].launch()?;
        cluster.await_in_sync()?;
    }
    load.finish(cluster, |_| Ok(()))
}

struct Contender {
    name: &'static str,
    cluster: RefCell<Cluster>,
}

fn start(options: &Options) -> Result<Vec<Contender>> {
    // Kafka's timeouts and start-up do not shrink, so a quick look leaves it out.
    let kafka = (options.shrink == 1).then_some(("Kafka", Kind::Kafka));
    let start = |(name, kind)| {
        Ok(Contender { name, cluster: RefCell::new(Cluster::start(kind, &options.scratch)?) })
    };
    [("Millstream", Kind::Millstream)].into_iter().chain(kafka).map(start).collect()
}

/// Times the longest wait of each round, and adds to each side's name how many writes failed.
fn compare(
    name: String,
    contenders: &[Contender],
    disturb: impl Fn(&mut Cluster) -> Result<Outcome>,
    options: &Options,
) -> Result<Report> {
    let counts = vec![(Cell::new(0), Cell::new(0)); contenders.len()];
    let disturb = &disturb;
    let sides = contenders.iter().zip(&counts).map(|(contender, (writes, failed_writes))| {
        Side::new(contender.name, move || {
            let mut cluster = contender.cluster.borrow_mut();
            let outcome = disturb(&mut cluster)?;
            writes.update(|count| count + outcome.writes);
            failed_writes.update(|count| count + outcome.failed_writes);
            Ok(Sample {
                units: 1.0,
                wall_seconds: outcome.longest_wait.as_secs_f64(),
                cpu_seconds: 0.0,
                peak_megabytes: most_megabytes(&cluster.nodes, "VmHWM")?,
            })
        })
    });
    let case = Case { name, unit: ONCE, clock: Clock::Wall, sides: sides.collect() };
    let mut report = case.measure(options)?;
    for (side, (writes, failed_writes)) in report.sides.iter_mut().zip(&counts) {
        side.side += &format!(": {} of {} writes failed", failed_writes.get(), writes.get());
    }
    Ok(report)
}
