//! `cluster`, on real nodes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Process, TestLog, Writer, numbered};

const MAX_NODES: u16 = 4;
/// A new node votes a moment after it has the metadata.
const MAX_LOOKS: usize = 1000;

/// Nodes 1 to 3 are the voters.
struct Nodes {
    running: BTreeMap<u16, Process>,
    first_port: u16,
    home: TestLog,
    /// The cluster, through any of its voters.
    log: TestLog,
}

impl Nodes {
    /// Each test has a `block` of ports, below those that the kernel gives to clients.
    fn new(block: u16) -> Self {
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let start = 23_000 + block * 500 + fastrand::u16(..400);
        let first_port = (start..).find(|&port| (port..port + 2 * MAX_NODES).all(is_free)).unwrap();
        let addresses = [0, 1, 2].map(|index| format!("127.0.0.1:{}", first_port + index));
        let log = TestLog::at(&addresses.join(","));
        Self { running: BTreeMap::new(), first_port, home: TestLog::new(), log }
    }

    fn started(block: u16) -> Self {
        let mut nodes = Self::new(block);
        nodes.start(1..=3);
        nodes.healthy();
        nodes
    }

    fn command(&self, id: u16) -> String {
        let (listen, peer_port) =
            (self.first_port + id - 1, |id| self.first_port + MAX_NODES + id - 1);
        let peers = [1, 2, 3].map(|id| format!("{id}@127.0.0.1:{}", peer_port(id))).join(",");
        format!(
            "serve --data {id} --node-id {id} --listen 127.0.0.1:{listen} --peers {peers} \
             --peer-listen 127.0.0.1:{}",
            peer_port(id)
        )
    }

    fn start(&mut self, ids: RangeInclusive<u16>) {
        for id in ids.clone() {
            self.running.insert(id, self.home.spawn(&self.command(id)));
        }
        ids.for_each(|id| drop(self.running[&id].next_address()));
    }

    fn stop(&mut self, id: u16) {
        self.running.remove(&id).unwrap().stop(Signal::TERM).succeeded();
    }

    fn healthy(&self) -> Value {
        self.log.run("cluster status --wait 80s --json").json()
    }

    fn partitions(&self, topic: &str) -> Vec<Value> {
        let described = self.log.run(&format!("topic describe {topic} --json")).json();
        described["partitions"].as_array().unwrap().clone()
    }
}

fn lines(name: &str, count: u64) -> Vec<String> {
    (0..count).map(|number| format!("{name} {number}")).collect()
}

#[test]
fn a_local_cluster_outlives_a_node_and_says_what_is_wrong() {
    let home = TestLog::new();
    let local = home.spawn("cluster local --port 0");
    let pid = local.note_after("node 2 is at ").rsplit(' ').next().unwrap().parse().unwrap();
    let log = TestLog::at(&local.line());
    log.run("topic create t --partitions 1").succeeded();
    log.run("cluster status --wait 80s").succeeded();

    let writer = Writer::start(&log, "produce t", "w");
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    local.note_after("Node 2 has ended");
    assert_eq!(lines("w", writer.finish()), log.values("t"));
    let status = log.run("cluster status --json").json();
    assert_eq!((&status["healthy"], &status["offline"]), (&json!(false), &json!([])));
    assert_eq!(status["under_replicated"].as_array().unwrap().len(), status["partitions"]);
    log.run("cluster status --wait 1s").failed(1, "node 2");
    local.stop(Signal::INT).succeeded();
}

#[test]
fn an_embedded_log_is_raised_to_three_replicas_while_in_use() {
    let mut nodes = Nodes::new(0);
    nodes.home.run("topic create t --partitions 1 --log ./1").succeeded();
    nodes.home.run_with("produce t --log ./1", "embedded").succeeded();
    nodes.start(1..=1);
    let writer = Writer::start(&nodes.log, "produce t", "w");
    nodes.start(2..=3);
    nodes.log.run("cluster rebalance --replicas 3").succeeded();
    assert!((0..MAX_LOOKS).any(|_| nodes.healthy()["voters"] == json!([1, 2, 3])));
    nodes.home.run("consume t --log ./1").failed(1, "one node of a cluster");

    nodes.running.remove(&1);
    let expected = [vec!["embedded".into()], lines("w", writer.finish())].concat();
    assert_eq!(nodes.log.values("t"), expected);
}

#[test]
fn a_node_is_added_given_its_share_and_retired() {
    let mut nodes = Nodes::started(1);
    nodes.log.run("topic create t --partitions 8 --replicas 2").succeeded();
    nodes.log.run_with("produce t", numbered(0..1000).join("\n")).succeeded();
    nodes.start(4..=4);
    let status = nodes.healthy();
    assert_eq!(
        (&status["nodes"][3]["voter"], &status["nodes"][3]["replicas"]),
        (&json!(false), &json!(0))
    );

    nodes.log.run("cluster rebalance --throttle 10MiB").succeeded();
    let status = nodes.healthy();
    assert_eq!((&status["leader_skew"], &status["replica_skew"]), (&json!(0), &json!(0)));
    assert_eq!(nodes.log.run("topic describe t --json").json()["configs"], json!({}));

    nodes.log.run("cluster remove 1").failed(1, "run `cluster drain 1`");
    nodes.log.run("cluster voters add 4").succeeded().said("now 1,2,3,4");
    nodes.log.run("cluster voters remove 1").succeeded().said("now 2,3,4");
    nodes.log.run("cluster drain 1").succeeded();
    assert_eq!(nodes.healthy()["nodes"][0]["replicas"], 0);
    nodes.stop(1);
    nodes.log.run("cluster remove 1").succeeded();
    assert_eq!(nodes.healthy()["nodes"].as_array().unwrap().len(), 3);
    let mut values = nodes.log.values("t");
    values.sort_by_key(|value| value.parse::<u64>().unwrap());
    assert_eq!(values, numbered(0..1000));
}

#[test]
fn an_unclean_election_says_what_is_lost_and_asks_first() {
    let mut nodes = Nodes::started(2);
    nodes.log.run("topic create t --partitions 1 --replicas 2").succeeded();
    let replicas = nodes.partitions("t").remove(0)["replicas"].clone();
    let [complete, stale] = [0, 1].map(|index| replicas[index].as_u64().unwrap() as u16);
    nodes.log.run_with("produce t", "kept").succeeded();
    nodes.stop(stale);
    nodes.log.run_with("produce t", "lost").succeeded();
    nodes.stop(complete);
    nodes.start(stale..=stale);

    nodes.log.run("cluster elect --unclean").failed(1, "lost for good").said("add --yes");
    nodes.log.run("cluster elect --unclean --yes").succeeded().said("from offset 1 on is lost");
    assert_eq!(nodes.log.values("t"), ["kept"]);
}

#[test]
fn the_quorum_is_rebuilt_from_one_survivor() {
    let mut nodes = Nodes::started(3);
    nodes.log.run("topic create t --partitions 1").succeeded();
    nodes.log.run("topic create lone --partitions 3 --replicas 1").succeeded();
    nodes.log.run_with("produce t", "before").succeeded();
    nodes.home.run("cluster recover --data 2 --yes").failed(1, "stop that process first");
    nodes.running.clear();
    for lost in ["1", "3"] {
        std::fs::remove_dir_all(nodes.home.root().join(lost)).unwrap();
    }
    nodes.home.run("serve --data 2 --node-id 2 --listen 127.0.0.1:0").failed(1, "cluster recover");

    let asked = nodes.home.run("cluster recover --data 2").failed(1, "add --yes");
    assert_eq!(asked.lines.iter().filter(|line| line.ends_with("all is lost")).count(), 2);
    nodes.home.run("cluster recover --data 2 --yes").succeeded();
    nodes.start(2..=2);
    nodes.start(1..=1);
    nodes.start(3..=3);
    nodes.log.run("topic delete lone").succeeded();
    nodes.healthy();
    nodes.log.run_with("produce t", "after").succeeded();
    assert_eq!(nodes.log.values("t"), ["before", "after"]);
}

#[test]
fn a_node_that_is_started_wrongly_exits_and_says_why() {
    let mut nodes = Nodes::started(4);
    let twin = nodes.command(4).replace("--node-id 4", "--node-id 3");
    nodes.home.run(&twin).failed(1, "node 3 is already running");

    nodes.stop(3);
    let longer_list = nodes.command(3).replace(
        "--peers ",
        &format!("--peers 4@127.0.0.1:{},", nodes.first_port + 2 * MAX_NODES - 1),
    );
    nodes.home.run(&longer_list).failed(1, "different voter list");

    let foreign = nodes.home.spawn("serve --data foreign --node-id 3 --listen 127.0.0.1:0");
    foreign.next_address();
    foreign.stop(Signal::TERM).succeeded();
    nodes
        .home
        .run(&nodes.command(3).replace("--data 3", "--data foreign"))
        .failed(1, "another cluster");
}
