//! Runs each side in a process of its own, so that its CPU time and memory are its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use wait4::Wait4;

use crate::Result;
use crate::measure::Sample;

const SETTLE_MEBIBYTES: usize = 256;

/// A program that has run and succeeded.
pub(crate) struct Finished {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// All of its life, with `units` left at 0.
    pub(crate) usage: Sample,
}

pub(crate) fn run(command: &mut Command) -> Result<Finished> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let started = Instant::now();
    let ended = command.spawn().map_err(|cause| format!("{command:?}: {cause}"))?.wait4()?;
    let usage = Sample {
        units: 0.0,
        wall_seconds: started.elapsed().as_secs_f64(),
        cpu_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
        peak_megabytes: ended.rusage.maxrss as f64 / 1e6,
    };
    let (stdout, stderr) = (text_of(stdout)?, text_of(stderr)?);
    if !ended.status.success() {
        return Err(format!("{command:?} failed: {stderr}").into());
    }
    Ok(Finished { stdout, stderr, usage })
}

fn text_of(mut file: File) -> Result<String> {
    let mut text = String::new();
    file.rewind()?;
    file.read_to_string(&mut text)?;
    Ok(text)
}

/// Runs a program that times itself and prints a [`Sample`] as JSON.
pub(crate) fn run_timed(command: &mut Command) -> Result<Sample> {
    let Finished { stdout, usage, .. } = run(command)?;
    Ok(Sample { peak_megabytes: usage.peak_megabytes, ..serde_json::from_str(&stdout)? })
}

/// Runs a row's `side` function in a new process.
pub(crate) fn run_side(row: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<Sample> {
    run_timed(Command::new(std::env::current_exe()?).args(["--side", row]).args(arguments))
}

/// A program that was built along with this one, such as `examples/edits`.
pub(crate) fn sibling(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// A disk's speed depends on what was just written and deleted, so each side starts after the same.
pub(crate) fn settle_disk(directory: &Path) -> Result<()> {
    let mut file = tempfile::tempfile_in(directory)?;
    let block = vec![0x5a; 1 << 20];
    (0..SETTLE_MEBIBYTES).try_for_each(|_| file.write_all(&block))?;
    file.sync_data()?;
    drop(file);
    rustix::fs::sync();
    Ok(())
}
