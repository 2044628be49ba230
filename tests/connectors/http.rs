//! The webhook, and the sink against an endpoint that misbehaves.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::http::{HeaderMap, StatusCode};
use millstream::connect::{Config, Kind, built_in, conformance};
use tokio::runtime::Runtime;

use crate::harness::{Job, assert_says, eventually, ids_of, numbered};
use crate::servers::free_port;

/// The status and the body of the answer, if there is one.
pub(crate) fn request(
    address: &str,
    line: &str,
    headers: &str,
    body: &str,
) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
        .ok()?;
    let mut answer = String::new();
    _ = stream.read_to_string(&mut answer);
    Some((answer.get(9..12)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
}

#[test]
fn the_webhook_refuses_what_is_wrong_and_loses_nothing_that_it_confirmed() {
    const JSON: &str = "Authorization: Bearer t0ken\r\nContent-Type: application/json\r\n";
    let (job, address) = (Job::new(), format!("127.0.0.1:{}", free_port()));
    let config = format!(
        "[sources.w]\ntype = 'http'\nlisten = '{address}'\ntopic = 't'\ntoken = 't0ken'\nmax_request = '30KB'\nkey_header = 'X-Id'"
    );
    let mut worker = job.start(&config);
    let status =
        |line, headers: &str, body: &str| request(&address, line, headers, body).map(|it| it.0);
    eventually(|| status("POST /", "", "{}") == Some(401));
    let lines = JSON.replace("json", "x-ndjson") + "X-Id: k\r\n";
    for (line, headers, body, expected) in [
        ("GET /", JSON, "", 405),
        ("POST /other", JSON, "{}", 404),
        ("POST /", JSON, &*"1".repeat(30_001), 413),
        ("POST /", &lines, &"1\n".repeat(10_001), 400),
        ("POST /", JSON, &"[".repeat(200), 400),
        ("POST /", &lines, "{\"id\":0}\n{oops", 400),
        ("POST /", &lines, "{\"id\":0}\r\n\n{\"id\":1}", 204),
    ] {
        assert_eq!(status(line, headers, body), Some(expected), "{line} {body}");
    }
    assert_eq!(
        job.cli("consume t --until end --key-separator =").stdout,
        "k={\"id\":0}\nk={\"id\":1}\n"
    );

    let confirmed = AtomicU64::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for record in numbered(2..100) {
                eventually(|| status("POST /", JSON, &record) == Some(204));
                confirmed.fetch_add(1, SeqCst);
            }
        });
        for count in (10..100).step_by(15) {
            eventually(|| confirmed.load(SeqCst) >= count);
            worker.0.kill().unwrap();
            worker = job.start(&config);
        }
    });
    let mut ids = ids_of(job.values("t"));
    ids.dedup();
    assert_eq!(ids, Vec::from_iter(0..100));
}

type Answer = (u16, Option<String>);

/// Gives the scripted answers, and then refuses bodies with `poison` in them and takes the rest.
struct Endpoint {
    url: String,
    requests: Arc<Mutex<Vec<(Instant, u16, String)>>>,
    _runtime: Runtime,
}

impl Endpoint {
    fn start(script: impl IntoIterator<Item = Answer>) -> Self {
        let (runtime, requests) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (script, seen) = (Arc::new(Mutex::new(VecDeque::from_iter(script))), requests.clone());
        let answer = async move |headers: HeaderMap, body: String| {
            let (status, wait) = script
                .lock()
                .unwrap()
                .pop_front()
                .unwrap_or((if body.contains("poison") { 422 } else { 200 }, None));
            seen.lock().unwrap().push((Instant::now(), status, body));
            let wait = wait.map(|it| (axum::http::header::RETRY_AFTER, it.parse().unwrap()));
            let echo = headers.get("authorization").map(|it| it.as_bytes().to_vec());
            let status = StatusCode::from_u16(status).unwrap();
            (status, HeaderMap::from_iter(wait), echo.unwrap_or_default())
        };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/in", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    fn sink(&self, settings: &str) -> String {
        format!("[sinks.k]\ntype = 'http'\ntopics = 't'\nurl = '{}'\n{settings}", self.url)
    }

    fn taken(&self) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.1 == 200)
            .map(|it| it.2.clone())
            .collect()
    }

    fn gaps(&self) -> Vec<Duration> {
        self.requests.lock().unwrap().windows(2).map(|pair| pair[1].0 - pair[0].0).collect()
    }
}

#[test]
fn the_sink_waits_as_long_as_it_is_told_and_sends_again_in_order() {
    let job = Job::new();
    job.produce("t", ["1", "2", "3"]);
    let (began, date) =
        (Instant::now(), httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(4)));
    let endpoint = Endpoint::start([
        (429, Some("1".into())),
        (429, Some(date)),
        (200, None),
        (408, None),
        (503, None),
    ]);
    job.run(&endpoint.sink("batch_records = 2\ndead_letters = 'dead'"), 0);
    assert_eq!(
        (endpoint.taken(), job.values("dead")),
        (vec!["[1,2]".to_owned(), "[3]".into()], vec![])
    );
    assert!(endpoint.gaps()[0] >= Duration::from_secs(1));
    assert!(endpoint.requests.lock().unwrap()[2].0 - began >= Duration::from_secs(3));
}

#[test]
fn the_sink_finds_the_record_that_is_refused_and_keeps_to_its_rate() {
    let (job, endpoint) = (Job::new(), Endpoint::start([]));
    job.produce("t", ["1", "2", "\"poison\"", "4", "5"]);
    let settings = "body = 'jsonl'\nrate_limit = 20\n";
    assert_says(
        &job.run(&endpoint.sink(settings), 1),
        "topic t partition 0 offset 2: the endpoint answered 422",
    );
    let (began, earlier) = (Instant::now(), endpoint.gaps().len() + 1);
    job.run(&endpoint.sink(&format!("{settings}dead_letters = 'dead'")), 0);
    assert_eq!(
        (endpoint.taken().concat(), job.values("dead")),
        ("1\n2\n4\n5\n".into(), vec!["\"poison\"".to_owned()])
    );
    assert!(
        began.elapsed() >= Duration::from_millis(50) * (endpoint.gaps().len() - earlier) as u32
    );
}

#[test]
fn wrong_credentials_stop_the_sink_and_are_not_repeated_from_the_answer() {
    let (job, endpoint) = (Job::new(), Endpoint::start([(401, None)]));
    job.produce("t", ["1"]);
    let settings = "headers.authorization = 'Bearer s3cret-t0ken'\ndead_letters = 'dead'";
    let said = job.run(&endpoint.sink(settings), 1);
    assert_says(&said, "the endpoint answered 401 Unauthorized: ********; check the credentials");
    assert_eq!((said.contains("s3cret"), job.values("dead")), (false, vec![]));
}

#[test]
fn the_sink_conforms() {
    let endpoint = Endpoint::start([]);
    let config =
        Config::new(Kind::Sink, "k", "http").set("url", &endpoint.url).set("body", "jsonl");
    let ids = async || ids_of(endpoint.taken().concat().lines());
    Runtime::new().unwrap().block_on(conformance::sink(&built_in(), &config, 1, ids)).unwrap();
}
