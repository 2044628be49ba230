//! Describing and altering configs.

use millstream_protocol::messages::*;

use super::peer::Peer;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A type and a name.
type Resource<'a> = (i8, &'a str);
/// A name, an operation and a value.
type Change<'a> = (&'a str, i8, Option<&'a str>);

fn describe((resource_type, name): Resource<'_>, keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|&key| key.into()).collect());
    let resource = DescribeConfigsResource {
        resource_type,
        resource_name: name.into(),
        configuration_keys: keys,
    };
    with!(DescribeConfigsRequest { resources: vec![resource], include_synonyms: true })
}

fn alter(
    (resource_type, name): Resource<'_>,
    changes: &[Change<'_>],
) -> IncrementalAlterConfigsRequest {
    let configs =
        changes.iter().map(|&(name, config_operation, value)| IncrementalAlterableConfig {
            name: name.into(),
            config_operation,
            value: value.map(String::from),
        });
    let (resource_name, configs) = (name.into(), configs.collect());
    let resource = IncrementalAlterConfigsResource { resource_type, resource_name, configs };
    with!(IncrementalAlterConfigsRequest { resources: vec![resource] })
}

fn replace(
    (resource_type, name): Resource<'_>,
    values: &[(&str, Option<&str>)],
) -> AlterConfigsRequest {
    let configs = (values.iter()).map(|&(name, value)| AlterableConfig {
        name: name.into(),
        value: value.map(String::from),
    });
    let (resource_name, configs) = (name.into(), configs.collect());
    let resource = AlterConfigsResource { resource_type, resource_name, configs };
    with!(AlterConfigsRequest { resources: vec![resource] })
}

async fn await_value(peer: &mut Peer, resource: Resource<'_>, key: &str, value: &str) {
    let is_set = |it: &DescribeConfigsResourceResult| it.value.as_deref() == Some(value);
    peer.until(describe(resource, &[key]), |it| it.results[0].configs.iter().any(is_set)).await;
}

pub(super) async fn of_topics(peer: &mut Peer) {
    let name = peer.topic("t", 1, &[("retention.ms", "3600000")]).await.name;
    let (topic, unknown) = ((TOPIC, &*name), peer.name("unknown"));
    let everything = DescribeConfigsRequest { include_synonyms: false, ..describe(topic, &[]) };
    peer.ask("everything", everything).await;
    let keys = ["retention.ms", "cleanup.policy", "delete.retention.ms", "no.such.config"];
    peer.ask("with synonyms", describe(topic, &keys)).await;
    for (label, resource) in [
        ("unknown topic", (TOPIC, &*unknown)),
        ("invalid topic", (TOPIC, "a/b")),
        ("another broker", (BROKER, "9")),
        ("invalid broker", (BROKER, "nine")),
        ("a group", (GROUP, &*unknown)),
    ] {
        peer.ask(label, describe(resource, &keys)).await;
        peer.ask(label, alter(resource, &[])).await;
        peer.ask(label, replace(resource, &[])).await;
    }

    let set = |value| ("retention.ms", SET, Some(value));
    let refused: [(&str, &[Change<'_>]); 8] = [
        ("unknown config", &[("retention.days", SET, Some("1"))]),
        ("deleting an unknown config", &[("retention.days", DELETE, None)]),
        ("wrong type", &[set("soon")]),
        ("out of range", &[set("-2")]),
        ("null value", &[("retention.ms", SET, None)]),
        ("given twice", &[set("1"), set("2")]),
        ("appending to a number", &[("retention.ms", APPEND, Some("1"))]),
        ("unknown operation", &[("retention.ms", 9, Some("1"))]),
    ];
    for (label, changes) in refused {
        peer.ask(label, alter(topic, changes)).await;
    }
    let mut request = alter(topic, &[set("5")]);
    request.validate_only = true;
    peer.ask("only validated", request.clone()).await;
    request.resources.push(request.resources[0].clone());
    peer.ask("named twice", request).await;

    let append = ("cleanup.policy", APPEND, Some("compact"));
    peer.ask("appending", alter(topic, &[append, ("delete.retention.ms", SET, Some(" 7 "))])).await;
    await_value(peer, topic, "delete.retention.ms", "7").await;
    peer.ask("appended", describe(topic, &["cleanup.policy", "retention.ms"])).await;
    let subtract = ("cleanup.policy", SUBTRACT, Some("delete"));
    peer.ask("subtracting", alter(topic, &[subtract, ("retention.ms", DELETE, None)])).await;
    await_value(peer, topic, "cleanup.policy", "compact").await;
    peer.ask("subtracted", describe(topic, &["cleanup.policy", "retention.ms"])).await;

    let value = |value| ("retention.ms", value);
    peer.ask("unknown config", replace(topic, &[("retention.days", Some("1"))])).await;
    peer.ask("null value", replace(topic, &[value(None)])).await;
    peer.ask("given twice", replace(topic, &[value(Some("1")), value(Some("2"))])).await;
    peer.ask("replacing", replace(topic, &[value(Some("7200000"))])).await;
    await_value(peer, topic, "retention.ms", "7200000").await;
    peer.ask("replaced", describe(topic, &keys)).await;
}

/// Changes a default that no other user of the broker would notice.
pub(super) async fn broker_wide(peer: &mut Peer) {
    const ON_BROKERS: &str = "log.cleaner.delete.retention.ms";
    const ON_TOPICS: &str = "delete.retention.ms";
    let name = peer.topic("t", 1, &[]).await.name;
    let (topic, cluster, node) = ((TOPIC, &*name), (BROKER, ""), (BROKER, "1"));
    for (label, resource, change, in_force) in [
        ("set on the cluster", cluster, (ON_BROKERS, SET, Some("90000001")), "90000001"),
        ("set on the node", node, (ON_BROKERS, SET, Some("90000002")), "90000002"),
        ("deleted on the node", node, (ON_BROKERS, DELETE, None), "90000001"),
        ("deleted on the cluster", cluster, (ON_BROKERS, DELETE, None), "86400000"),
    ] {
        peer.ask(label, alter(resource, &[change])).await;
        await_value(peer, node, ON_BROKERS, in_force).await;
        await_value(peer, topic, ON_TOPICS, in_force).await;
        for (resource, key) in [(cluster, ON_BROKERS), (node, ON_BROKERS), (topic, ON_TOPICS)] {
            peer.ask(label, describe(resource, &[key])).await;
        }
    }
    for (label, change) in [
        ("wrong type on brokers", (ON_BROKERS, SET, Some("soon"))),
        ("unknown broker config", ("no.such.config", SET, Some("1"))),
        ("automatic creation", ("auto.create.topics.enable", SET, Some("false"))),
    ] {
        let request =
            IncrementalAlterConfigsRequest { validate_only: true, ..alter(cluster, &[change]) };
        peer.ask(label, request).await;
    }
}
