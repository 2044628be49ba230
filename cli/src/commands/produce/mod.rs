//! `millstream produce`

mod input;
mod keys;
mod rounds;

use std::path::PathBuf;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millstream_client::{ErrorKind, Producer, ProducerOptions};
use millstream_log::{Log, host, serving};
use millstream_protocol::TopicPartition;
use millstream_protocol::batch::Compression;
use millstream_schemas::{AsJson, Schema};
use tokio::sync::mpsc;

use self::input::Input;
use self::keys::Keys;
use self::rounds::{Plan, Round};
use super::{parse_pair, parse_separator};
use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::{Progress, counted, note, printable};
use crate::registry::RegistryChoice;
use crate::signals::{Interrupt, unless_interrupted};

/// Under the largest request that brokers take by default, whatever a topic allows.
const MAX_RECORD_BYTES: usize = 96 << 20;
const MAX_WAITING_ROUNDS: usize = 2;

/// Append each line of a file, or of standard input, as a record
///
/// Blank lines are skipped. Gzip, CRLF, byte-order marks and UTF-16 with a mark are undone. A
/// missing topic is created where the log allows that. Running it again appends again.
#[derive(clap::Args, Debug)]
pub(crate) struct Produce {
    /// The topic to append to
    topic: String,
    /// The lines to append [default: standard input]
    file: Option<PathBuf>,
    /// Split each line into key and value at the first S. \t is a tab
    #[arg(long, value_name = "S", allow_hyphen_values = true, value_parser = parse_separator)]
    key_separator: Option<String>,
    /// Take each key from this top-level field of the line's JSON
    #[arg(long, value_name = "F", conflicts_with = "key_separator")]
    key_field: Option<String>,
    /// Write a key with nothing after its separator as a deletion
    #[arg(long, requires = "key_separator")]
    tombstones: bool,
    /// Write to this partition [default: by key, or else each in turn]
    #[arg(long, value_name = "P")]
    partition: Option<u32>,
    /// Add a header to every record
    #[arg(long, value_name = "K=V", value_parser = parse_pair)]
    header: Vec<(String, String)>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "C", default_value = "none")]
    compression: Compression,
    /// Register this schema as TOPIC-value, and write each line's JSON with it [default with
    /// --registry: that subject's latest]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// The same for keys, which stay as they are if there is no TOPIC-key
    #[arg(long, value_name = "FILE")]
    key_schema: Option<PathBuf>,
    #[command(flatten)]
    registry: RegistryChoice,
    #[command(flatten)]
    connection: Connection,
}

/// What became of the records that were sent.
#[derive(Default)]
struct Tally {
    appended: u64,
    /// Sent, but never answered.
    in_doubt: u64,
    last_sent_line: u64,
    failure: Option<millstream_client::Error>,
}

impl Produce {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let mut tally = Tally::default();
        let outcome = async {
            // Opening a named pipe waits for its writer.
            let path = self.file.clone();
            let opening = tokio::task::spawn_blocking(move || Input::open(path.as_deref()));
            let opened = opening.map(|opened| opened.expect("opening a file does not panic"));
            let input = unless_interrupted(&interrupt, opened).await?;
            let work = async |log: &Log| self.append(log, input, &interrupt, &mut tally).await;
            self.connection.with_log(IfMissing::Create, &interrupt, work).await
        };
        let outcome = outcome.await;
        note(tally.summary(&self.topic, outcome.is_ok()));
        outcome
    }

    async fn append(
        &self,
        log: &Log,
        input: Input,
        interrupt: &Interrupt,
        tally: &mut Tally,
    ) -> Outcome {
        let (plan, producer) = unless_interrupted(interrupt, self.prepare(log, &input)).await?;
        let progress = if input.is_typed() {
            note("Type one record a line, and Ctrl-D to finish");
            Progress::hidden()
        } else {
            Progress::of_bytes(input.size)
        };
        let (sender, rounds) = mpsc::channel(MAX_WAITING_ROUNDS);
        let file = progress.bar().wrap_read(input.file);
        let reader = tokio::task::spawn_blocking(move || plan.read(file, sender));
        let has_ended = tally.send(&producer, self.topic.as_str().into(), rounds, interrupt).await;
        match tally.failure.clone() {
            Some(error) => Err(error.into()),
            None if has_ended => reader.await.expect("no line panics").map_err(Failure::Failed),
            // Ctrl-C is one way to end a pipe, but it leaves a file unfinished.
            None if input.size.is_none() => Ok(()),
            None => Err(Failure::interrupted()),
        }
    }

    /// For keys and for values.
    async fn codecs(&self, log: &Log) -> Outcome<[Option<AsJson>; 2]> {
        let mut codecs = [None, None];
        if !self.registry.is_given() && self.schema.is_none() && self.key_schema.is_none() {
            return Ok(codecs);
        }
        let registry = self.registry.open(log)?;
        let parts = [("key", &self.key_schema), ("value", &self.schema)];
        for (codec, (part, file)) in codecs.iter_mut().zip(parts) {
            let subject = format!("{}-{part}", self.topic);
            *codec = match file {
                Some(file) => {
                    Some(AsJson::with_schema(&registry, &subject, Schema::from_file(file)?).await?)
                }
                None => match AsJson::with_latest(&registry, &subject).await {
                    Err(error) if error.kind() != millstream_core::ErrorKind::NotFound => {
                        return Err(error.into());
                    }
                    Err(error) if part == "value" => {
                        return Err(Failure::Failed(format!("{error}; give --schema FILE")));
                    }
                    found => found.ok(),
                },
            };
        }
        Ok(codecs)
    }

    async fn prepare(&self, log: &Log, input: &Input) -> Outcome<(Plan, Producer)> {
        let (name, client) = (&self.topic, host::client(log));
        let codecs = self.codecs(log).await?;
        if serving::auto_create_topic(log, name).await? {
            note(format_args!("Created topic {name}"));
        }
        let layout = host::open_for_writing(log, name).await?;
        let partition_count = layout.partitions;
        if let Some(partition) = self.partition.filter(|partition| *partition >= partition_count) {
            let partitions = counted(partition_count.into(), "partition");
            return Err(Failure::Failed(format!(
                "there is no partition {partition}: topic {name} has {partitions}, numbered from 0"
            )));
        }
        let keys = match (&self.key_separator, &self.key_field) {
            (Some(separator), _) => Keys::before(separator),
            (None, Some(field)) => Keys::Field(field.clone()),
            (None, None) => Keys::None,
        };
        let plan = Plan {
            input_name: input.name.clone(),
            topic: name.clone(),
            partition_count,
            partition: self.partition,
            keys,
            codecs,
            headers: self.header.clone(),
            empty_is_tombstone: self.tombstones,
            max_record_bytes: layout.max_batch_bytes.min(MAX_RECORD_BYTES),
            may_wait: input.size.is_none(),
        };
        let config = ProducerOptions::default().compression(self.compression);
        let producer = client.producer(config.batch_bytes(plan.batch_bytes())).await?;
        Ok((plan, producer))
    }
}

impl Tally {
    /// Sends rounds and waits for every answer. Says whether it got to the end of them.
    async fn send(
        &mut self,
        producer: &Producer,
        topic: Arc<str>,
        mut rounds: mpsc::Receiver<Round>,
        interrupt: &Interrupt,
    ) -> bool {
        // Bounded by the producer's buffer, because answers are taken first.
        let mut unanswered = FuturesUnordered::new();
        let mut has_ended = false;
        while self.failure.is_none() && !has_ended {
            let round = tokio::select! {
                biased;
                Some((answer, records)) = unanswered.next() => {
                    self.count(answer, records);
                    continue;
                }
                () = interrupt.clone() => break,
                round = rounds.recv() => round,
            };
            has_ended = round.is_none();
            let Some(Round { batches, last_line }) = round else { break };
            self.last_sent_line = last_line;
            for (partition, batch) in batches {
                let records = batch.len() as u64;
                let partition = TopicPartition { topic: topic.clone(), partition };
                match producer.send_batch(&partition, batch).await {
                    Ok(delivery) => unanswered.push(delivery.map(move |offset| (offset, records))),
                    Err(refusal) => self.failure = self.failure.take().or(Some(refusal)),
                }
            }
        }
        drop(rounds);
        while let Some((answer, records)) = unanswered.next().await {
            self.count(answer, records);
        }
        has_ended
    }

    fn count<T>(&mut self, answer: millstream_client::Result<T>, records: u64) {
        match answer {
            Ok(_) => self.appended += records,
            Err(error) => {
                self.in_doubt +=
                    if error.kind() == ErrorKind::OutcomeUnknown { records } else { 0 };
                self.failure.get_or_insert(error);
            }
        }
    }

    fn summary(&self, topic: &str, is_done: bool) -> String {
        let appended = counted(self.appended, "record");
        let summary = format!("Appended {appended} to {}", printable(topic));
        if self.in_doubt > 0 {
            let more = counted(self.in_doubt, "more record");
            format!("{summary}; {more} got no answer, and may have been appended too")
        } else if !is_done && self.failure.is_none() && self.appended > 0 {
            format!("{summary}: everything up to and including line {}", self.last_sent_line)
        } else {
            summary
        }
    }
}
