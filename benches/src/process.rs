//! Runs each side in a process of its own, so that its CPU time and memory are its own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Instant;

use wait4::Wait4;

use crate::Result;
use crate::measure::Sample;

const SETTLE_MEBIBYTES: usize = 256;
/// `USER_HZ`, which is fixed for `/proc`.
pub(crate) const TICKS_PER_SECOND: f64 = 100.0;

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
    // A child's peak memory starts from its parent's, which this lowers to what it has now.
    fs::write("/proc/self/clear_refs", "5")?;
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
    let mut sample: Sample = serde_json::from_str(&stdout)?;
    if sample.peak_megabytes == 0.0 {
        sample.peak_megabytes = usage.peak_megabytes;
    }
    Ok(sample)
}

/// Runs a row's `side` function in a new process.
pub(crate) fn run_side(row: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<Sample> {
    run_timed(&mut side_command(row, arguments)?)
}

pub(crate) fn side_command(row: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--side", row]).args(arguments);
    Ok(command)
}

/// A running process's user and system seconds so far.
pub(crate) fn cpu_seconds(pid: u32) -> Result<f64> {
    const FIELDS_FROM_NAME_TO_USER_TIME: usize = 11;
    let stat = read_proc(pid, "stat")?;
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = after_name.skip(FIELDS_FROM_NAME_TO_USER_TIME).take(2);
    ticks.map(|ticks| Ok(ticks.parse::<f64>()? / TICKS_PER_SECOND)).sum()
}

/// A field of a process's status: `VmRSS` is its memory now, and `VmHWM` at its peak.
pub(crate) fn megabytes(pid: u32, field: &str) -> Result<f64> {
    let status = read_proc(pid, "status")?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1));
    Ok(kibibytes.ok_or("the process has exited")?.parse::<f64>()? * 1024.0 / 1e6)
}

fn read_proc(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).map_err(|cause| format!("{path}: {cause}").into())
}

/// A process that is sent SIGKILL when this is dropped.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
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
