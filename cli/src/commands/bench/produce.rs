//! `millstream bench produce`

use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millstream_client::{Delivery, Producer, ProducerOptions};
use millstream_log::{Log, NewTopic, host};
use millstream_protocol::TopicPartition;
use millstream_protocol::batch::{BatchBuilder, Compression};
use tokio::sync::mpsc;

use super::report::{Counts, Report};
use super::{STAMP_BYTES, now_micros};
use crate::connection::parse_duration;
use crate::failure::Outcome;
use crate::output::Progress;
use crate::signals::{Interrupt, unless_interrupted};

const DEFAULT_RECORDS: u64 = 1_000_000;
const MAX_RECORD_BYTES: i64 = 64 << 20;
/// Values are cut from this much random text, which is more than a batch, so it does not repeat.
const TEXT_BYTES: usize = 4 << 20;
const MAX_WAITING_BATCHES: usize = 1024;

#[derive(clap::Args, Clone, Debug)]
pub(super) struct Load {
    /// Stop after this many records [default: 1000000, without --duration]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// The size of each value
    #[arg(long, value_name = "BYTES", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_RECORD_BYTES))]
    size: u32,
    /// Records a second, on a schedule that a stall does not move [default: as fast as possible]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// How many partitions the topic gets, if it is missing
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// The size to fill batches to
    #[arg(long, value_name = "BYTES", default_value_t = 256 << 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_RECORD_BYTES))]
    batch_bytes: u32,
    /// none, gzip, snappy, lz4 or zstd. Values are random letters
    #[arg(long, value_name = "C", default_value = "none")]
    compression: Compression,
}

/// When each record is due, in microseconds from the start.
#[derive(Clone, Copy)]
struct Schedule {
    started: Instant,
    started_micros: u64,
    rate: Option<u32>,
}

impl Schedule {
    fn elapsed(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }

    /// Without a rate there is no such time: a record is due when its batch is begun.
    fn due(&self, record: u64) -> Option<u64> {
        self.rate.map(|rate| (u128::from(record) * 1_000_000 / u128::from(rate)) as u64)
    }
}

struct Sent {
    delivery: Delivery,
    records: Range<u64>,
    begun: u64,
}

impl Load {
    pub(super) async fn run(
        self,
        log: &Log,
        topic: &str,
        interrupt: &Interrupt,
    ) -> Outcome<Report> {
        let (producer, partitions) =
            unless_interrupted(interrupt, self.prepare(log, topic)).await?;
        let limit = self.count.or(self.duration.is_none().then_some(DEFAULT_RECORDS));
        let progress = Progress::of_records(limit);
        let text = std::iter::repeat_with(|| fastrand::u8(b'A'..=b'Z'));
        let text: Vec<u8> = text.take(TEXT_BYTES + self.size as usize).collect();

        let (size, rate) = (u64::from(self.size), self.rate);
        let schedule = Schedule { started: Instant::now(), started_micros: now_micros(), rate };
        let (sender, mut sent) = mpsc::channel(MAX_WAITING_BATCHES);
        // A thread sleeps far more precisely than the runtime's timers, which add a millisecond.
        let generator = tokio::task::spawn_blocking(move || {
            let load = Self { count: limit, ..self };
            load.generate(&text, schedule, &producer, &partitions, &sender)
        });

        let (mut counts, mut unanswered) = (Counts::new(), FuturesUnordered::new());
        let mut is_sending = true;
        while is_sending || !unanswered.is_empty() {
            tokio::select! {
                biased;
                Some((answer, records, begun)) = unanswered.next() => {
                    Result::map(answer, drop)?;
                    count(&mut counts, &schedule, records, begun);
                    progress.bar().set_position(counts.records);
                }
                () = interrupt.clone(), if !sent.is_closed() => sent.close(),
                batch = sent.recv(), if is_sending => match batch {
                    Some(Sent { delivery, records, begun }) => {
                        unanswered.push(delivery.map(move |answer| (answer, records, begun)));
                    }
                    None => is_sending = false,
                },
            }
        }
        counts.value_bytes = counts.records * size;
        let report = counts.report(schedule.started.elapsed());
        generator.await.expect("generating records does not panic")?;
        Ok(report)
    }

    async fn prepare(&self, log: &Log, name: &str) -> Outcome<(Producer, Vec<TopicPartition>)> {
        let topic = self.partitions.into_iter().fold(NewTopic::new(name), NewTopic::partitions);
        log.ensure_topic(topic).await?;
        let client = host::client(log);
        let partitions = client.describe_topic(name).await?.topic_partitions().collect();
        let config = ProducerOptions::default().compression(self.compression);
        Ok((client.producer(config.batch_bytes(self.batch_bytes as usize)).await?, partitions))
    }

    fn generate(
        &self,
        text: &[u8],
        schedule: Schedule,
        producer: &Producer,
        partitions: &[TopicPartition],
        sent: &mpsc::Sender<Sent>,
    ) -> millstream_client::Result<()> {
        let runtime = tokio::runtime::Handle::current();
        let (limit, size) = (self.count.unwrap_or(u64::MAX), self.size as usize);
        let end = self.duration.map_or(u64::MAX, |duration| duration.as_micros() as u64);
        let (mut next, mut value, mut stamped) = (0, vec![0; size], None);
        for partition in partitions.iter().cycle() {
            let due = schedule.due(next).unwrap_or(0);
            if next == limit || due.max(schedule.elapsed()) >= end || sent.is_closed() {
                break;
            }
            std::thread::sleep(Duration::from_micros(due.saturating_sub(schedule.elapsed())));
            let (first, begun, mut batch) = (next, schedule.elapsed(), BatchBuilder::new());
            while next < limit
                && (batch.is_empty() || batch.size_bytes() + size < self.batch_bytes as usize)
            {
                let due = schedule.due(next).unwrap_or(begun);
                if (due > begun || due >= end) && !batch.is_empty() {
                    break;
                }
                let time = schedule.started_micros + due;
                let (mut stamp, rest) =
                    value.split_at_mut(if size < STAMP_BYTES { 0 } else { STAMP_BYTES });
                if stamped.replace(time) != Some(time) {
                    // This fails, harmlessly, where a value is too small to have a stamp.
                    _ = write!(stamp, "{time:0STAMP_BYTES$}");
                }
                rest.copy_from_slice(&text[next as usize * size % TEXT_BYTES..][..rest.len()]);
                batch.push((time / 1000) as i64, None, Some(&value), []);
                next += 1;
            }
            let delivery = runtime.block_on(producer.send_batch(partition, batch))?;
            _ = sent.blocking_send(Sent { delivery, records: first..next, begun });
        }
        Ok(())
    }
}

fn count(counts: &mut Counts, schedule: &Schedule, records: Range<u64>, begun: u64) {
    let (now, length) = (schedule.elapsed(), records.end - records.start);
    counts.records += length;
    if schedule.rate.is_none() {
        return counts.add_latency(now - begun, length);
    }
    for due in records.filter_map(|record| schedule.due(record)) {
        counts.add_latency(now.saturating_sub(due), 1);
    }
}
