//! `millstream consume`

mod framed;
mod line;
mod printer;

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use millstream_core::{ErrorKind, KillSwitch};
use millstream_log::{Cursor, Log, ReadOptions, Start, Topic, Until, topics};
use millstream_schemas::AsJson;
use rustix::fs::FileType;

use self::framed::JsonIfFramed;
use self::line::LineFormat;
use self::printer::{Printed, Printer};
use super::parse_separator;
use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::{Progress, note, printable};
use crate::position::{parse_start, parse_until, read_options};
use crate::registry::RegistryChoice;
use crate::signals::{Interrupt, output_closed, unless_interrupted};

/// A reader that has stopped reading must not keep Ctrl-C from working.
const MAX_STOPPING_TIME: Duration = Duration::from_secs(5);

const TOPIC_POLL_INTERVAL: Duration = Duration::from_millis(200);

const POSITIONS: &str = "\
Positions:
  beginning, end      The oldest record kept; the end when the command starts
  1200                That offset in every partition
  0:1200,1:980        A cursor: an offset for each partition
  -10                 The last 10 records of each partition (--from only)
  2025-01-31T09:00Z   A time. Without a zone, as in 2025-01-31 or \"2025-01-31 09:00\", it is local
  2h                  That long ago, in s, m, h, d or w";

/// Print a topic's committed values, one a line, and follow it
///
/// On stopping, it prints the cursor to resume from on standard error.
#[derive(clap::Args, Debug)]
#[command(after_help = POSITIONS)]
pub(crate) struct Consume {
    /// The topic to read
    topic: String,
    /// Where to start
    #[arg(long, value_name = "POSITION", default_value = "beginning")]
    #[arg(allow_hyphen_values = true, value_parser = parse_start)]
    from: Start,
    /// Stop before this position [default: follow until Ctrl-C]
    #[arg(long, value_name = "POSITION", value_parser = parse_until)]
    until: Option<Until>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Read only these partitions
    #[arg(long, value_name = "P", value_delimiter = ',', conflicts_with = "group")]
    partition: Vec<u32>,
    /// Read as a member of this consumer group. Its offsets override --from
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Skip ahead to the oldest record kept if the next one has been deleted
    #[arg(long)]
    skip_deleted: bool,
    /// If the topic does not exist yet, wait for it
    #[arg(long)]
    wait_for_topic: bool,
    /// Print each whole record as a JSON object
    #[arg(long)]
    json: bool,
    /// Print each key and S before the value. \t is a tab
    #[arg(long, value_name = "S", allow_hyphen_values = true, value_parser = parse_separator)]
    #[arg(conflicts_with = "json")]
    key_separator: Option<String>,
    /// With --registry, which prints what is in its wire format as JSON, leave keys as they are
    #[arg(long)]
    raw_keys: bool,
    #[command(flatten)]
    registry: RegistryChoice,
    #[command(flatten)]
    connection: Connection,
}

impl Consume {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let work = async |log: &Log| self.consume(log, &interrupt).await;
        let if_missing = if self.wait_for_topic { IfMissing::Create } else { IfMissing::Fail };
        self.connection.with_log(if_missing, &interrupt, work).await
    }

    async fn consume(&self, log: &Log, interrupt: &Interrupt) -> Outcome {
        let registry = self.registry.is_given().then(|| self.registry.open(log)).transpose()?;
        let codec = registry.as_ref().map(AsJson::new);
        let keys = JsonIfFramed(codec.clone().filter(|_| !self.raw_keys));
        let topic: Topic<Bytes, Bytes> = log.topic(&self.topic, JsonIfFramed(codec)).keys(keys);
        let is_new = unless_interrupted(interrupt, self.find_topic(log)).await?;
        // All that a new topic holds came after the command began.
        let from =
            if is_new && self.from == Start::End { Start::Beginning } else { self.from.clone() };
        let starting = topic.cursor(self.options(from.clone()));
        let start = unless_interrupted(interrupt, starting).await?;
        let progress = unless_interrupted(interrupt, self.progress(&topic, &start)).await?;
        // `end` and `-N` move, and the cursor to resume from must be where reading really began.
        let moves = matches!(from, Start::End | Start::Last(_));
        let from = if moves && self.group.is_none() { Start::At(start.clone()) } else { from };
        let options = self.until.iter().cloned().fold(self.options(from), ReadOptions::until);

        let (switch, printed) = (KillSwitch::new(), Arc::<Mutex<Printed>>::default());
        if self.count == Some(0) {
            switch.shutdown();
        }
        let printer = Printer {
            format: LineFormat::new(self.json, self.key_separator.clone()),
            count: self.count.unwrap_or(u64::MAX),
            switch: switch.clone(),
            progress: progress.bar(),
            printed: printed.clone(),
        };
        let records = topic.records(options).shared_kill_switch(&switch);
        let mut running = records.run_with(printer.into_sink());
        let ended = tokio::select! {
            ended = &mut running => ended,
            () = interrupt.clone() => {
                switch.shutdown();
                let stopping = tokio::time::timeout(MAX_STOPPING_TIME, running);
                stopping.await.map_err(|_| Failure::interrupted())?
            }
            () = output_closed() => return Err(Failure::ClosedPipe),
        };
        drop(progress);

        let Printed { cursor, failure } =
            std::mem::take(&mut *printed.lock().expect("no holder panics"));
        if let Some(failure) = failure {
            // How much of the output its reader saw is unknown, so no cursor would be right.
            return Err(failure);
        }
        if ended.is_ok() || cursor.is_some() {
            self.print_cursor(start.iter().chain(cursor.iter().flat_map(Cursor::iter)).collect());
        }
        ended.map_err(|error| match error.kind() {
            ErrorKind::OutOfRange if !self.skip_deleted => Failure::Failed(format!(
                "{error:#}. Add --skip-deleted to pass over deleted records"
            )),
            _ => error.into(),
        })
    }

    /// Whether the topic was missing at first.
    async fn find_topic(&self, log: &Log) -> Outcome<bool> {
        let is_missing =
            async || topics::find(log.client(), &self.topic).await.map(|it| it.is_none());
        if !is_missing().await? {
            return Ok(false);
        }
        let name = printable(&self.topic);
        if !self.wait_for_topic {
            let problem =
                format!("topic {name} does not exist; check its name, or add --wait-for-topic");
            return Err(Failure::Failed(problem));
        }
        note(format_args!("Waiting for topic {name}"));
        while is_missing().await? {
            tokio::time::sleep(TOPIC_POLL_INTERVAL).await;
        }
        Ok(true)
    }

    fn options(&self, start: Start) -> ReadOptions {
        let options = read_options(start, self.partition.iter().copied());
        let options = if self.skip_deleted { options.skip_deleted() } else { options };
        self.group.as_deref().into_iter().fold(options, ReadOptions::group)
    }

    fn print_cursor(&self, cursor: Cursor) {
        match &self.group {
            Some(group) => note(format_args!("Stopped at {cursor} in group {}", printable(group))),
            None => note(format_args!("Resume with --from {cursor}")),
        }
    }

    async fn progress(&self, topic: &Topic<Bytes, Bytes>, start: &Cursor) -> Outcome<Progress> {
        // What goes into a pipe often comes out on the same terminal, where a bar would garble it.
        let kind =
            rustix::fs::fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if !io::stderr().is_terminal() || io::stdout().is_terminal() || kind == Ok(FileType::Fifo) {
            return Ok(Progress::hidden());
        }
        let mut total = self.count;
        if self.until == Some(Until::End) {
            let end = topic.cursor(Start::End).await?;
            let left = |(partition, offset)| end.offset(partition)?.checked_sub(offset);
            total = Some(start.iter().filter_map(left).sum::<u64>().min(total.unwrap_or(u64::MAX)));
        }
        Ok(Progress::of_records(total))
    }
}
