//! Draws each ratio that has a target, on a logarithmic scale.

use std::fmt::Write;

use crate::measure::{Clock, Report, SideReport, Spread};
use crate::table::figure;

const LABEL_WIDTH: f64 = 620.0;
const SCALE_WIDTH: f64 = 330.0;
const WIDTH: f64 = LABEL_WIDTH + SCALE_WIDTH + 70.0;
const HEADING_HEIGHT: f64 = 56.0;
const LINE_HEIGHT: f64 = 20.0;
const TICKS: [f64; 7] = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];
const MET: &str = "#2b7bba";
const MISSED: &str = "#d9730d";

fn x_of(ratio: f64) -> f64 {
    let [lowest, .., highest] = TICKS;
    LABEL_WIDTH + SCALE_WIDTH * (ratio.clamp(lowest, highest) / lowest).log(highest / lowest)
}

fn label(report: &Report, side: &SideReport) -> String {
    let clock = if report.clock == Clock::Cpu { ", by CPU" } else { "" };
    let text = format!("{} · {}{clock}", report.case, side.side);
    text.replace('`', "").replace('&', "&amp;").replace('<', "&lt;")
}

pub(crate) fn render(reports: &[Report]) -> String {
    let sides = reports.iter().flat_map(|report| report.sides.iter().map(move |it| (report, it)));
    let lines = Vec::from_iter(
        sides.filter_map(|(report, side)| Some((label(report, side), side.ratio?, side.target?))),
    );
    let height = HEADING_HEIGHT + LINE_HEIGHT * (lines.len() as f64 + 0.5);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="20" font-size="14">Millstream's speed over the other side's: the median, <tspan fill="{MET}">met</tspan> or <tspan fill="{MISSED}">missed</tspan>, with its range. The upright bar is the target.</text>
"##
    );
    for tick in TICKS {
        let (x, top) = (x_of(tick), HEADING_HEIGHT - 8.0);
        let colour = if tick == 1.0 { "#888" } else { "#e4e4e4" };
        _ = writeln!(
            svg,
            r#"<path d="M{x:.0} {top}V{height}" stroke="{colour}"/><text x="{x:.0}" y="{top}" dy="-5" text-anchor="middle">{tick}×</text>"#
        );
    }
    for (index, (label, Spread { median, lowest, highest }, target)) in
        lines.into_iter().enumerate()
    {
        let y = HEADING_HEIGHT + LINE_HEIGHT * (index as f64 + 0.5);
        let (colour, ratio) = (if median >= target { MET } else { MISSED }, figure(median));
        let [median, lowest, highest, target] = [median, lowest, highest, target].map(x_of);
        _ = writeln!(
            svg,
            r##"<g transform="translate(0 {y})"><text x="{LABEL_WIDTH}" dx="-10" y="4" text-anchor="end">{label}</text><path d="M{lowest:.0} 0H{highest:.0}" stroke="{colour}" stroke-width="2"/><circle cx="{median:.0}" r="4" fill="{colour}"/><path d="M{target:.0} -7v14" stroke="#000"/><text x="{WIDTH}" dx="-10" y="4" text-anchor="end">{ratio}×</text></g>"##
        );
    }
    svg + "</svg>\n"
}
