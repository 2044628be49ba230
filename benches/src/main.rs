//! Runs rows of the benchmark table and prints them. `scripts/bench` builds and starts it.

mod chart;
mod measure;
mod process;
mod results;
mod rows;
mod server;
mod table;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use millstream::BoxError;

type Result<T> = std::result::Result<T, BoxError>;

/// Measures Millstream beside its peers and limits. Sides alternate, and each figure is a median.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Options {
    /// The rows to run [default: all]
    #[arg(value_parser = rows::names())]
    rows: Vec<String>,
    /// Prints JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Keeps each row's result there, and runs only the rows that have none
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    /// Also draws the ratios that have targets, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// How often each side runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divides every workload by this, for a quick look
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    shrink: u64,
    /// One day of wiki edits, as JSON Lines, for the edits row [default: a made-up day]
    #[arg(long, value_name = "FILE")]
    edits: Option<PathBuf>,
    /// Where to put data, which must be on the disk to be measured
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir())]
    scratch: PathBuf,
    /// Runs one side of a row in this process: the row's name, then its own arguments
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    side: Vec<String>,
    /// Started by the first row that runs an app, and shared by the rest.
    #[arg(skip)]
    arena: OnceCell<rows::Arena>,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    if let [row, arguments @ ..] = &options.side[..] {
        let row = rows::ALL.iter().find(|known| known.name == row).ok_or("no such row")?;
        println!("{}", serde_json::to_string(&(row.side)(arguments)?)?);
        return Ok(());
    }
    let mut reports = Vec::new();
    for row in rows::ALL {
        if options.rows.is_empty() || options.rows.iter().any(|name| name == row.name) {
            reports.extend(results::of(row, options)?);
        }
    }
    if options.json {
        println!("{}", serde_json::to_string_pretty(&reports)?);
    } else {
        print!("{}", table::render(&reports));
    }
    if let Some(file) = &options.chart {
        let unwritable = |cause| format!("{}: {cause}", file.display());
        std::fs::write(file, chart::render(&reports)).map_err(unwritable)?;
    }
    Ok(())
}
