//! Printing the totals.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};

use millstream::Summary;
use millstream::prelude::*;
use serde::Serialize;

use crate::Totals;

type Table = BTreeMap<Windowed<String>, Totals>;

#[derive(Serialize)]
struct Row<'a> {
    channel: &'a str,
    hour: Timestamp,
    #[serde(flatten)]
    totals: &'a Totals,
}

/// Prints the latest totals of each channel and hour, and what the app left out.
pub(crate) async fn print(
    updates: Source<Keyed<Windowed<String>, Totals>>,
    summary: &Summary,
) -> Result<(), Error> {
    let latest = Sink::fold(Table::new(), |mut table, update: Keyed<_, _>| {
        table.extend([update.into_parts()]);
        table
    });
    match write_table(&updates.run_with(latest).await?) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    for (count, what) in [
        (summary.late, "edits left out for being over a minute late"),
        (summary.dead_letters, "records sent to the dead-letter topic"),
        (summary.restored, "changelog records replayed to restore state"),
    ] {
        if count > 0 {
            eprintln!("{what}: {count}");
        }
    }
    Ok(())
}

fn write_table(table: &Table) -> io::Result<()> {
    let on_terminal = io::stdout().is_terminal();
    let mut output = BufWriter::new(io::stdout().lock());
    if on_terminal {
        writeln!(output, "{:<20}  {:<24} {:>7} {:>10}", "HOUR", "CHANNEL", "EDITS", "ADDED")?;
    }
    for (window, totals @ Totals { edits, added }) in table {
        let (hour, channel) = (window.start(), window.key());
        if on_terminal {
            let channel = channel.escape_debug().to_string();
            writeln!(output, "{hour:<20}  {channel:<24} {edits:>7} {added:>10}")?;
        } else {
            writeln!(output, "{}", serde_json::to_string(&Row { channel, hour, totals })?)?;
        }
    }
    output.flush()
}
