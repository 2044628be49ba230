//! Objects, in a folder and on an S3 server. They are read back through the source.

use millstream::Sink;
use millstream::connect::{self, Config, Kind, built_in, conformance};
use tokio::runtime::Runtime;

use crate::fencing::a_stale_task_repeats_nothing;
use crate::harness::{Job, assert_says, eventually, ids_of, numbered, stop};
use crate::servers::{Server, duckdb, free_port};

struct Place {
    url: String,
    access: Vec<(String, String)>,
}

impl Place {
    fn config(&self, kind: Kind, folder: &str) -> Config {
        let config =
            Config::new(kind, "o", "object-store").set("url", format!("{}/{folder}", self.url));
        self.access.iter().fold(config, |config, (key, value)| config.set(key, value))
    }

    fn sink(&self, folder: &str, settings: &str) -> String {
        let access = String::from_iter(
            self.access.iter().map(|(key, value)| format!("{key} = '{value}'\n")),
        );
        format!(
            "[sinks.k]\ntype = 'object-store'\ntopics = 't'\nurl = '{}/{folder}'\n{access}{settings}",
            self.url
        )
    }

    async fn read(&self, folder: &str) -> Vec<String> {
        let messages = connect::source_to_end(
            &built_in(),
            &self.config(Kind::Source, folder).set("topic", "t"),
        )
        .unwrap();
        messages
            .map(|it| String::from_utf8(it.value.unwrap().into()).unwrap())
            .run_with(Sink::collect())
            .await
            .unwrap_or_default()
    }
}

fn every_case(place: &Place) {
    let (runtime, job) = (Runtime::new().unwrap(), Job::new());
    let read = |folder| runtime.block_on(place.read(folder));

    job.produce("t", numbered(0..3));
    let worker = job.start(&place.sink("replayed", "flush_after = '300ms'"));
    eventually(|| read("replayed") == numbered(0..3));
    stop(worker);
    for ids in [3..10, 10..20, 20..30] {
        job.produce("t", numbered(ids));
        job.run(&place.sink("replayed", ""), 0);
    }
    // Each replay begins in the middle of an object, and the first fills other folders.
    for (offset, from, settings) in [(15, 10, "partition_by = 'again'"), (5, 3, "")] {
        job.cli(&format!("connect offsets k --to {offset}"));
        job.run(
            &place.sink("replayed", &format!("transform.jq = '.again = {offset}'\n{settings}")),
            0,
        );
        assert_eq!(ids_of(read("replayed")), Vec::from_iter(0..30));
        let rewritten =
            read("replayed").into_iter().filter(|it| it.contains(&format!("\"again\":{offset}")));
        assert_eq!(ids_of(rewritten), Vec::from_iter(from..30));
    }
    job.cli("topic delete t");
    job.produce("t", numbered(0..1));
    assert_says(
        &job.run(&place.sink("replayed", ""), 1),
        "come from an earlier topic of that name",
    );

    let config = place.sink("stale", "flush_after = '100ms'").replace("sinks.k", "sinks.stale");
    a_stale_task_repeats_nothing(&config.replace("'t'", "'stale'"), || ids_of(read("stale")));

    runtime.block_on(async {
        let (registry, sink) =
            (built_in(), place.config(Kind::Sink, "crashed").set("format", "parquet"));
        conformance::sink(&registry, &sink, 1, async || ids_of(place.read("crashed").await))
            .await
            .unwrap();
        let source = place.config(Kind::Source, "crashed").set("topic", "t");
        assert_eq!(conformance::source(&registry, &source, 1).await.unwrap().len(), 600);
    });
}

#[test]
fn in_a_folder() {
    let job = Job::new();
    every_case(&Place { url: job.path("lake").display().to_string(), access: Vec::new() });
}

#[test]
#[ignore = "starts an S3 server"]
fn on_s3() {
    let server = Server::start("s3");
    every_case(&Place {
        url: "s3://test/a b".into(),
        access: server.s3().map(|(key, value)| (key.into(), value)).into(),
    });
}

#[test]
fn a_server_that_is_down_is_tried_again_and_makes_no_dead_letter() {
    let job = Job::new();
    let access = [
        ("s3.endpoint", format!("http://127.0.0.1:{}", free_port())),
        ("s3.access_key_id", "test".into()),
        ("s3.secret_access_key", "hunter2".into()),
    ];
    let place =
        Place { url: "s3://test".into(), access: access.map(|(key, it)| (key.into(), it)).into() };
    job.produce("t", numbered(0..1));
    let worker = job.start(&place.sink("p", "dead_letters = 'dead'"));
    eventually(|| job.try_cli("connect status").contains("restarting"));
    drop(worker);
    assert!(job.values("dead").is_empty());
}

const ROWS: [&str; 2] = [
    r#"{"to":"../../é x","at":"2024-03-01T10:30:00Z","n":1,"x":1.5,"ok":true,"mixed":1,"big":12345678901234567890123,"o":{"a":[1]}}"#,
    r#"{"to":"../../é x","at":"2024-03-01T10:59:59.5Z","n":null,"x":2.0,"ok":false,"mixed":"1","big":1,"o":null}"#,
];

fn write_parquet(job: &Job) -> Place {
    let place = Place { url: job.path("lake").display().to_string(), access: Vec::new() };
    job.produce("t", ROWS);
    job.run(&place.sink("p", "format = 'parquet'\npartition_by = 'to'\npartition_time = 'hour'\ntime_field = 'at'\ntypes.at = 'timestamp'"), 0);
    place
}

#[tokio::test]
async fn parquet_gives_every_value_back_and_a_field_cannot_leave_its_folder() {
    let job = Job::new();
    assert_eq!(write_parquet(&job).read("p").await, ROWS);
    let names = Vec::from_iter(job.files("lake").into_iter().map(|(name, _)| name));
    assert_eq!(
        names,
        ["p/t/to=..%2F..%2F%C3%A9%20x/date=2024-03-01/hour=10/t+0+000000000000.parquet"]
    );
}

#[test]
#[ignore = "needs DuckDB"]
fn duckdb_reads_the_parquet() {
    let job = Job::new();
    let files = format!(
        "read_parquet('{}/p/t/**/*.parquet', hive_partitioning = true)",
        write_parquet(&job).url
    );
    let query = format!(
        r#"SELECT "to", date, epoch_ms("at"), n + 1, x * 2, NOT ok, o->'a'->>0 FROM {files}"#
    );
    assert_eq!(
        duckdb(&query),
        "../../é x|2024-03-01|1709289000000|2|3.0|false|1\n../../é x|2024-03-01|1709290799500|NULL|4.0|true|NULL"
    );
}
