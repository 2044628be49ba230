//! `millstream topic`

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use millstream_log::{ConfigChange, Log, NewTopic, Raw, Start, TopicDescription, host};
use serde::Serialize;

use super::cluster::{Throttle, set_replica_count};
use super::parse_pair;
use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::{Format, Table, counted, joined, note, print};
use crate::position::{parse_start, read_options};
use crate::signals::{Interrupt, unless_interrupted};

const MAX_DESCRIBED_AT_ONCE: usize = 8;

/// Create, list, describe, change and delete topics
#[derive(clap::Args, Debug)]
pub(crate) struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a topic
    Create(Create),
    /// List the topics
    List {
        /// Include the topics that brokers keep for themselves
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show a topic's partitions, offsets and configs
    Describe {
        /// The topic
        name: String,
        /// Also show the configs that it takes from the log's defaults
        #[arg(long)]
        all_configs: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Change a topic's configs or replica count, or add partitions
    Alter(Alter),
    /// Delete the records before a position
    Trim {
        /// The topic
        name: String,
        /// The first record to keep, spelled as for `consume --from`
        #[arg(long, alias = "before", value_name = "POSITION", allow_hyphen_values = true)]
        #[arg(value_parser = parse_start)]
        to: Start,
        /// Only these partitions
        #[arg(long, value_name = "P", value_delimiter = ',')]
        partition: Vec<u32>,
        /// Show what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a topic with all its records
    Delete {
        /// The topic
        name: String,
    },
}

#[derive(clap::Args, Debug)]
struct Create {
    /// Up to 249 letters, digits, dots, dashes and underscores
    name: String,
    /// How many partitions it has [default: the log's num.partitions]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// How many brokers hold each partition [default: the log's default.replication.factor]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// A config under Kafka's name for it, such as retention.ms=-1 or cleanup.policy=compact
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    config: Vec<(String, String)>,
    /// Succeed, changing nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args, Debug)]
#[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
#[command(mut_arg("throttle", |throttle| throttle.requires("replicas")))]
struct Alter {
    /// The topic
    name: String,
    /// Grow to this many partitions. Keys then map to other partitions than before
    #[arg(long, value_name = "N", group = "changes")]
    partitions: Option<u32>,
    /// Copy or drop replicas until each partition has this many, and wait for that
    #[arg(long, value_name = "N", group = "changes")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    #[command(flatten)]
    throttle: Throttle,
    /// Set a config
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair, group = "changes")]
    config: Vec<(String, String)>,
    /// Return a config to the log's default
    #[arg(long, alias = "delete-config", value_name = "KEY", group = "changes")]
    unset: Vec<String>,
}

impl Topic {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let creates = matches!(self.action, Action::Create(_));
        let if_missing = if creates { IfMissing::Create } else { IfMissing::Fail };
        let work = async |log: &Log| {
            let replica_change = self.action.replica_change();
            unless_interrupted(&interrupt, self.action.run(log)).await?;
            // On its own, because it has more to say when it is interrupted.
            let Some((name, change)) = replica_change else { return Ok(()) };
            set_replica_count(host::client(log), &name, change, &interrupt).await
        };
        self.connection.with_log(if_missing, &interrupt, work).await
    }
}

impl Action {
    fn replica_change(&self) -> Option<(String, (u16, Throttle))> {
        let Self::Alter(Alter { name, replicas, throttle, .. }) = self else { return None };
        Some((name.clone(), ((*replicas)?, *throttle)))
    }

    async fn run(self, log: &Log) -> Outcome {
        match self {
            Self::Create(create) => create.run(log).await,
            Self::List { internal, format } => list(log, internal, format).await,
            Self::Describe { name, all_configs, format } => {
                let topic = log.describe_topic(&name).await?;
                if topic.configs.is_empty() && topic.inherited_configs.is_empty() {
                    note("The configs are left out, since no ACL allows `describe-configs`");
                }
                format.print(&Described::new(topic, all_configs), Described::for_people)
            }
            Self::Alter(alter) => alter.run(log).await,
            Self::Trim { name, to, partition, dry_run } => {
                trim(log, &name, to, partition, dry_run).await
            }
            Self::Delete { name } => {
                log.delete_topic(&name).await?;
                note(format_args!("Deleted topic {name}"));
                Ok(())
            }
        }
    }
}

impl Create {
    async fn run(self, log: &Log) -> Outcome {
        let name = &self.name;
        let topic = self.partitions.into_iter().fold(NewTopic::new(name), NewTopic::partitions);
        let topic = self.replicas.into_iter().fold(topic, NewTopic::replicas);
        let topic = self.config.iter().fold(topic, |topic, (key, value)| topic.config(key, value));
        if !self.if_not_exists {
            log.create_topic(topic).await?;
        } else if !log.ensure_topic(topic).await? {
            note(format_args!("Topic {name} exists already"));
            return Ok(());
        }
        let partitions = host::client(log).describe_topic(name).await?.partition_count();
        note(format_args!("Created topic {name} with {}", counted(partitions.into(), "partition")));
        Ok(())
    }
}

impl Alter {
    async fn run(self, log: &Log) -> Outcome {
        let name = &self.name;
        self.check_unset_keys(log).await?;
        let set = self.config.iter().map(|(key, value)| ConfigChange::set(key, value));
        let changes: Vec<_> = set.chain(self.unset.iter().map(ConfigChange::unset)).collect();
        // Configs go first, because a typo there should stop what cannot be undone.
        if !changes.is_empty() {
            log.alter_topic(name, changes).await?;
            note(format_args!("Changed the configs of topic {name}"));
        }
        if let Some(total) = self.partitions {
            log.grow_topic(name, total).await?;
            note(format_args!("Topic {name} now has {}", counted(total.into(), "partition")));
        }
        Ok(())
    }

    /// Brokers take the removal of an unknown key for a success.
    async fn check_unset_keys(&self, log: &Log) -> Outcome {
        if self.unset.is_empty() {
            return Ok(());
        }
        let TopicDescription { name, configs, inherited_configs, .. } =
            log.describe_topic(&self.name).await?;
        let known = || configs.keys().chain(inherited_configs.keys());
        let Some(key) = self.unset.iter().find(|key| !known().any(|known| known == *key)) else {
            return Ok(());
        };
        let nearest = known().min_by_key(|known| strsim::damerau_levenshtein(known, key));
        let nearest = joined(nearest);
        Err(Failure::Failed(format!(
            "topic {name} has no config {key:?}; the nearest is {nearest}"
        )))
    }
}

#[derive(Serialize)]
struct Listed {
    name: String,
    partitions: usize,
    replicas: usize,
    /// Counted by offsets, so compaction and transactions make it an upper bound.
    records: u64,
}

async fn list(log: &Log, internal: bool, format: Format) -> Outcome {
    let topics = host::client(log).list_topics().await?;
    let described = stream::iter(topics.iter().filter(|topic| internal || !topic.is_internal))
        .map(|topic| log.describe_topic(&topic.name))
        .buffered(MAX_DESCRIBED_AT_ONCE)
        // A topic may be deleted while the others are described.
        .filter(|topic| {
            let kind = topic.as_ref().err().map(millstream_core::Error::kind);
            std::future::ready(kind != Some(millstream_core::ErrorKind::NotFound))
        });
    let listed = described.map_ok(|TopicDescription { name, partitions, .. }| Listed {
        name,
        partitions: partitions.len(),
        replicas: partitions.first().map_or(0, |partition| partition.replicas.len()),
        records: partitions.into_iter().filter_map(|p| p.offsets).map(|o| o.end - o.start).sum(),
    });
    format.print(&listed.try_collect::<Vec<_>>().await?, |topics| {
        let mut table = Table::new(["TOPIC", "PARTITIONS", "REPLICAS", "RECORDS"]);
        for Listed { name, partitions, replicas, records } in topics {
            table.row([name, partitions, replicas, records]);
        }
        table
    })
}

#[derive(Serialize)]
pub(crate) struct Described {
    name: String,
    partitions: Vec<DescribedPartition>,
    configs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    inherited_configs: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct DescribedPartition {
    partition: usize,
    start_offset: Option<u64>,
    end_offset: Option<u64>,
    leader: Option<u32>,
    replicas: Vec<u32>,
    in_sync_replicas: Vec<u32>,
}

impl Described {
    pub(crate) fn new(topic: TopicDescription, all_configs: bool) -> Self {
        let TopicDescription { name, partitions, configs, mut inherited_configs, .. } = topic;
        // When records vanish is always worth knowing.
        let retention = ["cleanup.policy", "retention.ms"];
        inherited_configs.retain(|name, _| all_configs || retention.contains(&name.as_str()));
        let partitions =
            partitions.into_iter().enumerate().map(|(partition, found)| DescribedPartition {
                partition,
                start_offset: found.offsets.as_ref().map(|offsets| offsets.start),
                end_offset: found.offsets.map(|offsets| offsets.end),
                leader: found.leader,
                replicas: found.replicas,
                in_sync_replicas: found.in_sync_replicas,
            });
        Self { name, partitions: partitions.collect(), configs, inherited_configs }
    }

    fn for_people(&self) -> String {
        let mut partitions = Table::new([
            "PARTITION",
            "START",
            "END",
            "LEADER",
            "REPLICAS",
            "IN SYNC",
            "OUT OF SYNC",
        ]);
        for partition in &self.partitions {
            // Both in the order of the replicas, so that the columns compare at a glance.
            let (in_sync, out_of_sync): (Vec<u32>, Vec<u32>) =
                partition.replicas.iter().partition(|id| partition.in_sync_replicas.contains(id));
            partitions.row([
                &partition.partition,
                &joined(partition.start_offset),
                &joined(partition.end_offset),
                &partition.leader.map_or("offline".into(), |leader| leader.to_string()),
                &joined(&partition.replicas),
                &joined(in_sync),
                &joined(out_of_sync),
            ]);
        }
        let mut configs = Table::new(["CONFIG", "VALUE", "SET BY"]);
        for (source, entries) in [("topic", &self.configs), ("default", &self.inherited_configs)] {
            entries.iter().for_each(|(name, value)| configs.row([name, value, &source]));
        }
        format!("{partitions}\n{configs}")
    }
}

async fn trim(log: &Log, name: &str, to: Start, partition: Vec<u32>, dry_run: bool) -> Outcome {
    if host::client(log).describe_topic(name).await?.is_internal {
        return Err(Failure::Failed(format!("topic {name} is internal: the brokers trim it")));
    }
    let cursor = log.topic::<Vec<u8>>(name, Raw).cursor(read_options(to, partition)).await?;
    let topic = log.describe_topic(name).await?;
    let mut table = Table::new(["PARTITION", "OLD START", "NEW START", "DELETED"]);
    for (number, offset) in cursor.iter() {
        let kept = topic.partitions.get(number as usize).and_then(|found| found.offsets.as_ref());
        let start = kept.map_or(0, |offsets| offsets.start);
        table.row([&number, &start, &offset.max(start), &offset.saturating_sub(start)]);
    }
    if dry_run {
        note("Dry run: nothing is deleted");
    } else {
        log.trim_topic(name, &cursor).await?;
    }
    print(table)
}
