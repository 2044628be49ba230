//! What Prometheus is told, and that the manual, the alerts and the dashboard use those names.

use std::collections::BTreeSet;
use std::fs;

use millstream_client::{ProducerOptions, ProducerRecord};
use millstream_log::Log;
use rustix::process::Signal;

use crate::http::Site;
use crate::secured::{Secured, eventually};

const MANUAL: &str = include_str!("../../../docs/monitoring.md");

/// The sum of the samples that begin with `series`.
fn sum(text: &str, series: &str) -> f64 {
    let samples =
        text.lines().filter_map(|line| line.strip_prefix("millstream_")?.strip_prefix(series));
    samples
        .filter(|rest| rest.starts_with([' ', '{', ',', '}']))
        .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// The first column of the manual's tables under `heading`.
fn documented(heading: &str) -> BTreeSet<&'static str> {
    let section = MANUAL.split_once(heading).unwrap().1.split("\n## ").next().unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

fn served(text: &str) -> BTreeSet<String> {
    let families =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE millstream_")?.split_once(' '));
    families
        .map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" }))
        .collect()
}

#[test]
fn killing_a_broker_moves_the_matching_metrics() {
    let mut cluster =
        Secured::start(3, 1, "--auth sasl --set log.retention.check.interval.ms=3600000");
    cluster.admin("cluster status --wait 80s");
    cluster.admin("topic create safe --partitions 3 --replicas 3");
    cluster.admin("topic create frail --partitions 3 --replicas 1 --config retention.ms=1");
    for topic in ["safe", "frail"] {
        for partition in 0..3 {
            cluster
                .run_as("admin", &format!("produce {topic} --partition {partition}"), "a\nb\nc\n")
                .succeeded();
        }
        cluster.admin(&format!("group reset g --topic {topic} --to 1"));
    }
    let scrape = |cluster: &Secured| {
        String::from_iter(
            cluster.nodes.keys().map(|id| cluster.console_as(*id, "admin").get("/metrics").body),
        )
    };
    let has = |cluster: &Secured, expected: &[(&str, f64)]| {
        let text = scrape(cluster);
        let wrong =
            Vec::from_iter(expected.iter().filter(|(series, value)| sum(&text, series) != *value));
        wrong.iter().for_each(|(series, _)| println!("{series} is {}", sum(&text, series)));
        wrong.is_empty()
    };
    let healthy = [
        ("controller_active", 1.0),
        ("nodes_down", 0.0),
        ("partitions_under_replicated", 0.0),
        ("partitions_offline", 0.0),
        ("topic_records_in_total{topic=\"safe\"", 9.0),
        ("group_lag", 12.0),
        ("group_lag_near_retention", 6.0),
    ];
    eventually(|| has(&cluster, &healthy));
    let mut names = served(&scrape(&cluster));
    // It appears with the first refusal.
    names.insert("refused_batches_total".into());
    assert_eq!(BTreeSet::from_iter(names.iter().map(String::as_str)), documented("## Brokers"));

    let is_controller = |id: &u16| {
        sum(&cluster.console_as(*id, "admin").get("/metrics").body, "controller_active") == 1.0
    };
    let controller = (1..=3).find(is_controller).unwrap();
    cluster.nodes.remove(&controller).unwrap().stop(Signal::KILL);
    // Each of the two counts the node and its lone replica. The internal topics have eight partitions.
    let degraded = [
        ("controller_active", 1.0),
        ("nodes_down", 2.0),
        ("partitions_under_replicated", 11.0),
        ("partitions_offline", 2.0),
    ];
    eventually(|| has(&cluster, &degraded));

    cluster.nodes.pop_first().unwrap().1.stop(Signal::KILL);
    let last = cluster.consoles[cluster.nodes.keys().next().unwrap()].clone();
    eventually(|| last.get("/readyz").status == 503);
    assert!(has(&cluster, &[("controller_known", 0.0)]) && last.get("/healthz").status == 200);
}

#[test]
fn a_node_that_is_catching_up_is_ready_and_not_in_sync() {
    let cluster = Secured::start(3, 3, "--auth sasl --set follower.replication.throttled.rate=1");
    cluster.admin("cluster status --wait 80s");
    cluster
        .admin("topic create t --partitions 1 --config follower.replication.throttled.replicas=*");
    let probes = || ["/readyz", "/syncz"].map(|path| cluster.consoles[&3].get(path).status);
    eventually(|| probes() == [200, 200]);

    cluster.nodes[&3].signal(Signal::STOP);
    eventually(|| {
        cluster.console_as(1, "admin").get("/metrics").body.contains("millstream_nodes_down 1")
    });
    cluster.admin("bench produce --topic t --count 200 --size 100000 --timeout 1m");
    cluster.nodes[&3].signal(Signal::CONT);
    eventually(|| {
        probes() == [200, 503] && cluster.consoles[&3].get("/syncz").body.starts_with("1 of")
    });
    cluster.admin("topic alter t --unset follower.replication.throttled.replicas");
    eventually(|| probes() == [200, 200]);
}

#[test]
fn a_group_that_has_read_every_record_has_no_lag_though_a_marker_follows() {
    let log = crate::harness::TestLog::new();
    log.run("topic create t --partitions 1").succeeded();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let opened = Log::open(&log.path).await.unwrap();
        let config = ProducerOptions::default().transactional_id("x");
        let producer = opened.client().producer(config).await.unwrap();
        producer.begin().unwrap();
        for value in ["a", "b"] {
            producer.send(ProducerRecord::to("t").value(value)).await.unwrap();
        }
        producer.commit().await.unwrap();
        opened.close().await.unwrap();
    });
    log.run("group reset behind --topic t --to 1").succeeded();
    log.run("group reset done --topic t --to 2").succeeded();

    let data = log.path.display();
    let node = log.spawn(&format!("serve --data {data} --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let site = Site::at(&node.note_after("console is at "), log.root());
    eventually(|| site.get("/metrics").body.contains("group_lag{group=\"done\""));
    eventually(|| sum(&site.get("/metrics").body, "group_lag{group=\"behind\"") == 1.0);
    assert_eq!(sum(&site.get("/metrics").body, "group_lag{group=\"done\""), 0.0);
}

#[test]
fn a_worker_counts_its_connectors_records() {
    let log = crate::harness::TestLog::new();
    log.run_with("produce t", "1\n2\n").succeeded();
    fs::write(
        log.root().join("c.toml"),
        "[sinks.out]\ntype = 'file'\ntopics = ['t']\npath = 'out/'",
    )
    .unwrap();
    let worker = log.spawn("connect run c.toml --http 0");
    let site = Site::at(&worker.note_after("metrics are at "), log.root());
    eventually(|| sum(&site.get("/metrics").body, "connector_records_total") == 2.0);
    let text = site.get("/metrics").body;
    assert_eq!(sum(&text, "connector_tasks{connector=\"out\",state=\"running\""), 1.0);
    assert_eq!(
        BTreeSet::from_iter(served(&text).iter().map(String::as_str)),
        documented("## Workers")
    );
}

#[test]
fn the_alerts_and_the_dashboard_use_documented_metrics_and_each_alert_has_a_runbook() {
    let (alerts, dashboard) = (
        include_str!("../../../deploy/monitoring/alerts.yaml"),
        include_str!("../../../deploy/monitoring/dashboard.json"),
    );
    serde_json::from_str::<serde_json::Value>(dashboard).unwrap();
    let known = BTreeSet::from_iter(
        ["## Brokers", "## Apps", "## Workers", "## Change capture"]
            .into_iter()
            .flat_map(documented),
    );
    for rest in [alerts, dashboard].into_iter().flat_map(|text| text.split("millstream_").skip(1)) {
        let name = rest.split(|c: char| c != '_' && !c.is_ascii_alphanumeric()).next().unwrap();
        assert!(
            known.contains(name.trim_end_matches("_bucket").trim_end_matches("_count")),
            "{name}"
        );
    }
    let names = BTreeSet::from_iter(
        alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")),
    );
    assert_eq!(names, documented("## Runbook"));
}
