//! `millstream group`

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use millstream_client::{Client, CommittedOffset, ErrorKind, GroupOffsets, OffsetSpec};
use millstream_control::format::Progress;
use millstream_log::topics::unless_missing;
use millstream_log::{Log, Raw, Start, host};
use millstream_protocol::offset_metadata::SINK_PREFIX;
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use serde::Serialize;

use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::{Format, Table, counted, joined, note, printable};
use crate::position::{parse_start, read_options};
use crate::signals::{Interrupt, unless_interrupted};

const MAX_DESCRIBED_AT_ONCE: usize = 8;

/// Show consumer groups with their members and lag, and move or delete them
#[derive(clap::Args, Debug)]
pub(crate) struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the groups
    List(Format),
    /// Show a group's members, offsets and lag
    Describe {
        /// The group
        group: String,
        #[command(flatten)]
        format: Format,
    },
    /// Set where a stopped group resumes in a topic
    Reset(Reset),
    /// Delete a stopped group with its offsets
    Delete {
        /// The group
        group: String,
    },
}

#[derive(clap::Args, Debug)]
struct Reset {
    /// The group, which need not exist yet
    group: String,
    /// The topic
    #[arg(long)]
    topic: String,
    /// The next record to read, spelled as for `consume --from`
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = parse_start)]
    to: Start,
    /// Only these partitions
    #[arg(long, value_name = "P", value_delimiter = ',')]
    partition: Vec<u32>,
    /// Show the move, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

impl Group {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let work = async |log: &Log| unless_interrupted(&interrupt, self.action.run(log)).await;
        self.connection.with_log(IfMissing::Fail, &interrupt, work).await
    }
}

impl Action {
    async fn run(self, log: &Log) -> Outcome {
        let client = host::client(log);
        match self {
            Self::List(format) => format.print(&list(client).await?, |groups| summary(groups)),
            Self::Describe { group, format } => {
                format.print(&describe(client, &group).await?, Described::for_people)
            }
            Self::Reset(reset) => reset.run(log).await,
            Self::Delete { group } => {
                client.delete_group(&group).await?;
                note(format_args!("Deleted group {}", printable(&group)));
                Ok(())
            }
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Described {
    name: String,
    state: String,
    assignor: String,
    lag: u64,
    members: Vec<Member>,
    offsets: Vec<Position>,
}

#[derive(Serialize)]
struct Member {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    partitions: usize,
}

#[derive(Serialize)]
struct Position {
    topic: String,
    partition: u32,
    offset: Option<u64>,
    end_offset: Option<u64>,
    lag: Option<u64>,
    member: Option<String>,
}

pub(crate) async fn describe(client: &Client, name: &str) -> millstream_client::Result<Described> {
    let group = client.describe_group(name).await?;
    let committed = client.committed_offsets(name, None).await?;
    let owners: BTreeMap<_, _> = (group.members.iter())
        .flat_map(|member| member.partitions.iter().map(|partition| (partition, &member.member_id)))
        .collect();
    let partitions: BTreeSet<_> = committed.keys().chain(owners.keys().copied()).collect();
    let online = online_partitions(client, &partitions).await?;
    let starts = client.list_offsets(&online, OffsetSpec::Earliest).await?;
    let ends = client.list_offsets(&online, OffsetSpec::Latest).await?;
    let offsets: Vec<_> = (partitions.into_iter())
        .map(|partition| {
            let offset = committed.get(partition).map(|committed| committed.offset.0);
            let end_offset = ends.get(partition).map(|end| end.0);
            // Deleted records are not waiting to be read.
            let next = offset.map(|offset| offset.max(starts.get(partition).map_or(0, |it| it.0)));
            Position {
                topic: partition.topic.to_string(),
                partition: partition.partition.0,
                offset,
                end_offset,
                lag: end_offset.zip(next).map(|(end, next)| end.saturating_sub(next)),
                member: owners.get(partition).map(|id| id.to_string()),
            }
        })
        .collect();
    let members = group.members.into_iter().map(|member| Member {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.host,
        partitions: member.partitions.len(),
    });
    Ok(Described {
        name: group.name,
        state: group.state,
        assignor: group.assignor,
        lag: offsets.iter().filter_map(|position| position.lag).sum(),
        members: members.collect(),
        offsets,
    })
}

/// Leaves out partitions that are offline, deleted or hidden, which would keep the others waiting.
async fn online_partitions(
    client: &Client,
    partitions: &BTreeSet<&TopicPartition>,
) -> millstream_client::Result<Vec<TopicPartition>> {
    let mut online = Vec::new();
    for name in partitions.iter().map(|partition| &partition.topic).collect::<BTreeSet<_>>() {
        let topic = match client.describe_topic(name).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unauthorized) => {
                continue;
            }
            topic => topic?,
        };
        let led = topic.partitions.iter().filter(|partition| partition.leader.is_some());
        online.extend(
            led.map(|partition| TopicPartition { topic: name.clone(), partition: partition.id }),
        );
    }
    Ok(online)
}

impl Described {
    fn for_people(&self) -> String {
        let mut offsets = Table::new(["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "MEMBER"]);
        for Position { topic, partition, offset, end_offset, lag, member } in &self.offsets {
            let [offset, end, lag] = [offset, end_offset, lag].map(joined);
            offsets.row([topic, partition, &offset, &end, &lag, &joined(member)]);
        }
        let mut text = format!("{}\n{offsets}", summary(std::slice::from_ref(self)));
        if !self.members.is_empty() {
            let mut members = Table::new(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"]);
            for Member { id, instance_id, client_id, host, partitions } in &self.members {
                members.row([id, &joined(instance_id), client_id, host, partitions]);
            }
            text += &format!("\n{members}");
        }
        text
    }
}

fn summary(groups: &[Described]) -> Table<5> {
    let mut table = Table::new(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"]);
    for group in groups {
        let topics: BTreeSet<_> = group.offsets.iter().map(|position| &position.topic).collect();
        table.row([&group.name, &group.state, &group.members.len(), &group.lag, &joined(topics)]);
    }
    table
}

pub(crate) async fn list(client: &Client) -> Result<Vec<Described>, millstream_core::Error> {
    stream::iter(client.list_groups().await?)
        .map(|group| async move {
            match describe(client, &group.name).await {
                // The right to describe the cluster lists every group, and describes none.
                Err(error) if error.kind() == millstream_client::ErrorKind::Unauthorized => {
                    Ok(None)
                }
                described => unless_missing(described),
            }
        })
        .buffered(MAX_DESCRIBED_AT_ONCE)
        .try_filter_map(|group| std::future::ready(Ok(group)))
        .try_collect()
        .await
}

#[derive(Serialize)]
pub(crate) struct Move {
    partition: u32,
    from: Option<u64>,
    to: u64,
}

impl Reset {
    async fn run(self, log: &Log) -> Outcome {
        let Self { group, topic, to, partition, dry_run, format } = self;
        let moves = reset(log, &group, &topic, to, partition, dry_run).await?;
        if dry_run {
            note("Dry run: nothing is changed");
        }
        format.print(&moves, |moves| {
            let mut table = Table::new(["PARTITION", "FROM", "TO"]);
            for Move { partition, from, to } in moves {
                table.row([partition, &joined(from), to]);
            }
            table
        })
    }
}

/// Moves a stopped group in `partition`, or if that is empty in all of the topic.
pub(crate) async fn reset(
    log: &Log,
    group: &str,
    topic: &str,
    to: Start,
    partition: Vec<u32>,
    dry_run: bool,
) -> Outcome<Vec<Move>> {
    let client = host::client(log);
    let described = unless_missing(client.describe_group(group).await)?;
    let members = described.map_or(0, |group| group.members.len() as u64);
    if members > 0 && !dry_run {
        let members = counted(members, "member");
        let problem = format!("group {group} has {members}: stop the group before moving it");
        return Err(Failure::Failed(problem));
    }
    let committed = client.committed_offsets(group, None).await?;
    if committed.values().any(|offset| offset.metadata.starts_with(SINK_PREFIX)) {
        let problem = format!("group {group} is a sink's; use `millstream connect offsets`");
        return Err(Failure::Failed(problem));
    } else if committed.values().any(|offset| Progress::is_in(&offset.metadata)) {
        return Err(Failure::Failed(format!(
            "group {group} is a stream app, whose state would no longer match its offsets; \
                 use `millstream app reset` or `millstream app rewind`"
        )));
    }

    let found = log.describe_topic(topic).await?;
    // A read starts the partitions that a cursor leaves out from their beginning.
    let named = if let Start::At(cursor) = &to { Some(cursor.clone()) } else { None };
    let is_named = |number| named.as_ref().is_none_or(|named| named.offset(number).is_some());
    let cursor = log.topic::<Vec<u8>>(topic, Raw).cursor(read_options(to, partition)).await?;
    let (mut moves, mut offsets) = (Vec::new(), GroupOffsets::new());
    for (number, to) in cursor.iter().filter(|(number, _)| is_named(*number)) {
        let partition = TopicPartition::new(topic, PartitionId(number));
        let kept = found.partitions.get(number as usize).and_then(|found| found.offsets.clone());
        if let Some(kept) = kept.filter(|kept| !(kept.start..=kept.end).contains(&to)) {
            let (start, end) = (kept.start, kept.end);
            let problem = format!("{partition} has no offset {to}: give {start} to {end}");
            return Err(Failure::Failed(problem));
        }
        let from = committed.get(&partition).map(|committed| committed.offset.0);
        moves.push(Move { partition: number, from, to });
        offsets.insert(partition, CommittedOffset::from(Offset(to)));
    }
    if !dry_run {
        client.commit_offsets(group, &offsets).await?;
    }
    Ok(moves)
}
