//! `millstream dead-letters`

use std::collections::BTreeMap;

use millstream_client::{
    Client, FetcherOptions, GroupOffsets, Membership, OffsetSpec, ProducerOptions, ProducerRecord,
};
use millstream_connect::Message;
use millstream_log::DeadLetter;
use millstream_log::Log;
use millstream_log::topics::{self, Stretch};
use millstream_protocol::batch::HeaderRef;
use millstream_protocol::offset_metadata::REDRIVE;
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use serde::Serialize;

use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::{Format, Table, counted, note};
use crate::signals::{Interrupt, unless_interrupted};

const RECORDS_PER_TRANSACTION: u64 = 1000;
const SHOWN_VALUE_CHARS: usize = 40;

/// Show the records that connectors and apps have set aside, or send them back
#[derive(clap::Args, Debug)]
pub(crate) struct DeadLetters {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show the dead letters that have not been sent back, with their causes
    List {
        /// The dead-letter topic
        topic: String,
        /// Show at most this many
        #[arg(long, default_value_t = 1000)]
        count: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Send dead letters back to the topics that they came from, once each
    Redrive {
        /// The dead-letter topic
        topic: String,
        /// Send them to this topic instead, as those of a source need
        #[arg(long = "to-topic", value_name = "TOPIC")]
        to: Option<String>,
        /// Show where they would go, and send nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Serialize)]
struct Listed {
    partition: u32,
    offset: u64,
    connector: Option<String>,
    from_topic: Option<String>,
    from_partition: Option<u32>,
    from_offset: Option<u64>,
    cause: Option<String>,
    value: Option<String>,
}

impl DeadLetters {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let work = async |log: &Log| match self.action {
            Action::List { topic, count, format } => {
                unless_interrupted(&interrupt, list(log.client(), &topic, count, format)).await
            }
            Action::Redrive { topic, to, dry_run } => {
                unless_interrupted(&interrupt, redrive(log.client(), &topic, to, dry_run)).await
            }
        };
        self.connection.with_log(IfMissing::Fail, &interrupt, work).await
    }
}

/// Its offsets say how far the topic has been sent back.
fn group_of(topic: &str) -> String {
    format!("millstream-redrive-{topic}")
}

async fn unsent(client: &Client, topic: &str) -> Outcome<Vec<(TopicPartition, Stretch)>> {
    let partitions = Vec::from_iter(client.describe_topic(topic).await?.topic_partitions());
    let sent = client.committed_offsets(&group_of(topic), Some(&partitions)).await?;
    let fetcher = client.fetcher(FetcherOptions::default());
    let stretch = |(at, end): (TopicPartition, Offset)| {
        let stretch =
            Stretch::new(&fetcher, &at, sent.get(&at).map_or(Offset(0), |it| it.offset)..end);
        (at, stretch)
    };
    Ok(topics::offsets(client, &partitions, OffsetSpec::Latest)
        .await?
        .into_iter()
        .map(stretch)
        .collect())
}

async fn list(client: &Client, topic: &str, count: usize, format: Format) -> Outcome {
    let (mut listed, mut more) = (Vec::new(), 0);
    for (at, mut records) in unsent(client, topic).await? {
        while let Some(record) = records.next().await? {
            if listed.len() == count {
                more += 1;
                continue;
            }
            let (offset, mut message) = (record.offset.0, Message::from_fetched(&at, record));
            let DeadLetter { topic: from_topic, origin, connector, cause, .. } =
                DeadLetter::take_from(&mut message.headers);
            let (from_partition, from_offset) =
                origin.map(|it| (it.partition(), it.offset())).unzip();
            let value = message.value.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            listed.push(Listed {
                partition: at.partition.0,
                offset,
                connector,
                from_topic,
                from_partition,
                from_offset,
                cause,
                value,
            });
        }
    }
    format.print(&listed, |listed| {
        let mut table = Table::new(["AT", "CONNECTOR", "FROM", "VALUE", "CAUSE"]);
        for it in listed {
            let text = |text: &Option<String>| text.clone().unwrap_or_default();
            let from = it.from_partition.zip(it.from_offset).map(|(partition, offset)| {
                format!("{} {partition}:{offset}", text(&it.from_topic))
            });
            let value = format!("{:.SHOWN_VALUE_CHARS$}", text(&it.value));
            table.row([
                &format!("{}:{}", it.partition, it.offset),
                &text(&it.connector),
                &text(&from),
                &value,
                &text(&it.cause),
            ]);
        }
        table
    })?;
    if more > 0 {
        note(format_args!("There are {more} more; raise --count to see them"));
    }
    Ok(())
}

async fn redrive(client: &Client, topic: &str, to: Option<String>, is_dry_run: bool) -> Outcome {
    let (group, mut sent) = (Membership::outside(group_of(topic)), BTreeMap::<String, u64>::new());
    let config = ProducerOptions::default().transactional_id(group.group());
    let producer = if is_dry_run { None } else { Some(client.producer(config).await?) };
    let mut outcome = Ok(());
    for (at, mut records) in unsent(client, topic).await? {
        let mut is_done = outcome.is_err();
        while !is_done {
            producer.iter().try_for_each(|producer| producer.begin())?;
            let mut offsets = GroupOffsets::new();
            for _ in 0..RECORDS_PER_TRANSACTION {
                let Some(record) = records.next().await? else {
                    is_done = true;
                    break;
                };
                let (offset, mut message) = (record.offset, Message::from_fetched(&at, record));
                let origin =
                    DeadLetter::take_from(&mut message.headers).origin.filter(|_| to.is_none());
                let Some(target) = origin.as_ref().map(|it| it.topic()).or(to.as_deref()) else {
                    let problem = format!(
                        "the dead letter at {}:{offset} did not come from a topic; mend its input, or name a topic with --to-topic",
                        at.partition
                    );
                    (outcome, is_done) = (Err(Failure::Failed(problem)), true);
                    break;
                };
                let headers = Vec::from_iter(
                    message
                        .headers
                        .iter()
                        .map(|(name, value)| HeaderRef { name, value: value.as_deref() }),
                );
                let mut record = ProducerRecord::to(target).headers(&headers);
                record = message.key.iter().fold(record, ProducerRecord::key);
                record = message.value.iter().fold(record, ProducerRecord::value);
                record = origin
                    .iter()
                    .fold(record, |record, it| record.partition(PartitionId(it.partition())));
                if let Some(producer) = &producer {
                    producer.send(record).await?;
                }
                *sent.entry(target.into()).or_default() += 1;
                // Millstream never expires an offset with such metadata.
                offsets.insert(
                    at.clone(),
                    millstream_client::CommittedOffset::new(offset + 1, REDRIVE),
                );
            }
            if let Some(producer) = &producer {
                if !offsets.is_empty() {
                    producer.send_offsets(&group, offsets)?;
                }
                producer.commit().await?;
            }
        }
    }
    let verb = if is_dry_run { "Would send" } else { "Sent" };
    sent.iter().for_each(|(topic, count)| {
        note(format_args!("{verb} {} to {topic}", counted(*count, "record")))
    });
    if sent.is_empty() && outcome.is_ok() {
        note(format_args!("{topic} has no dead letters left to send"));
    }
    outcome
}
