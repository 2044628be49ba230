//! Topics, configs and the stored format.

use super::*;
use crate::config::{CONFIGS, ConfigLevel, check_config};
use crate::versioned::FormatError;

#[test]
fn leaders_and_replicas_are_spread_evenly() {
    let (metadata, _) = cluster();
    let partitions = &metadata.topic("a.b").unwrap().partitions;
    for node in (1..=3).map(NodeId) {
        assert_eq!(partitions.iter().filter(|it| it.leader == Some(node)).count(), 2);
        assert_eq!(partitions.iter().filter(|it| it.in_sync_replicas.contains(&node)).count(), 4);
    }
}

#[test]
fn impossible_topics_are_refused_with_kafkas_codes() {
    let (mut metadata, _) = cluster();
    let mut create = |name: &str, placement| {
        carry_out(&mut metadata, |it| it.create_topic(&topic(name, placement)))
    };
    for name in ["", ".", "..", "a/b", "ü", "a_b", &"n".repeat(250)] {
        assert_eq!(create(name, spread(1, 1)), Err(ErrorCode::INVALID_TOPIC_EXCEPTION), "{name}");
    }
    assert_eq!(create("a.b", spread(1, 1)), Err(ErrorCode::TOPIC_ALREADY_EXISTS));
    for placement in [spread(10, 1), spread(i32::MAX, 1)] {
        assert_eq!(create("t", placement), Err(ErrorCode::POLICY_VIOLATION));
    }
    for placement in [spread(0, 1), spread(-2, 1), assigned(&[])] {
        assert_eq!(create("t", placement), Err(ErrorCode::INVALID_PARTITIONS));
    }
    for placement in [spread(1, 0), spread(1, 4)] {
        assert_eq!(create("t", placement), Err(ErrorCode::INVALID_REPLICATION_FACTOR));
    }
    for placement in
        [assigned(&[&[]]), assigned(&[&[4]]), assigned(&[&[1, 1]]), assigned(&[&[1], &[1, 2]])]
    {
        assert_eq!(create("t", placement), Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT));
    }
    assert_eq!(create(&"n".repeat(249), spread(9, 3)), Ok(()));
}

#[test]
fn topics_only_grow_and_deleting_one_frees_its_partitions() {
    let (mut metadata, id) = cluster();
    for (total, expected) in [
        (6, Err(ErrorCode::INVALID_PARTITIONS)),
        (16, Err(ErrorCode::POLICY_VIOLATION)),
        (8, Ok(())),
    ] {
        assert_eq!(carry_out(&mut metadata, |it| it.add_partitions("a.b", total, None)), expected);
    }
    assert_eq!(metadata.partition_count(), 8);
    carry_out(&mut metadata, |it| it.delete_topic(id)).unwrap();
    assert_eq!((metadata.partition_count(), metadata.topic("a.b")), (0, None));
    assert_eq!(
        carry_out(&mut metadata, |it| it.delete_topic(id)),
        Err(ErrorCode::UNKNOWN_TOPIC_ID)
    );
}

#[test]
fn internal_topics_cannot_be_changed() {
    let (mut metadata, _) = cluster();
    let internal = topic(OFFSETS_TOPIC, spread(1, 1));
    carry_out(&mut metadata, |it| it.create_topic(&internal)).unwrap();
    let (it, scope) = (controller(&metadata), ConfigScope::Topic(internal.id));
    for refused in [
        it.delete_topic(internal.id),
        it.add_partitions(OFFSETS_TOPIC, 2, None),
        it.replace_configs(scope, vec![]),
    ] {
        assert_eq!(refused.unwrap_err().code, ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
}

#[test]
fn lists_gain_and_lose_items_starting_from_the_value_in_force() {
    let (mut metadata, id) = cluster();
    let mut alter = |name, operation| {
        carry_out(&mut metadata, |it| {
            it.alter_configs(ConfigScope::Topic(id), &[change(name, operation)])
        })?;
        let config =
            ConfigLayers::default().under(metadata.topic_by_id(id).unwrap()).topic_config();
        Ok((config.compact, config.delete))
    };
    assert_eq!(
        alter("cleanup.policy", ConfigOperation::Append("compact".into())),
        Ok((true, true))
    );
    assert_eq!(
        alter("cleanup.policy", ConfigOperation::Subtract("delete".into())),
        Ok((true, false))
    );
    assert_eq!(alter("cleanup.policy", ConfigOperation::Delete), Ok((false, true)));
    assert_eq!(
        alter("retention.ms", ConfigOperation::Append("1".into())),
        Err(ErrorCode::INVALID_CONFIG)
    );
}

#[test]
fn a_bad_config_is_refused_with_its_fix() {
    let refusal = |name, value| check_config(ConfigLevel::Topic, name, value).unwrap_err().message;
    assert!(refusal("retension.ms", "1").ends_with("the nearest is retention.ms"));
    assert!(refusal("message.max.bytes", "1").ends_with("the nearest is max.message.bytes"));
    assert!(refusal("retention.ms", "7d").ends_with("a whole number of at least -1"));
    assert!(refusal("cleanup.policy", "compact,keep").ends_with("list of compact, delete"));
    assert!(refusal("min.cleanable.dirty.ratio", "NaN").ends_with("from 0 to 1"));
}

#[test]
fn every_default_is_a_canonical_value() {
    for def in CONFIGS {
        assert_eq!(
            check_config(ConfigLevel::Broker, def.broker_name, def.default).unwrap(),
            def.default
        );
    }
    let config = ConfigLayers::default().topic_config();
    assert_eq!((config.fsync, config.compression, config.retention_bytes), (true, None, None));
}

#[test]
fn a_snapshot_rebuilds_the_same_metadata() {
    let (mut metadata, id) = cluster();
    let set = |name| [change(name, ConfigOperation::Set("5".into()))];
    for (scope, name) in [
        (ConfigScope::Topic(id), "retention.ms"),
        (ConfigScope::Node(NodeId(2)), "log.retention.ms"),
        (ConfigScope::Cluster, "num.partitions"),
    ] {
        carry_out(&mut metadata, |it| it.alter_configs(scope, &set(name))).unwrap();
    }
    let (first_block, record) = controller(&metadata).allocate_producer_ids();
    metadata.apply(record);

    let rebuilt: Metadata = versioned::decode(&versioned::encode(&metadata)).unwrap();
    assert_eq!(rebuilt, metadata);
    assert_eq!(controller(&rebuilt).allocate_producer_ids().0.start, first_block.end);
}

#[test]
fn the_stored_format_is_stable_and_later_ones_are_refused() {
    let (metadata, _) = cluster();
    let mut new = NewTopic { id: TopicId(Uuid::max()), ..topic("t", assigned(&[&[2]])) };
    new.configs.insert("flush.ms".into(), "7".into());
    let id = [&[16][..], &[0xff; 16]].concat();
    let expected = [
        &[1, 3, 2][..],
        &id,
        b"\x01t\x03",
        &id,
        &[0, 1, 2, 1, 2, 0, 1, 1, 2, 0, 0, 0, 5, 2],
        &id,
        b"\x08flush.ms\x01\x017",
    ];
    assert_eq!(
        versioned::encode(&controller(&metadata).create_topic(&new).unwrap()),
        expected.concat()
    );

    assert!(matches!(
        versioned::decode::<MetadataRecord>(&[2, 6, 0]),
        Err(FormatError::UnknownVersion(2))
    ));
    assert!(matches!(
        versioned::decode::<MetadataRecord>(&[1, 99]),
        Err(FormatError::Malformed(_))
    ));
}
