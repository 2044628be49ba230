//! `backup`, `restore` and `data`

use std::fs;
use std::path::{Path, PathBuf};

use millstream_client::{ProducerOptions, ProducerRecord};
use millstream_log::Log;
use rustix::process::Signal;

use crate::harness::{TestLog, numbered};

fn files_under(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths =
        Vec::from_iter(directory.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let read = |path: PathBuf| {
        if path.is_dir() {
            files_under(&path)
        } else {
            vec![(path.clone(), fs::read(path).unwrap())]
        }
    };
    paths
        .into_iter()
        .filter(|path| !path.ends_with("lock") && (path.is_dir() || path.is_file()))
        .flat_map(read)
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_log_has_the_committed_records_at_their_offsets_and_carries_on() {
    let log = TestLog::new();
    log.run("topic create plain --partitions 2 --config retention.ms=-1").succeeded();
    log.run_with(
        "produce plain --partition 0 --header a=b --compression zstd",
        numbered(0..1000).join("\n"),
    )
    .succeeded();
    log.run("topic trim plain --partition 0 --to 300").succeeded();
    log.run("topic create ledger").succeeded();
    log.run("user add ann --generate").succeeded();
    log.run("acl allow ann read --topic plain").succeeded();
    log.run("user quota ann --consume 1MB").succeeded();
    let running = Log::open(&log.path).await.unwrap();
    let producer =
        running.client().producer(ProducerOptions::default().transactional_id("x")).await.unwrap();
    for (value, ending) in
        [("kept", Some(true)), ("aborted", Some(false)), ("kept too", Some(true)), ("open", None)]
    {
        producer.begin().unwrap();
        producer
            .send(ProducerRecord::to("ledger").key("k").value(value))
            .await
            .unwrap()
            .await
            .unwrap();
        match ending {
            Some(true) => producer.commit().await.unwrap(),
            Some(false) => producer.abort().await.unwrap(),
            None => {}
        }
    }
    log.run("group reset g --topic ledger --to 6").succeeded();
    log.run("backup saved").succeeded().said("702 records of 2 topics, and 1 group");
    log.run("backup saved").failed(1, "give a new or empty directory");
    producer.abort().await.unwrap();
    log.run("restore saved --data restored").succeeded().said("Add these users again: ann");

    let restored = TestLog::at(log.root().join("restored").to_str().unwrap());
    for command in [
        "consume plain --json --until end",
        "consume ledger --json --until end",
        "acl list",
        "user quotas",
    ] {
        assert_eq!(
            restored.run(command).succeeded().lines,
            log.run(command).succeeded().lines,
            "{command}"
        );
    }
    assert_eq!(
        restored.run("topic describe plain --json").json()["partitions"],
        log.run("topic describe plain --json").json()["partitions"]
    );
    restored.run_with("produce ledger", "new").succeeded();
    let resumed = restored.run("consume ledger --group g --until end --json").succeeded().records();
    assert_eq!(Vec::from_iter(resumed.iter().map(|it| &it["offset"])), [6]);
    log.run("data verify --data restored").succeeded();

    let contents = log.root().join("saved/backup.json");
    let whole = fs::read_to_string(&contents).unwrap();
    fs::write(&contents, whole.replace(r#""-1""#, r#""11""#)).unwrap();
    log.run("restore saved --data again").failed(1, "its checksum does not match");
    fs::write(&contents, whole).unwrap();

    let batches = log.root().join("saved/1-0.batches");
    let whole = fs::read(&batches).unwrap();
    let mut moved = whole.clone();
    moved[7] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &[], &moved] {
        fs::write(&batches, damaged).unwrap();
        log.run("restore saved --data again").failed(1, "1-0.batches");
        assert_eq!(files_under(&log.root().join("again")), []);
    }
}

#[test]
fn a_compacted_topic_is_read_on_past_what_replaced_its_records_meanwhile() {
    let log = TestLog::new();
    log.run_with("produce early --partition 0", "x").succeeded();
    log.run("topic create keyed --partitions 1 --config cleanup.policy=compact").succeeded();
    log.run_with("produce keyed --key-separator =", "k=old").succeeded();
    let _owner = log.spawn_owner();
    let has = |saved: &str, file: &str| {
        let drafts = log.root().join(saved).read_dir().into_iter().flatten().flatten();
        drafts.map(|it| it.path()).chain([log.root().join(saved)]).any(|it| it.join(file).exists())
    };
    log.run_with("produce early --partition 0", numbered(0..300_000).join("\n")).succeeded();
    // It has taken every end once it writes its first file, and `early` keeps it busy then.
    let caught_between = |saved: String| {
        let backup = log.spawn(&format!("backup {saved}"));
        while !has(&saved, "0-0.batches") {
            std::thread::yield_now();
        }
        backup.signal(Signal::STOP);
        (!has(&saved, "1-0.batches")).then_some((backup, saved))
    };
    let (backup, saved) = (0..20).map(|it| format!("saved-{it}")).find_map(caught_between).unwrap();
    log.run_with("produce keyed --key-separator =", "k=new").succeeded();
    backup.signal(Signal::CONT);
    backup.wait().succeeded();
    log.run(&format!("restore {saved} --data restored")).succeeded();
    assert_eq!(log.run("consume keyed --until end --log ./restored").lines, ["old", "new"]);
}

#[test]
fn a_backup_that_would_lack_a_topic_is_refused() {
    let node = crate::secured::Secured::start(1, 0, "--auth sasl");
    node.add_user("keeper");
    node.run_as("admin", "produce hidden", "a").succeeded();
    node.admin("acl allow keeper describe,describe-configs --cluster --group *");
    node.run_as("keeper", "backup saved", "").failed(1, "would lack topic hidden");
    node.admin("acl allow keeper read,describe-configs --topic *");
    node.run_as("keeper", "backup saved", "").succeeded().said("1 record of 1 topic");
}

#[test]
fn a_directory_is_checked_and_printed_as_a_crash_left_it() {
    let log = TestLog::new();
    let data = |command: &str| log.run(&format!("data {command} --data log"));
    let owner = log.spawn_owner();
    log.run_with("produce t --partition 0 --key-separator =", b"k=\xff").succeeded();
    data("verify").failed(1, "stop that process first");
    owner.stop(Signal::KILL);
    let is_segment = |path: &Path| {
        path.starts_with(log.path.join("topics"))
            && path.to_string_lossy().contains("/t-")
            && path.extension().is_some_and(|it| it == "log")
    };
    let (segment, sound) =
        files_under(&log.path).into_iter().find(|(path, _)| is_segment(path)).unwrap();
    fs::write(&segment, [&sound[..], b"torn"].concat()).unwrap();

    let before = files_under(&log.path);
    let checked = data("verify --json").json();
    let topic = checked.as_array().unwrap().iter().find(|it| it["topic"] == "t").unwrap();
    assert_eq!([&topic["records"], &topic["torn_bytes"]], [2, 4]);
    assert!(data("dump").succeeded().records().iter().any(|it| it["topic"]["name"] == "t"));
    let batches = data("dump t --records --from 1").succeeded().records();
    assert_eq!(
        [&batches[0]["records"][0]["key"], &batches[0]["records"][0]["value_base64"]],
        ["k", "/w=="]
    );
    assert!(files_under(&log.path) == before);

    let mut damaged = sound;
    let first = data("dump t").records()[0]["position"].as_u64().unwrap();
    damaged[first as usize + 65] ^= 1;
    fs::write(&segment, damaged).unwrap();
    data("verify").failed(1, &format!("byte {first}"));
}
