//! Connector files, and the manual's tables of settings.

use std::path::Path;

use millstream::connect::{Config, Kind, Settings, built_in};

use crate::harness::{Job, assert_says};
use crate::programs::run;

fn read(name: &str, text: &str) -> Result<Vec<Config>, String> {
    let job = Job::new();
    job.write(name, text);
    let checked = Config::from_file(job.path(name))
        .and_then(|all| all.iter().try_for_each(|it| built_in().validate(it)).map(|()| all));
    checked.map_err(|error| error.to_string().replace(job.path("").to_str().unwrap(), ""))
}

const SOURCE: &str = "[sources.prices]\ntype = \"file\"\npath = \"*.csv\"\ntopic = \"prices\"\n";

#[test]
fn toml_and_yaml_say_the_same() {
    let toml = format!(
        "\u{feff}{SOURCE}tasks = 2\ncolumns = [\"a, b\", \"007\"]\ntypes.\"007\" = \"integer\"\n"
    );
    let yaml = "sources:\n  prices:\n    type: file\n    path: '*.csv'\n    topic: prices\n    tasks: 2\n    \
                columns:\n      - a, b\n      - 007\n    types: {007: integer}\n    format:\n";
    let [toml, yaml] = [read("c.toml", &toml.replace('\n', "\r\n")), read("c.yaml", yaml)]
        .map(|it| format!("{:?}", it.unwrap()));
    assert_eq!(toml, yaml);
}

#[test]
fn an_error_names_the_file_the_line_and_the_key() {
    for (addition, problem) in [
        ("formt = \"csv\"", "formt: there is no such setting; the nearest is format"),
        (
            "dead_leters = \"d\"",
            "dead_leters: there is no such setting; the nearest is dead_letters",
        ),
        (
            "transform.masks = [\"a\"]",
            "transform.masks: there is no such setting; the nearest is mask",
        ),
        ("format = \"xlsx\"", "format: \"xlsx\" is not one of csv, jsonl, text"),
        (
            "types.n = \"int\"",
            "types.n: \"int\" is not one of string, integer, number, boolean, json",
        ),
        ("max_line = \"big\"", "max_line: \"big\" is not a size such as 512KiB or 64MiB"),
        ("tasks = 0", "tasks: it takes 1 to 256"),
        ("topics = [\"a\"]", "topics: a source has no such setting"),
        (
            "encoding = \"${NO_SUCH_VARIABLE}\"",
            "encoding: the variable NO_SUCH_VARIABLE is not set",
        ),
        ("transform.jq = \"nope\"", "transform.jq: there is no filter nope"),
    ] {
        let error = read("c.toml", &format!("{SOURCE}{addition}\n")).unwrap_err();
        assert_eq!(error, format!("c.toml: line 5: source prices: {problem}"));
    }
    for (name, text, problem) in [
        (
            "c.toml",
            "\n[sinks.a]\ntype = \"file\"\ntopics = \"t\"",
            "c.toml: line 2: sink a: path: this setting is required",
        ),
        ("c.toml", "[source.a]", "c.toml: line 1: source is neither `sources` nor `sinks`"),
        (
            "c.toml",
            "[[sources]]\ntype = \"file\"",
            "c.toml: line 1: a list here holds plain values only",
        ),
        (
            "c.toml",
            "[sinks.a]\ntype = 'http'\nurl = 'http://127.0.0.1/'\nheaders.A = \"b\\r\\nC: d\"",
            "c.toml: line 4: sink a: headers.A: a header cannot have this name or value",
        ),
        (
            "c.toml",
            "[sinks.a]\ntype = 'postgres'\nurl = 'postgres://127.0.0.1/'\ntypes.a = 'int); DROP'",
            "c.toml: line 4: sink a: types.a: it takes an SQL type",
        ),
        ("c.toml", "[sinks.a]", "c.toml: line 1: sink a: type: this setting is required; choose"),
        ("c.toml", "# Nothing", "c.toml has no connector"),
        (
            "c.yml",
            "sinks:\n  a:\n    type: flie",
            "c.yml: line 3: sink a: type: \"flie\" is no sink; choose from file, http",
        ),
        (
            "c.yml",
            "sinks:\n  a:\n    type: a\n    type: b",
            "c.yml: line 4: type is set on line 3 too",
        ),
        ("c.yml", "sinks:\n  a: &x {}\n  b: *x", "c.yml: line 3: aliases are not supported"),
    ] {
        assert_says(&read(name, text).unwrap_err(), problem);
    }
}

#[test]
fn a_bad_file_or_a_check_creates_no_log() {
    let job = Job::new();
    assert_says(&job.run(&format!("{SOURCE}nope = 1"), 1), "nope: there is no such setting");
    job.write("c.toml", SOURCE);
    assert_says(
        &run(&mut job.command("connect check c.toml"), 1).stdout,
        "line 3: source prices: path: no file matches",
    );
    job.write("a.csv", "a,b\n1,2\n");
    assert_eq!(job.cli("connect check c.toml").stdout, "source prices: ok\n");
    assert!(!job.path("log").exists());
}

/// `MILLSTREAM_UPDATE_DOCS=1` rewrites the tables.
#[test]
fn the_manual_has_every_setting_as_the_code_describes_it() {
    let (registry, docs) = (built_in(), Path::new(env!("CARGO_MANIFEST_DIR")).join("docs"));
    let own = registry.all().iter().map(|it| {
        let heading = if it.kind == Kind::Source {
            "### The source's settings"
        } else {
            "### The sink's settings"
        };
        (format!("connectors/{}.md", it.type_name), heading, it.settings.clone())
    });
    for (page, heading, settings) in
        own.chain([("connectors.md".into(), "## Settings of every connector", Settings::common())])
    {
        assert!(settings.all().iter().all(|it| !it.description.is_empty()), "{page}");
        let text = std::fs::read_to_string(docs.join(&page)).unwrap();
        let (before, rest) = text.split_once(&format!("{heading}\n\n")).expect(&page);
        let after =
            String::from_iter(rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')));
        let updated = format!("{before}{heading}\n\n{settings}{after}");
        if std::env::var_os("MILLSTREAM_UPDATE_DOCS").is_some() {
            std::fs::write(docs.join(&page), updated).unwrap();
        } else {
            assert_eq!(text, updated, "{page}");
        }
    }
}

#[test]
fn a_connector_from_a_newer_release_is_named_and_not_left_out() {
    let job = Job::new();
    job.write("in.jsonl", "1\n");
    job.write("c.toml", "sources.old = { type = 'file', path = 'in.jsonl', topic = 't' }");
    job.cli("connect run c.toml --until end");
    job.write("newer", "connector/new={\"version\":2}\n");
    job.cli("produce millstream-connectors newer --key-separator =");
    let said = run(&mut job.command("connect status"), 1).stderr;
    assert_says(&said, "connector/new");
    assert_says(&said, "needs a newer Millstream");
}
