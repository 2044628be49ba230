//! The conformance suite on the connectors that need no server, and on ones that break their word.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use millstream::connect::*;
use millstream::{Error, Sink, Source};

use crate::harness::{Job, assert_says, ids_of, numbered};
use crate::programs::{example, run};

#[tokio::test]
async fn the_file_source_conforms() {
    let job = Job::new();
    let padded =
        |line: &String| line.replace('}', &format!(r#","pad":"{}"}}"#, "x".repeat(2000))) + "\n";
    job.write("in/a.jsonl", String::from_iter(numbered(0..400).iter().map(padded)));
    job.write("in/b.csv", format!("Title\nid;text\n{}", "1;\"a\nb\"\n".repeat(50)));
    let config = Config::new(Kind::Source, "s", "file")
        .set("topic", "t")
        .set("path", job.path("in").display());
    assert_eq!(conformance::source(&built_in(), &config, 1).await.unwrap().len(), 450);
}

#[tokio::test]
async fn the_file_sink_conforms() {
    let job = Job::new();
    let config = Config::new(Kind::Sink, "k", "file")
        .set("path", job.path("out").display())
        .set("rotate_size", "2KB");
    conformance::sink(&built_in(), &config, 1, async || ids_of(job.lines_in("out"))).await.unwrap();
}

/// It claims to be exactly once, and keeps no position and no mark.
#[derive(serde::Deserialize)]
struct Forgetful;

static WRITTEN: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Connector for Forgetful {
    const TYPE: &str = "forgetful";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;
}

impl SourceConnector for Forgetful {
    fn source(self: Arc<Self>, _: SourceContext) -> Result<Source<SourceBatch>, Error> {
        Ok(Source::from_iter(["a", "b"]).map(|value| SourceBatch::new([Message::new("t", value)])))
    }
}

impl SinkConnector for Forgetful {
    async fn open(self: Arc<Self>, _: SinkContext) -> Result<impl SinkTask, Error> {
        Ok(Sink::for_each(|it: Message| {
            WRITTEN.lock().unwrap().push(String::from_utf8(it.value.unwrap().into()).unwrap())
        }))
    }
}

#[tokio::test]
async fn a_connector_that_repeats_records_does_not_conform() {
    let (types, config) =
        (ConnectorTypes::new().source::<Forgetful>().sink::<Forgetful>(), |kind| {
            Config::new(kind, "f", "forgetful")
        });
    let error = conformance::source(&types, &config(Kind::Source), 1).await.unwrap_err();
    assert_says(&error.to_string(), "times, not 1");
    let error = conformance::sink(&types, &config(Kind::Sink), 1, async || {
        ids_of(&*WRITTEN.lock().unwrap())
    })
    .await;
    assert_says(&error.unwrap_err().to_string(), "times, not 1");
}

/// The third request to its service is refused.
#[derive(serde::Deserialize)]
struct Patchy {
    #[serde(skip)]
    requests: AtomicU32,
}

impl Connector for Patchy {
    const TYPE: &str = "patchy";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;
}

impl SourceConnector for Patchy {
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        Ok(Source::try_unfold_async(
            context.position("next")?.unwrap_or(0),
            async move |page: u8| {
                if self.requests.fetch_add(1, Ordering::Relaxed) == 2 {
                    Err(io::Error::from(io::ErrorKind::ConnectionRefused))?;
                }
                let batch =
                    SourceBatch::new([Message::new("t", vec![page])]).position("next", page + 1);
                Ok((page < 4).then_some((page + 1, batch)))
            },
        ))
    }
}

#[tokio::test]
async fn a_refused_connection_is_an_outage_that_a_worker_waits_out() {
    let log = millstream::Log::in_memory().await.unwrap();
    let worker = Worker::new(&log, ConnectorTypes::new().source::<Patchy>());
    let summary = worker.run_to_end(&[Config::new(Kind::Source, "p", "patchy")]).await.unwrap();
    assert_eq!(summary.records("p"), 4);
}

#[tokio::test]
async fn connectors_are_the_ends_of_a_pipeline_too() {
    let (job, types) = (Job::new(), built_in());
    job.write("a.jsonl", numbered(0..5).join("\n"));
    let from = Config::new(Kind::Source, "s", "file")
        .set("topic", "t")
        .set("path", job.path("a.jsonl").display());
    let to = Config::new(Kind::Sink, "k", "file")
        .set("path", job.path("out").display())
        .set("transform.jq", "select(.id > 2)");
    for _ in 0..2 {
        source_to_end(&types, &from).unwrap().run_with(sink(&types, &to).unwrap()).await.unwrap();
    }
    assert_eq!(ids_of(job.lines_in("out")), [3, 3, 4, 4]);
}

#[test]
fn the_example_is_a_worker_with_connectors_of_its_own() {
    let (job, config) = (Job::new(), include_str!("../../examples/custom-connector/primes.toml"));
    for (below, printed) in
        [("6", "prime: 2\nprime: 3\nprime: 5\n"), ("12", "prime: 7\nprime: 11\n")]
    {
        job.write("c.toml", config.replace("30", below));
        let mut worker = example("custom-connector");
        worker.args(["connect", "run", "c.toml", "--until", "end"]).current_dir(job.path(""));
        assert_eq!(run(&mut worker, 0).stdout, printed);
    }
}
