//! Every HTTP route, called anonymously, by a user without rights, and by one with just enough.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::harness::TestLog;
use crate::http::Site;
use crate::secured::{Secured, password_of};

/// What a caller needs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Needs {
    Nothing,
    /// A login. What the user may not see is left out.
    Login,
    /// The rights of the user `reader`.
    Reading,
    /// Those of `writer`.
    Writing,
}

use Needs::*;

/// The method, the path with its query, and who may call it.
type Row = (&'static str, &'static str, Needs);

const PROBES: &[Row] =
    &[("GET", "/healthz", Nothing), ("GET", "/readyz", Nothing), ("GET", "/metrics", Reading)];

const NODE: &[Row] = &[("GET", "/syncz", Nothing)];

const CONSOLE: &[Row] = &[
    ("GET", "/", Nothing),
    ("GET", "/assets/{name}", Nothing),
    ("GET", "/api/session", Login),
    ("POST", "/api/session", Nothing),
    ("DELETE", "/api/session", Nothing),
    ("GET", "/api/cluster", Reading),
    ("GET", "/api/topics", Login),
    ("GET", "/api/topic?name=private", Reading),
    ("GET", "/api/records?topic=private&from=beginning", Reading),
    ("GET", "/api/groups", Login),
    ("GET", "/api/group?name=private", Reading),
    ("POST", "/api/group/reset", Writing),
    ("GET", "/api/apps", Login),
    ("GET", "/api/app?name=private", Reading),
    ("GET", "/api/connectors", Reading),
];

const REGISTRY: &[Row] = &[
    ("GET", "/contexts", Login),
    ("GET", "/schemas", Login),
    ("GET", "/schemas/types", Login),
    ("GET", "/schemas/ids/{id}", Reading),
    ("GET", "/schemas/ids/{id}/schema", Reading),
    ("GET", "/schemas/ids/{id}/subjects", Reading),
    ("GET", "/schemas/ids/{id}/versions", Reading),
    ("GET", "/subjects", Login),
    ("POST", "/subjects/{subject}", Reading),
    ("DELETE", "/subjects/{subject}", Writing),
    ("GET", "/subjects/{subject}/versions", Reading),
    ("POST", "/subjects/{subject}/versions", Writing),
    ("GET", "/subjects/{subject}/versions/{version}", Reading),
    ("DELETE", "/subjects/{subject}/versions/{version}", Writing),
    ("GET", "/subjects/{subject}/versions/{version}/schema", Reading),
    ("GET", "/subjects/{subject}/versions/{version}/referencedby", Reading),
    ("POST", "/compatibility/subjects/{subject}/versions", Reading),
    ("POST", "/compatibility/subjects/{subject}/versions/{version}", Reading),
    ("GET", "/config", Login),
    ("PUT", "/config", Writing),
    ("DELETE", "/config", Writing),
    ("GET", "/config/{subject}", Reading),
    ("PUT", "/config/{subject}", Writing),
    ("DELETE", "/config/{subject}", Writing),
    ("GET", "/mode", Login),
    ("PUT", "/mode", Writing),
    ("DELETE", "/mode", Writing),
    ("GET", "/mode/{subject}", Reading),
    ("PUT", "/mode/{subject}", Writing),
    ("DELETE", "/mode/{subject}", Writing),
];

const WORKER: &[Row] = &[
    ("GET", "/", Reading),
    ("GET", "/health", Nothing),
    ("GET", "/connectors", Reading),
    ("POST", "/connectors", Writing),
    ("GET", "/connectors/", Reading),
    ("POST", "/connectors/", Writing),
    ("GET", "/connectors/{name}", Reading),
    ("DELETE", "/connectors/{name}", Writing),
    ("GET", "/connectors/{name}/config", Reading),
    ("PUT", "/connectors/{name}/config", Writing),
    ("PATCH", "/connectors/{name}/config", Writing),
    ("GET", "/connectors/{name}/status", Reading),
    ("PUT", "/connectors/{name}/pause", Writing),
    ("PUT", "/connectors/{name}/resume", Writing),
    ("PUT", "/connectors/{name}/stop", Writing),
    ("POST", "/connectors/{name}/restart", Writing),
    ("GET", "/connectors/{name}/tasks", Reading),
    ("GET", "/connectors/{name}/tasks/{task}/status", Reading),
    ("POST", "/connectors/{name}/tasks/{task}/restart", Writing),
    ("GET", "/connectors/{name}/topics", Reading),
    ("PUT", "/connectors/{name}/topics/reset", Writing),
    ("GET", "/connectors/{name}/offsets", Reading),
    ("PATCH", "/connectors/{name}/offsets", Writing),
    ("DELETE", "/connectors/{name}/offsets", Writing),
    ("GET", "/connector-plugins", Reading),
    ("GET", "/connector-plugins/{class}/config", Reading),
    ("PUT", "/connector-plugins/{class}/config/validate", Writing),
];

/// It has what every route that takes a body needs.
const BODY: &str = r#"{"user":"nobody","password":"hush nobody","group":"private","topic":"private","to":"end","dry_run":false,"schema":"\"int\""}"#;

fn template(row: &Row) -> &'static str {
    row.1.split('?').next().unwrap()
}

/// The paths that the sources under `directory` give to a router.
fn declared_paths(directory: &Path, found: &mut BTreeSet<String>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            declared_paths(&path, found);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let source = fs::read_to_string(path).unwrap();
            let calls = source
                .split(".route(")
                .skip(1)
                .filter_map(|call| call.trim_start().strip_prefix('"'));
            found.extend(calls.map(|call| call.split('"').next().unwrap().to_owned()));
        }
    }
}

#[test]
fn every_path_in_the_sources_has_a_row() {
    let (root, mut paths) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), BTreeSet::new());
    for directory in ["cli/src", "connectors/worker/src", "http/src", "schemas/src", "streams/src"]
    {
        declared_paths(&root.join(directory), &mut paths);
    }
    let rows = || [PROBES, NODE, CONSOLE, REGISTRY, WORKER].into_iter().flatten().map(template);
    assert!(paths.len() > 30);
    for path in paths {
        assert!(
            rows().any(|row| row == path || row.strip_prefix("/connectors/{name}") == Some(&path)),
            "{path} has no row"
        );
    }
}

fn check(site: &Site, rows: &[Row]) {
    let caller = |user: &str| site.as_user(user, &password_of(user));
    for row @ &(method, path, needs) in rows {
        let path = path
            .replace("assets/{name}", "assets/main.js")
            .replace("{name}", "c")
            .replace("{subject}", "private-value")
            .replace("{id}", "1")
            .replace("{version}", "1")
            .replace("{task}", "0")
            .replace("{class}", "file-sink");
        let listed = BTreeSet::from_iter(
            rows.iter().filter(|it| template(it) == template(row)).map(|it| it.0),
        );
        let options = caller("writer").send("OPTIONS", &path, "").unwrap();
        let served =
            BTreeSet::from_iter(options.header("allow").split(',').filter(|it| *it != "HEAD"));
        assert_eq!(served, listed, "the methods of {path}");

        let least = [Nothing, Login, Reading, Writing].iter().position(|it| *it == needs).unwrap();
        for (rank, visitor) in
            [site.clone(), caller("nobody"), caller("reader"), caller("writer")].iter().enumerate()
        {
            let answer =
                visitor.send(method, &path, if method == "GET" { "" } else { BODY }).unwrap();
            let refusal = (rank < least).then_some(if rank == 0 { 401 } else { 403 });
            let context = format!("{method} {path} by caller {rank}: {answer:?}");
            assert_eq!(
                Some(answer.status).filter(|it| matches!(it, 401 | 403 | 500..)),
                refusal,
                "{context}"
            );
            assert!(rank > 1 || needs != Login || !answer.body.contains("private"), "{context}");
        }
        for forged in ["origin: https://other.example", "origin: null"] {
            assert_eq!(
                caller("writer").with(forged).send(method, &path, "").unwrap().status,
                403,
                "{method} {path}"
            );
        }
    }
}

#[test]
fn every_route_needs_its_rights_and_refuses_other_sites() {
    let node = Secured::start(1, 0, "--auth sasl");
    ["nobody", "reader", "writer"].into_iter().for_each(|user| node.add_user(user));
    node.run_as("admin", "produce private", "a").succeeded();
    node.admin("group reset private --topic private --to beginning");
    for user in ["reader", "writer"] {
        node.admin(&format!("acl allow {user} read --topic *"));
        node.admin(&format!("acl allow {user} describe --group * --cluster"));
    }
    node.admin("acl allow writer read --group private");
    node.admin("acl allow writer write --topic millstream-connectors");
    node.admin("acl allow writer write,delete,alter-configs --topic millstream-schemas");
    node.console_as(1, "admin").send("POST", "/subjects/private-value/versions", BODY).unwrap();
    let flags = "--http 127.0.0.1:0 --require-login --http-cert certs/localhost.pem";
    let (worker, console) = (
        node.spawn_as("admin", &format!("connect worker {flags}")),
        node.spawn_as("admin", &format!("console {flags}")),
    );
    check(
        &Site::at(&worker.note_after("REST API at "), node.log.root()),
        &[PROBES, WORKER].concat(),
    );
    check(
        &Site::at(&console.note_after("console is at "), node.log.root()),
        &[CONSOLE, REGISTRY].concat(),
    );
    check(&node.consoles[&1], &[PROBES, NODE, CONSOLE, REGISTRY].concat());

    let site = &node.consoles[&1];
    let begun = site.send("POST", "/api/session", BODY).unwrap();
    let (cookie, attributes) = begun.header("set-cookie").split_once(';').unwrap();
    assert!(attributes.ends_with("HttpOnly; SameSite=Strict; Secure"), "{attributes}");
    let browser = site.with(&format!("cookie: {cookie}"));
    assert_eq!(browser.get("/api/session").body, r#"{"user":"nobody"}"#);
    assert_eq!(
        browser
            .with("sec-fetch-site: same-site")
            .send("DELETE", "/api/session", "")
            .unwrap()
            .status,
        403
    );
    browser.send("DELETE", "/api/session", "").unwrap();
    assert_eq!(browser.get("/api/session").status, 401);

    let begun = site.send("POST", "/api/session", BODY).unwrap();
    let cookie = begun.header("set-cookie").split_once(';').unwrap().0;
    let browser = site.with(&format!("cookie: {cookie}"));
    assert_eq!(browser.get("/api/session").status, 200);
    node.admin("user password nobody --generate");
    crate::secured::eventually(|| browser.get("/api/session").status == 401);
}

#[test]
fn without_a_login_a_console_answers_only_to_its_own_address() {
    let log = TestLog::new();
    log.run_with("produce t", "a").succeeded();
    let console = log.spawn("console --http 0");
    let site = Site::at(&console.note_after("console is at "), log.root());
    assert_eq!(site.get("/api/topic?name=t").status, 200);
    assert_eq!(site.with("host: rebound.example").get("/api/topic?name=t").status, 403);
}
