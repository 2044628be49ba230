//! Keeps each row's result, so that a long run can be resumed.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::measure::Report;
use crate::rows::Row;
use crate::{Options, Result};

#[derive(Serialize, Deserialize)]
struct Kept {
    rounds: u32,
    shrink: u64,
    reports: Vec<Report>,
}

/// The row's reports from one run: an earlier one of the same size if that was kept, or else a new one.
pub(crate) fn of(row: &Row, options: &Options) -> Result<Vec<Report>> {
    let Some(directory) = &options.results else { return (row.run)(options) };
    let (file, &Options { rounds, shrink, .. }) =
        (directory.join(format!("{}.json", row.name)), options);
    fs::create_dir_all(directory).map_err(|cause| format!("{}: {cause}", directory.display()))?;
    let kept = fs::read(&file).ok().and_then(|json| serde_json::from_slice::<Kept>(&json).ok());
    if let Some(kept) = kept.filter(|it| (it.rounds, it.shrink) == (rounds, shrink)) {
        eprintln!("{}: taken from {}", row.name, file.display());
        return Ok(kept.reports);
    }
    let kept = Kept { rounds, shrink, reports: (row.run)(options)? };
    fs::write(file, serde_json::to_vec_pretty(&kept)?)?;
    Ok(kept.reports)
}
