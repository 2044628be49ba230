//! A JVM that runs Kafka Streams apps on request. `benches/peers/StreamsRunner.java` is its end.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::arena::{Arena, FreshApp};
use crate::Result;
use crate::measure::Sample;
use crate::process::{self, Running};
use crate::server::KAFKA_SCRIPT;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const JVM_OPTIONS: [&str; 4] =
    ["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"];

/// The peer's compiled code.
pub(super) struct Classes {
    directory: TempDir,
    jars: String,
}

impl Classes {
    pub(super) fn compile(scratch: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(scratch)?;
        let jars = process::run(Command::new(KAFKA_SCRIPT).arg("classpath"))?.stdout;
        let mut javac = Command::new("javac");
        javac.args(["-proc:none", "-cp", jars.trim(), "-sourcepath", SOURCES, "-d"]);
        process::run(javac.arg(directory.path()).arg(format!("{SOURCES}/StreamsRunner.java")))?;
        Ok(Self { directory, jars: jars.trim().to_owned() })
    }
}

pub(super) struct Peer {
    pub(super) jvm: Running,
    said: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// Without a budget, each of its stores has the memory that Kafka Streams gives by default.
    pub(super) fn start(arena: &Arena, job: &str, budget_bytes: Option<usize>) -> Result<Self> {
        let (Classes { directory, jars }, mut java) = (&arena.classes, Command::new("java"));
        let directory = directory.path().display();
        // RocksDB unpacks its library there, and a killed JVM leaves it behind.
        java.args(JVM_OPTIONS).env("ROCKSDB_SHAREDLIB_DIR", directory.to_string());
        java.args(["-cp", &format!("{directory}:{jars}"), "StreamsRunner", job]);
        java.args([arena.kafka.server.address(), budget_bytes.unwrap_or(0).to_string()]);
        let mut jvm = Running(java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let said = BufReader::new(jvm.0.stdout.take().expect("it is piped")).lines();
        Ok(Self { jvm, said })
    }

    /// Has it run until it has committed `records` of input, or for `limit`.
    pub(super) fn begin(&self, app: &FreshApp<'_>, records: u64, limit: Duration) -> Result<()> {
        let (name, state) = (&app.name, app.state.path().display());
        let mut input = self.jvm.0.stdin.as_ref().expect("it is piped");
        Ok(writeln!(input, "{name} {records} {} {state}", limit.as_secs())?)
    }

    /// Measures it and its broker from its first record, which leaves out joining the group.
    pub(super) fn run(
        &mut self,
        app: &FreshApp<'_>,
        records: u64,
        limit: Duration,
    ) -> Result<Sample> {
        let pid = self.jvm.0.id();
        let cpu = || -> Result<f64> { Ok(process::cpu_seconds(pid)? + app.broker.server.cpu()?) };
        self.begin(app, records, limit)?;
        self.expect("started")?;
        let (started, cpu_before) = (Instant::now(), cpu()?);
        self.expect("finished")?;
        let (wall_seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), cpu()? - cpu_before);
        let peak_megabytes = process::megabytes(pid, "VmHWM")?;
        self.expect("closed")?;
        Ok(Sample { units: records as f64, wall_seconds, cpu_seconds, peak_megabytes })
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        match self.said.next().transpose()? {
            Some(line) if line == word => Ok(()),
            Some(line) => Err(format!("the JVM said {line:?}, not {word:?}").into()),
            None => Err(format!("the JVM exited before it had {word}").into()),
        }
    }
}
