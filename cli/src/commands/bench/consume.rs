//! `millstream bench consume`

use std::time::{Duration, Instant};

use bytes::Bytes;
use millstream_core::{KillSwitch, Sink};
use millstream_log::{Log, Raw, ReadOptions, Start, Until};

use super::report::{Counts, Report};
use super::{STAMP_BYTES, now_micros};
use crate::connection::parse_duration;
use crate::failure::Outcome;
use crate::output::Progress;
use crate::position::parse_start;
use crate::signals::Interrupt;

const RECORDS_PER_PROGRESS_STEP: u64 = 1024;

#[derive(clap::Args, Debug)]
pub(super) struct Range {
    /// Where to start, spelled as for `consume --from`
    #[arg(long, value_name = "POSITION", default_value = "beginning")]
    #[arg(allow_hyphen_values = true, value_parser = parse_start)]
    from: Start,
    /// Stop after this many records [default: at the current end, unless starting there]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
}

impl Range {
    pub(super) async fn run(
        self,
        log: &Log,
        topic: &str,
        interrupt: &Interrupt,
    ) -> Outcome<Report> {
        let follows = self.count.is_some() || self.duration.is_some() || self.from == Start::End;
        let options = ReadOptions::new(self.from);
        let options = if follows { options } else { options.until(Until::End) };
        let progress = Progress::of_records(self.count);
        let (bar, started, started_micros) = (progress.bar(), Instant::now(), now_micros());
        let count = move |mut counts: Box<Counts>, value: Bytes| {
            counts.records += 1;
            counts.value_bytes += value.len() as u64;
            if let Some(due) = stamp(&value).filter(|due| *due >= started_micros) {
                counts.add_latency(now_micros().saturating_sub(due), 1);
            }
            if counts.records.is_multiple_of(RECORDS_PER_PROGRESS_STEP) {
                bar.set_position(counts.records);
            }
            counts
        };
        let switch = KillSwitch::new();
        let values = log.topic(topic, Raw).values(options).shared_kill_switch(&switch);
        let values = values.take(self.count.unwrap_or(u64::MAX));
        let mut running = values.run_with(Sink::fold(Box::new(Counts::new()), count));
        tokio::select! {
            counts = &mut running => return Ok(counts?.report(started.elapsed())),
            () = tokio::time::sleep(self.duration.unwrap_or(Duration::MAX)) => {}
            () = interrupt.clone() => {}
        }
        switch.shutdown();
        Ok(running.await?.report(started.elapsed()))
    }
}

fn stamp(value: &[u8]) -> Option<u64> {
    str::from_utf8(value.get(..STAMP_BYTES)?).ok()?.parse().ok()
}
