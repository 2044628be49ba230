//! A broker of either kind on loopback, with its CPU time and memory from Linux's `/proc`.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Result;
use crate::process::{self, sibling};

pub(crate) const KAFKA_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/kafka");
/// The heap and collector that Kafka's own start script sets.
const KAFKA_JVM_OPTIONS: &str = "-Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15";
const KAFKA_SETTINGS: [&str; 4] = [
    // The kernel sizes the buffers, as it does ours. The default of 100 KiB would slow Kafka down.
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "replica.socket.receive.buffer.bytes=-1",
    // A deleted topic goes at once, not during a later measurement.
    "log.segment.delete.delay.ms=0",
];
/// Millstream runs under this limit, soft and hard.
pub(crate) const OPEN_FILES: u32 = 4096;
const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Millstream,
    Kafka,
}

/// A node's place in a cluster.
pub(crate) struct Voter {
    pub(crate) id: u32,
    /// Every voter, as `ID@HOST:PORT,…`.
    pub(crate) peers: String,
}

/// Stops when dropped.
pub(crate) struct Server {
    kind: Kind,
    voter: Option<Voter>,
    directory: TempDir,
    port: u16,
    pid: u32,
    /// A lone Kafka is the script's child instead.
    child: Option<Child>,
}

/// A broker that has yet to say that it is serving.
#[must_use]
pub(crate) struct Starting(Receiver<std::result::Result<(), String>>);

impl Starting {
    pub(crate) fn wait(self) -> Result<()> {
        let started = self.0.recv_timeout(START_TIMEOUT).map_err(|cause| cause.to_string());
        started.flatten().map_err(|said| format!("the broker did not start: {said}").into())
    }
}

impl Server {
    pub(crate) fn new(kind: Kind, voter: Option<Voter>, port: u16, scratch: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(scratch)?;
        Ok(Self { kind, voter, directory, port, pid: 0, child: None })
    }

    pub(crate) fn start(kind: Kind, scratch: &Path) -> Result<Self> {
        // Kafka's controller takes the second.
        let mut server = Self::new(kind, None, free_ports(2)?, scratch)?;
        server.launch()?;
        Ok(server)
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Returns once the broker says that it is serving.
    pub(crate) fn launch(&mut self) -> Result<()> {
        if let (Kind::Kafka, None) = (self.kind, &self.voter) {
            let mut script = Command::new(KAFKA_SCRIPT);
            script.arg("start").arg(self.directory()).arg(self.port.to_string());
            process::run(script.args(KAFKA_SETTINGS).env("KAFKA_HEAP_OPTS", KAFKA_JVM_OPTIONS))?;
            self.pid = fs::read_to_string(self.directory().join("pid"))?.trim().parse()?;
            return Ok(());
        }
        self.spawn()?.wait()
    }

    pub(crate) fn spawn(&mut self) -> Result<Starting> {
        let (mut command, ready_line) = match (self.kind, &self.voter) {
            (Kind::Kafka, Some(voter)) => (self.kafka_voter(voter), "Kafka Server started"),
            _ => (self.millstream()?, "listening on"),
        };
        let child = self.child.insert(command.stderr(Stdio::piped()).spawn()?);
        self.pid = child.id();
        let mut log = BufReader::new(child.stderr.take().expect("it is piped"));
        let (started, starting) = sync_channel(1);
        std::thread::spawn(move || {
            let mut said = String::new();
            while !said.contains(ready_line) {
                if log.read_line(&mut said).unwrap_or(0) == 0 {
                    return drop(started.send(Err(said)));
                }
            }
            _ = started.send(Ok(()));
            _ = io::copy(&mut log, &mut io::sink());
        });
        Ok(Starting(starting))
    }

    fn millstream(&self) -> Result<Command> {
        let mut serve = Command::new("sh");
        serve.args(["-c", &format!(r#"ulimit -n {OPEN_FILES} && exec "$0" "$@""#)]);
        serve.arg(sibling("millstream")?);
        serve.args(["serve", "--listen", &self.address(), "--data"]).arg(self.directory());
        if let Some(Voter { id, peers }) = &self.voter {
            serve.args(["--node-id", &id.to_string(), "--peers", peers]);
        }
        Ok(serve)
    }

    fn kafka_voter(&self, Voter { id, peers }: &Voter) -> Command {
        let mut script = Command::new(KAFKA_SCRIPT);
        script.arg("voter").arg(self.directory()).args([&id.to_string(), &self.address(), peers]);
        script.args(KAFKA_SETTINGS).env("KAFKA_HEAP_OPTS", KAFKA_JVM_OPTIONS);
        script
    }

    /// Sends a signal that the process survives.
    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let child = self.child.as_ref().ok_or("the broker is not running")?;
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    pub(crate) fn stop(&mut self) -> Result<()> {
        self.stop_with(Signal::TERM)
    }

    pub(crate) fn stop_with(&mut self, signal: Signal) -> Result<()> {
        if let (Kind::Kafka, None) = (self.kind, &self.voter) {
            let mut script = Command::new(KAFKA_SCRIPT);
            process::run(
                script.arg("stop").arg(self.directory()).arg(signal.as_raw().to_string()),
            )?;
        } else if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), signal)?;
            child.wait()?;
        }
        Ok(())
    }

    /// How many sockets the process has open.
    pub(crate) fn sockets(&self) -> Result<usize> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid))?;
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
    }

    /// User and system seconds so far.
    pub(crate) fn cpu(&self) -> Result<f64> {
        process::cpu_seconds(self.pid)
    }

    /// See [`process::megabytes`].
    pub(crate) fn megabytes(&self, field: &str) -> Result<f64> {
        process::megabytes(self.pid, field)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("could not stop the broker with pid {}: {error}", self.pid);
        }
    }
}

/// The first of `count` in a row.
pub(crate) fn free_ports(count: u16) -> Result<u16> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    // Below the ports that the kernel hands out, so that no client takes one between restarts.
    let mut candidates = fastrand::u16(10_000..19_000)..20_000;
    Ok(candidates.find(|&port| (port..port + count).all(is_free)).ok_or("no port is free")?)
}

/// Where clients find these brokers.
pub(crate) fn bootstrap(servers: &[Server]) -> String {
    servers.iter().map(Server::address).collect::<Vec<_>>().join(",")
}

/// Their user and system seconds so far, together.
pub(crate) fn total_cpu(servers: &[Server]) -> Result<f64> {
    servers.iter().map(Server::cpu).sum()
}

/// The largest of their [`Server::megabytes`].
pub(crate) fn most_megabytes(servers: &[Server], field: &str) -> Result<f64> {
    servers.iter().try_fold(0.0, |most, server| Ok(server.megabytes(field)?.max(most)))
}
