//! Connectors keep out of each other's way, and records cannot steer them into it.

use crate::harness::{Job, assert_says, numbered};

#[test]
fn two_sinks_cannot_write_one_topic_to_one_place() {
    for place in ["type = 'file'\npath = 'out'", "type = 'object-store'\nurl = 'out'"] {
        let job = Job::new();
        job.produce("t", numbered(0..3));
        job.run(&format!("[sinks.first]\n{place}\ntopics = 't'"), 0);
        let said = job.run(&format!("[sinks.second]\n{place}\ntopics = 't'"), 1);
        assert_says(&said, "the sink first writes t there");
        assert_eq!(job.lines_in("out"), numbered(0..3));
    }
}

#[test]
fn a_mirror_keeps_to_its_own_log_and_leaves_a_config_that_was_changed_on_the_copy() {
    let (central, [first, second]) = (Job::new(), [Job::new(), Job::new()]);
    let config = format!(
        "[sources.up]\ntype = 'mirror'\nto = '{}'\ninclude = '*'",
        central.path("log").display()
    );
    for edge in [&first, &second] {
        edge.cli("topic create t --config retention.ms=3600000");
        edge.produce("t", ["1"]);
        edge.produce("price-changelog", ["1"]);
    }
    assert_says(&first.run(&config, 0), "price-changelog is skipped as internal");
    assert_says(&second.run(&config, 1), "a mirror of another log has this name");
    central.cli("topic alter t --config retention.ms=987654321");
    first.run(&config, 0);
    assert_eq!(central.values("t"), ["1"]);
    assert_says(&central.cli("topic describe t").stdout, "987654321");
}

#[test]
fn no_route_leads_to_an_internal_topic_and_a_mask_reaches_into_a_wrapper() {
    let job = Job::new();
    let wrapped = r#"{"to":"t","schema":{},"payload":{"pin":"1234"}}"#;
    job.write(
        "a.jsonl",
        format!(
            "{{\"to\":\"millstream-connectors\"}}\n{{\"to\":\"s-millstream-positions\"}}\n{wrapped}"
        ),
    );
    let config = "[sources.s]\ntype = 'file'\npath = 'a.jsonl'\ntopic = 't'\ndead_letters = 'dead'\n\
                  transform.route = '{to}'\ntransform.mask = 'pin'";
    assert_says(&job.run(config, 0), "1 record, and 2 dead letters");
    assert_eq!(job.values("t"), [wrapped.replace("1234", "****")]);
}
