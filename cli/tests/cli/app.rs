//! `millstream app`, on what a stopped app leaves in the log. The tests of the examples use it on a
//! real one, which needs RocksDB.

use millstream_client::CommittedOffset;
use millstream_control::board::Poster;
use millstream_control::format::{Failure, Input, Manifest, RecordAt, Section, Store};
use millstream_log::{Log, Timestamp};
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use serde_json::json;

use crate::harness::{TestLog, numbered};

/// The app `shop`, which has read 4 of 10 sales and 2 of 2 items, and failed at the next sale.
fn log_with_an_app() -> TestLog {
    let log = TestLog::new();
    for table in ["totals", "shop-sold-changelog"] {
        log.run(&format!("topic create {table} --config cleanup.policy=compact")).succeeded();
        log.run_with(&format!("produce {table} --key-separator ="), "a=1\nb=2").succeeded();
    }
    for (topic, count) in [("sales", 10), ("items", 2), ("receipts", 1)] {
        log.run_with(&format!("produce {topic}"), numbered(0..count).join("\n")).succeeded();
    }
    let input = |topic: &str, is_table| Input { topic: topic.into(), is_table, ..Input::default() };
    let (name, changelog) = ("sold".into(), "shop-sold-changelog".into());
    let section = Section {
        tasks: 1,
        inputs: vec![input("sales", false), input("items", true)],
        outputs: vec!["totals".into()],
        routed_outputs: vec!["rec*".into(), "s*".into()],
        stores: vec![Store { name, changelog, ..Store::default() }],
    };
    let mermaid = "flowchart LR\n    n0[\"\x1b[2J\"]\n".into();
    let manifest = Manifest { sections: vec![section], mermaid, ..Manifest::default() };
    let failure = Failure {
        time: Timestamp::from_millis(0),
        instance: Default::default(),
        message: "no such \x1b[2J item".into(),
        record: Some(RecordAt::from(&millstream_core::Origin::new("sales", 0, 4))),
        is_over: false,
    };
    let offset = |topic: &str, offset, metadata: &str| {
        (TopicPartition::new(topic, PartitionId(0)), CommittedOffset::new(Offset(offset), metadata))
    };
    let drained = format!("millstream/1 {}", i64::MAX);
    let offsets = [offset("sales", 4, "millstream/1 86400000"), offset("items", 2, &drained)];
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let log = Log::open(&*log.path).await.unwrap();
        let poster = Poster::open(log.client(), "shop").await.unwrap();
        poster.post(&manifest).await.unwrap();
        poster.post(&failure).await.unwrap();
        log.client().commit_offsets("shop", &offsets.into()).await.unwrap();
        log.close().await.unwrap();
    });
    log
}

#[test]
fn an_app_is_described_and_its_text_cannot_drive_the_terminal() {
    let log = log_with_an_app();
    assert_eq!(
        log.run("app describe shop").succeeded().lines,
        [
            "APP   STATE   INSTANCES  TASKS  LAG  SAVEPOINTS",
            "shop  failed          0      1    6           0",
            "",
            "TASK  INPUT  OFFSET  LAG  WATERMARK             OWNER  STATUS  STANDBYS",
            " 0.0  sales       4    6  1970-01-02T00:00:00Z  -      -       -",
            " 0.0  items       2    0  drained               -      -       -",
            "",
            r"Last failure, at 1970-01-01T00:00:00Z on 00000000: no such \u{1b}[2J item",
        ]
    );
    let chart = log.run("app describe shop --mermaid").succeeded();
    assert_eq!(chart.lines, ["flowchart LR", r#"    n0["\u{1b}[2J"]"#]);
    let listed = log.run("app list --json").json();
    assert_eq!((&listed[0]["name"], &listed[0]["lag"]), (&json!("shop"), &json!(6)));
    log.run("app describe shoe").failed(1, "no app called shoe has run");
}

#[test]
fn a_rewind_says_what_becomes_of_each_output() {
    let log = log_with_an_app();
    log.run("app save shop good").succeeded().said("millstream app rewind shop good");
    log.run_with("produce totals --key-separator =", "a=9\nc=3").succeeded();
    log.run("app rewind shop good --dry-run").succeeded().said("Dry run").said("1 key deleted");
    log.run("app rewind shop good --keep-outputs").succeeded().said("totals stays as it is");
    assert_eq!(log.values("totals").len(), 4);

    let rewound = log.run("app rewind shop good").succeeded();
    rewound.said("1 key rewritten, 1 key deleted").said("receipts is not compacted");
    let appended = log.run("consume totals --from 4 --until end --key-separator =").succeeded();
    assert_eq!(appended.lines, ["c=", "a=1"]);
    assert_eq!(log.values("shop-sold-changelog"), ["1", "2"]);

    log.run("app delete-savepoint shop good").succeeded();
    log.run("app rewind shop good").failed(1, "has no savepoint good; it has none");
}

#[test]
fn a_reset_reads_tables_again_and_warns_that_aggregates_restart() {
    let log = log_with_an_app();
    log.run("group reset shop --topic sales --to 0").failed(1, "use `millstream app reset`");
    log.run("app reset shop --to 0 --topic items").failed(1, "items fills a table");
    let moves =
        ["TOPIC  PARTITION  FROM  TO", "sales          0     4   7", "items          0     2   0"];
    for flag in ["--dry-run", ""] {
        let reset = log.run(&format!("app reset shop --to -3 {flag}")).succeeded();
        assert_eq!(reset.said("aggregates restart from zero: sold").lines, moves);
    }
    let app = log.run("app describe shop --json").json();
    assert_eq!((&app["state"], &app["lag"]), (&json!("stopped"), &json!(5)));
    log.run("topic describe shop-sold-changelog").failed(1, "does not exist");
}

#[test]
fn a_record_is_skipped_by_its_failure_or_by_its_place() {
    let log = log_with_an_app();
    log.run("app skip shop").succeeded().said("skips topic sales partition 0 offset 4");
    log.run("app skip shop --topic sales --partition 0 --offset 9").succeeded();
    log.run("app skip shop --topic sales --partition 0 --offset 3").failed(1, "already past");
    log.run("app skip shop --topic sales").failed(2, "--offset");
    assert_eq!(log.run("app describe shop --json").json()["skips"].as_array().unwrap().len(), 2);

    log.run("app delete shop").succeeded().said("2 internal topics");
    assert_eq!(log.run("app list --json").json(), json!([]));
}
