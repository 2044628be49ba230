//! The one table of configs.

use super::ConfigDef;
use super::ConfigKind::{Boolean, Choice, Int, List, Long, Ratio, Replicas};

const NEVER: &str = "9223372036854775807";
const SEVEN_DAYS_MS: &str = "604800000";
const NO_EFFECT: &str = "Accepted for compatibility with Kafka. It has no effect.";

macro_rules! configs {
    ($($topic_name:expr, $broker_name:literal, $kind:expr, $default:expr, $doc:expr;)*) => {
        &[$(ConfigDef {
            topic_name: $topic_name,
            broker_name: $broker_name,
            kind: $kind,
            default: $default,
            doc: $doc,
        }),*]
    };
}

/// Every config that can be set on a topic, or on brokers at run time.
pub static CONFIGS: &[ConfigDef] = configs! {
    Some("cleanup.policy"), "log.cleanup.policy", List(&["compact", "delete"]), "delete",
        "`delete` drops old segments; `compact` keeps the latest record of each key.";
    Some("retention.ms"), "log.retention.ms", Long(-1), SEVEN_DAYS_MS,
        "How long a segment is kept after its last append, or -1 for ever.";
    Some("retention.bytes"), "log.retention.bytes", Long(i64::MIN), "-1",
        "The size past which a partition drops its oldest segments, or -1 for no limit.";
    Some("segment.bytes"), "log.segment.bytes", Int(1024), "1073741824",
        "The size at which a new segment begins.";
    Some("segment.ms"), "log.roll.ms", Long(1), SEVEN_DAYS_MS,
        "The age at which a new segment begins.";
    Some("delete.retention.ms"), "log.cleaner.delete.retention.ms", Long(0), "86400000",
        "How long compaction keeps tombstones and transaction markers.";
    Some("min.compaction.lag.ms"), "log.cleaner.min.compaction.lag.ms", Long(0), "0",
        "How long a record is safe from compaction.";
    Some("max.compaction.lag.ms"), "log.cleaner.max.compaction.lag.ms", Long(1), NEVER,
        "How long a record may wait for compaction.";
    Some("min.cleanable.dirty.ratio"), "log.cleaner.min.cleanable.ratio", Ratio, "0.5",
        "The share of a partition that must be uncompacted before compaction runs.";
    Some("max.message.bytes"), "message.max.bytes", Int(0), "1048588",
        "The largest record batch accepted, after compression.";
    Some("message.timestamp.type"), "log.message.timestamp.type",
        Choice(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether records keep the producer's timestamp or get the broker's.";
    Some("message.timestamp.before.max.ms"), "log.message.timestamp.before.max.ms", Long(0), NEVER,
        "How far a record's timestamp may lie behind the broker's clock.";
    Some("message.timestamp.after.max.ms"), "log.message.timestamp.after.max.ms", Long(0), NEVER,
        "How far a record's timestamp may lie ahead of the broker's clock.";
    Some("min.insync.replicas"), "min.insync.replicas", Int(1), "1",
        "How many replicas must be in sync for records to be committed, capped at the replica \
         count. By default 2 with three or more replicas, and otherwise 1.";
    Some("fsync.enable"), "log.fsync.enable", Boolean, "true",
        "Whether records are fsynced before they are acknowledged or read. Without it, a power \
         cut can lose acknowledged records.";
    Some("compression.type"), "compression.type",
        Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer",
        "The codec that batches are stored in. `producer` stores them as they arrive.";
    Some("unclean.leader.election.enable"), "unclean.leader.election.enable", Boolean, "false",
        "Whether a replica that may lack committed records is elected when no other is left.";
    Some("leader.replication.throttled.replicas"), "leader.replication.throttled.replicas",
        Replicas, "", "The replicas whose sending is throttled, as PARTITION:NODE pairs, or `*`.";
    Some("follower.replication.throttled.replicas"), "follower.replication.throttled.replicas",
        Replicas, "", "The replicas whose receiving is throttled, as PARTITION:NODE pairs, or `*`.";
    Some("compression.gzip.level"), "compression.gzip.level", Int(-1), "-1", NO_EFFECT;
    Some("compression.lz4.level"), "compression.lz4.level", Int(1), "9", NO_EFFECT;
    Some("compression.zstd.level"), "compression.zstd.level", Int(-131_072), "3", NO_EFFECT;
    Some("local.retention.bytes"), "log.local.retention.bytes", Long(-2), "-2", NO_EFFECT;
    Some("local.retention.ms"), "log.local.retention.ms", Long(-2), "-2", NO_EFFECT;
    Some("file.delete.delay.ms"), "log.segment.delete.delay.ms", Long(0), "60000", NO_EFFECT;
    Some("flush.messages"), "log.flush.interval.messages", Long(1), NEVER, NO_EFFECT;
    Some("flush.ms"), "log.flush.interval.ms", Long(0), NEVER, NO_EFFECT;
    Some("index.interval.bytes"), "log.index.interval.bytes", Int(0), "4096", NO_EFFECT;
    Some("preallocate"), "log.preallocate", Boolean, "false", NO_EFFECT;
    Some("segment.index.bytes"), "log.index.size.max.bytes", Int(4), "10485760", NO_EFFECT;
    Some("segment.jitter.ms"), "log.roll.jitter.ms", Long(0), "0", NO_EFFECT;
    None, "auto.create.topics.enable", Boolean, "true",
        "Whether asking for an unknown topic's metadata may create it.";
    None, "num.partitions", Int(1), "1",
        "The partition count of a topic created without one.";
    None, "default.replication.factor", Int(1), "1",
        "The replica count of a topic created without one. By default the number of nodes, up to 3.";
    None, "auto.leader.rebalance.enable", Boolean, "true",
        "Whether leadership returns to a partition's first replica once that is in sync.";
    None, "placement.enable", Boolean, "true",
        "Whether new partitions are placed on this node. Draining a node turns it off.";
    None, "leader.replication.throttled.rate", Long(1), NEVER,
        "How many bytes a second a node's throttled replicas send to followers that are catching up.";
    None, "follower.replication.throttled.rate", Long(1), NEVER,
        "How many bytes a second a node's throttled replicas receive while they catch up.";
    None, "replica.alter.log.dirs.io.max.bytes.per.second", Long(1), NEVER, NO_EFFECT;
};
