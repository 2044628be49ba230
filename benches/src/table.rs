//! Prints reports as a Markdown table.

use crate::measure::{Clock, ONCE, Report, SideReport, Spread};

const HEADINGS: [&str; 7] = [
    "Work",
    "Side",
    "Per second, or time",
    "Per CPU-second, or CPU",
    "Peak MB",
    "Ours to theirs",
    "Target",
];

pub(crate) fn render(reports: &[Report]) -> String {
    let mut lines = vec![HEADINGS.map(String::from)];
    for report in reports {
        lines.extend(report.sides.iter().map(|side| cells(report, side)));
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| width(column).unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let padded = |line: &[String; HEADINGS.len()]| {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(padded).collect()
}

fn cells(report: &Report, side: &SideReport) -> [String; HEADINGS.len()] {
    let clock = if report.clock == Clock::Cpu { " by CPU" } else { "" };
    let (rate, cpu_rate) = (side.per_second, side.per_cpu_second.median);
    let (work, wall, cpu) = if report.unit == ONCE {
        let [median, lowest, highest] = [rate.median, rate.highest, rate.lowest].map(|it| 1e3 / it);
        let wall = spread(Spread { median, lowest, highest }, " ms");
        (report.case.clone(), wall, figure(1e3 / cpu_rate) + " ms")
    } else {
        (format!("{} ({})", report.case, report.unit), spread(rate, ""), figure(cpu_rate))
    };
    let verdict = |(target, ratio): (f64, Spread)| {
        format!("{target}× {}", if ratio.median >= target { "met" } else { "missed" })
    };
    [
        if side.ratio.is_none() { work } else { String::new() },
        side.side.clone(),
        wall,
        // A server's CPU time is counted in ticks, of which there may have been none.
        if cpu_rate.is_finite() { cpu } else { String::new() },
        if side.peak_megabytes > 0.0 {
            format!("{:.0}", side.peak_megabytes)
        } else {
            String::new()
        },
        side.ratio.map(|ratio| spread(ratio, "×") + clock).unwrap_or_default(),
        side.target.zip(side.ratio).map(verdict).unwrap_or_default(),
    ]
}

fn spread(Spread { median, lowest, highest }: Spread, suffix: &str) -> String {
    format!("{}{suffix} ({}–{})", figure(median), figure(lowest), figure(highest))
}

/// About three significant digits.
pub(crate) fn figure(value: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e4, "k")];
    let (value, prefix) = match prefixes.into_iter().find(|&(from, _)| value >= from) {
        Some((_, "k")) => (value / 1e3, "k"),
        Some((scale, prefix)) => (value / scale, prefix),
        None => (value, ""),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}{prefix}")
}
