//! `millstream cluster local`

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use millstream_client::{Client, ClientOptions};
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::level_filters::LevelFilter;

use super::waiting::POLL_INTERVAL;
use crate::failure::{Failure, Outcome};
use crate::output::{counted, joined, note, print};
use crate::signals::Interrupt;

/// How far above its port for clients a node listens for the other nodes.
const PEER_PORT_OFFSET: u16 = 100;
const MAX_NODES: u16 = 9;
const MAX_PORT: u16 = u16::MAX - PEER_PORT_OFFSET - MAX_NODES;
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Run a cluster on this machine, to try things out
#[derive(clap::Args, Debug)]
pub(super) struct Local {
    /// How many nodes it has, all of them voters
    #[arg(long, value_name = "N", default_value = "3")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    nodes: u16,
    /// Where each node gets a directory, which is kept for the next run
    #[arg(long, value_name = "DIR", default_value = "./millstream-cluster")]
    data: PathBuf,
    /// The first node's port. The others follow, and each also uses the port 100 above its own.
    /// 0 takes free ports
    #[arg(long, default_value = "9092")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_PORT)))]
    port: u16,
}

struct Node {
    id: u16,
    address: SocketAddr,
    /// How to start it by hand.
    command_line: String,
    /// None once it has ended.
    process: Option<Child>,
}

impl Local {
    pub(super) async fn run(self, interrupt: Interrupt) -> Outcome {
        let (ended, endings) = mpsc::channel(self.nodes.into());
        let mut nodes = Nodes { nodes: Vec::new(), endings };
        let work = async {
            let (addresses, peer_addresses) = self.free_addresses()?;
            let peers = joined((1..).zip(peer_addresses).map(|(id, it)| format!("{id}@{it}")));
            for (id, address) in (1..).zip(addresses) {
                nodes.nodes.push(self.start(id, address, &peers, ended.clone())?);
            }
            nodes.watch().await
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = interrupt => Ok(()),
        };
        nodes.stop().await;
        outcome
    }

    /// Those for clients and those for peers. One in use would otherwise fail only its own node.
    fn free_addresses(&self) -> Outcome<(Vec<SocketAddr>, Vec<SocketAddr>)> {
        // All are held at once, so that port 0 gives different ones.
        let (mut held, mut addresses) = (Vec::new(), Vec::new());
        for offset in (0..self.nodes).chain(PEER_PORT_OFFSET..PEER_PORT_OFFSET + self.nodes) {
            let port = if self.port == 0 { 0 } else { self.port + offset };
            let failed = |error| {
                Failure::Failed(format!(
                    "cannot listen on port {port}: {error}; choose another --port"
                ))
            };
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(failed)?;
            addresses.push(listener.local_addr().map_err(failed)?);
            held.push(listener);
        }
        let peer_addresses = addresses.split_off(self.nodes.into());
        Ok((addresses, peer_addresses))
    }

    fn start(
        &self,
        id: u16,
        address: SocketAddr,
        peers: &str,
        ended: mpsc::Sender<u16>,
    ) -> Outcome<Node> {
        let failed = |error: io::Error| Failure::Failed(format!("cannot start node {id}: {error}"));
        let program = std::env::current_exe().map_err(failed)?;
        let data = std::path::absolute(self.data.join(id.to_string())).map_err(failed)?;
        let mut command = Command::new(&program);
        command.arg("serve").arg("--data").arg(data);
        command.args(["--listen", &address.to_string(), "--node-id", &id.to_string()]);
        command.args(["--peers", peers]);
        let words = [program.as_os_str()].into_iter().chain(command.get_args());
        let words: Vec<_> = words.map(|word| quoted(&word.to_string_lossy())).collect();

        // Its input closes however this process ends. In a group of its own, it does not also get
        // the terminal's Ctrl-C, which it would take for a second one.
        command.args(["--supervised", "--log-level", &LevelFilter::current().to_string()]);
        command.env_remove("MILLSTREAM_ADVERTISE").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().map_err(failed)?;
        let log = BufReader::new(process.stderr.take().expect("it is piped"));
        std::thread::spawn(move || {
            for line in log.split(b'\n').map_while(Result::ok) {
                note(format_args!("node {id} | {}", String::from_utf8_lossy(&line)));
            }
            _ = ended.blocking_send(id);
        });
        Ok(Node { id, address, command_line: words.join(" "), process: Some(process) })
    }
}

struct Nodes {
    nodes: Vec<Node>,
    /// The id of each node whose log has ended.
    endings: mpsc::Receiver<u16>,
}

impl Nodes {
    /// Returns only if a node fails to start, or when none is left.
    async fn watch(&mut self) -> Outcome {
        let (address, count) = (joined(self.nodes.iter().map(|it| it.address)), self.nodes.len());
        tokio::select! {
            () = until_ready(&address, count) => {}
            (node, how) = self.next_ending() => {
                return Err(Failure::Failed(format!("node {} could not start ({how})", node.id)));
            }
        }
        let mut banner = format!("\nA cluster of {} is ready\n", counted(count as u64, "node"));
        for Node { id, address, process, .. } in &self.nodes {
            let pid = joined(process.as_ref().map(Child::id));
            banner += &format!("  node {id} is at {address}, with pid {pid}\n");
        }
        note(format_args!(
            "{banner}Try `millstream cluster status --log {address}`\n\
             Kill a node to see the others take over. Ctrl-C stops them all\n"
        ));
        print(format_args!("{address}\n"))?;
        while self.is_any_running() {
            let (Node { id, command_line, .. }, how) = self.next_ending().await;
            note(format_args!(
                "\nNode {id} has ended ({how}). Start it again with\n  {command_line}\n"
            ));
        }
        Err(Failure::Failed("every node has ended".into()))
    }

    fn is_any_running(&self) -> bool {
        self.nodes.iter().any(|node| node.process.is_some())
    }

    async fn next_ending(&mut self) -> (&Node, String) {
        let id = self.endings.recv().await.expect("the command keeps a sender");
        let node = &mut self.nodes[usize::from(id) - 1];
        let status = node.process.take().expect("a node ends once").wait();
        (node, status.map_or_else(|error| error.to_string(), |status| status.to_string()))
    }

    async fn stop(&mut self) {
        for process in self.nodes.iter_mut().filter_map(|node| node.process.as_mut()) {
            drop(process.stdin.take());
            // Someone may have frozen it, to see what happens.
            _ = kill_process(Pid::from_child(process), Signal::CONT);
        }
        let endings = async {
            while self.is_any_running() {
                self.next_ending().await;
            }
        };
        _ = timeout(STOP_TIMEOUT, endings).await;
        for Node { id, process, .. } in &mut self.nodes {
            if let Some(mut process) = process.take() {
                note(format_args!("Node {id} did not stop within {STOP_TIMEOUT:?}; killing it"));
                _ = process.kill().and_then(|()| process.wait());
            }
        }
    }
}

/// Waits for every node to see all the others up, since a client may ask any.
async fn until_ready(addresses: &str, count: usize) {
    for address in addresses.split(',') {
        let is_ready = async || {
            let client = Client::connect(address, ClientOptions::default()).await.ok()?;
            let cluster = client.describe_cluster().await.ok()?;
            let up = cluster.brokers.iter().filter(|broker| !broker.is_fenced).count();
            Some(cluster.controller.is_some() && up >= count)
        };
        while is_ready().await != Some(true) {
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// As a shell needs it.
fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@,".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
