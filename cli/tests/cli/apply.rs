//! `apply` and `export`

use std::fs;

use crate::harness::TestLog;
use crate::secured::Secured;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/secured/resources.yaml");

#[test]
fn a_file_changes_nothing_the_second_time_and_an_export_says_the_same() {
    let node = Secured::start(1, 0, "--auth sasl");
    let write = |name: &str, text: &str| fs::write(node.log.root().join(name), text).unwrap();
    write(
        "all.yaml",
        &fs::read_to_string(EXAMPLE)
            .unwrap()
            .replace("password: ${EDITS_PASSWORD}", "password_file: secret"),
    );
    write("secret", "hush edits\n");
    let planned = node.admin("apply -f all.yaml --dry-run").said("would be made").lines;
    assert_eq!(node.admin("topic list --json").json(), serde_json::json!([]));
    assert_eq!(node.admin("apply -f all.yaml").lines, planned);
    let version = || {
        node.console_as(1, "admin")
            .get("/metrics")
            .body
            .lines()
            .find(|it| it.starts_with("millstream_metadata_version"))
            .unwrap()
            .to_owned()
    };
    let applied = version();
    for (flag, file) in [("", "export.yaml"), ("--toml", "export.toml")] {
        write(file, &node.admin(&format!("export {flag}")).lines.join("\n"));
    }
    for file in ["all.yaml", "export.yaml", "export.toml"] {
        assert_eq!(
            node.admin(&format!("apply -f {file} --prune")).said("Nothing to change").lines,
            [""; 0]
        );
    }
    assert_eq!(version(), applied);

    node.run_as("edits", "produce edit-totals --key-separator :", "a:1").succeeded();
    write("secret", "another");
    assert_eq!(node.admin("apply -f all.yaml").lines, ["~ user edits: a new password"]);
    node.run_as("edits", "produce edit-totals --key-separator :", "a:1")
        .failed(1, "name or password is wrong");
}

#[test]
fn pruning_never_locks_its_caller_out_and_a_misspelled_variable_is_no_password() {
    let node = Secured::start(1, 0, "--auth sasl");
    node.add_user("ops");
    node.admin("acl allow ops all --cluster");
    node.admin("acl allow zed read --topic t");
    let apply = |text: &str| {
        fs::write(node.log.root().join("f.yaml"), text).unwrap();
        node.run_as("ops", "apply -f f.yaml --prune", "")
    };
    let pruned = apply("acls: []").succeeded().said("Keeping the caller's own ACL");
    assert_eq!(pruned.lines, ["- acl allow zed read on topic t"]);
    apply("users: { a: { password: $SECRET } }").failed(1, "as the whole password");
    apply("topics: { t: }\nusers: { ANONYMOUS: { password: x } }").failed(1, "is not * or");
    assert_eq!(node.admin("topic list --json").json(), serde_json::json!([]));
}

#[test]
fn nothing_goes_without_prune_and_an_impossible_file_touches_nothing() {
    let log = TestLog::new();
    let apply = |text: &str, flags: &str| {
        fs::write(log.root().join("f.yaml"), text).unwrap();
        log.run(&format!("apply -f f.yaml {flags}"))
    };
    let first = "topics: { a: { partitions: 2, configs: { retention.ms: -1 } }, b: }\nusers: { ann: { password: x } }";
    apply(first, "").succeeded();
    log.run("topic create app-totals-changelog").succeeded();
    log.run("topic create source-millstream-positions").succeeded();
    for (topic, advice) in [
        ("a: { partitions: 1 }", "cannot go back to 1"),
        ("a: { replicas: 2 }", "topic alter a --replicas 2"),
        ("a: { configs: { retention.mss: 1 } }", "retention.ms"),
        ("z: { replicas: 2 }", "cannot create topic z"),
    ] {
        apply(&format!("topics: {{ _0: , {topic} }}"), "--prune").failed(1, advice);
    }
    apply(first, "--prune").succeeded().said("Nothing to change");
    apply("", "--prune").failed(1, "it declares nothing");

    let second = "topics: { a: { partitions: 3 } }";
    assert_eq!(
        apply(second, "").said("--prune would also make 2 removals").lines,
        ["~ topic a: partitions 2 -> 3"]
    );
    assert_eq!(
        apply(second, "--prune").lines,
        ["~ topic a: retention.ms -1 -> default", "- topic b, with its records"]
    );
    let topics = log.run("topic list --json").json();
    assert_eq!(
        Vec::from_iter(topics.as_array().unwrap().iter().map(|it| &it["name"])),
        ["a", "app-totals-changelog", "source-millstream-positions"]
    );
    assert_eq!(log.run("user list --json").json()[0]["name"], "ann");
}
