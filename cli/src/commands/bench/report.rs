//! What a benchmark counts, and how it is shown.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

use crate::output::{Table, counted};

const MAX_LATENCY_MICROS: u64 = 3_600_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone)]
pub(super) struct Counts {
    pub(super) records: u64,
    pub(super) value_bytes: u64,
    latency_micros: Histogram<u64>,
}

impl Counts {
    pub(super) fn new() -> Self {
        let latency_micros = Histogram::new_with_max(MAX_LATENCY_MICROS, SIGNIFICANT_DIGITS);
        let latency_micros = latency_micros.expect("the bounds are valid");
        Self { records: 0, value_bytes: 0, latency_micros }
    }

    pub(super) fn add_latency(&mut self, micros: u64, records: u64) {
        self.latency_micros.saturating_record_n(micros, records);
    }

    pub(super) fn report(&self, elapsed: Duration) -> Report {
        let seconds = elapsed.as_secs_f64();
        let at = |quantile| self.latency_micros.value_at_quantile(quantile) as f64 / 1e3;
        let [p50, p95, p99, p999, max] = [0.5, 0.95, 0.99, 0.999, 1.0].map(at);
        Report {
            records: self.records,
            bytes: self.value_bytes,
            seconds,
            records_per_second: self.records as f64 / seconds,
            megabytes_per_second: self.value_bytes as f64 / 1e6 / seconds,
            latency_ms: (!self.latency_micros.is_empty()).then_some(Percentiles {
                p50,
                p95,
                p99,
                p999,
                max,
            }),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Report {
    records: u64,
    bytes: u64,
    seconds: f64,
    records_per_second: f64,
    megabytes_per_second: f64,
    latency_ms: Option<Percentiles>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p95: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} in {:.2} s: {} records/s, {:.1} MB/s",
            counted(self.records, "record"),
            self.seconds,
            HumanCount(self.records_per_second.round() as u64),
            self.megabytes_per_second
        )?;
        let Some(Percentiles { p50, p95, p99, p999, max }) = self.latency_ms else { return Ok(()) };
        let [p50, p95, p99, p999, max] = [p50, p95, p99, p999, max].map(|ms| format!("{ms:.2}"));
        let mut table = Table::new(["LATENCY", "P50", "P95", "P99", "P99.9", "MAX"]);
        table.row([&"ms", &p50, &p95, &p99, &p999, &max]);
        write!(f, "\n{table}")
    }
}
