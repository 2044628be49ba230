//! Checks that a connector keeps its [`Guarantee`]: its task is dropped at one point after another,
//! as by a crash, and started again, and the outcome is compared with an undisturbed one.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use millstream_client::{FetcherOptions, NewTopic, ProducerOptions, ProducerRecord};
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use millstream_log::topics::{self, Stretch};
use millstream_protocol::PartitionId;
use tokio_util::sync::CancellationToken;

use crate::kit::matching_topics;
use crate::prepared::Prepared;
use crate::task::Task;
use crate::{Config, ConnectorTypes, Guarantee, Message, Reporter};

/// The topic that [`sink`] fills.
pub const TOPIC: &str = "conformance";

const ROUNDS: u64 = 4;
const RECORDS_PER_ROUND: u64 = 150;
const PARTITIONS: u64 = 3;

/// Runs a source to its end twice, once through crashes, and gives the messages of the clean run.
///
/// Its input must stay the same meanwhile, and should take several batches.
pub async fn source(
    types: &ConnectorTypes,
    config: &Config,
    seed: u64,
) -> Result<Vec<Message>, Error> {
    let connector = types.prepare(config)?;
    let (clean, crashed) = (Log::in_memory().await?, Log::in_memory().await?);
    run(&clean, &connector).await?;
    through_crashes(&crashed, &connector, &mut fastrand::Rng::with_seed(seed)).await?;
    // Once more, which must find nothing left.
    run(&crashed, &connector).await?;

    let (expected, found) = (everything_in(&clean).await?, everything_in(&crashed).await?);
    let content = |it: &Message| (it.topic.clone(), it.key.clone(), it.value.clone());
    compare(connector.guarantee, expected.iter().map(content), found.iter().map(content))?;
    Ok(expected)
}

/// Has a sink write 600 records through crashes. Each has the key `{"id":N}`, and the value
/// `{"id":N,"text":"record N"}`. `ids` gives the id of every record in the target, with repeats.
///
/// The target must be empty at the start. `config` needs no `topics`.
pub async fn sink(
    types: &ConnectorTypes,
    config: &Config,
    seed: u64,
    ids: impl AsyncFnOnce() -> Vec<u64>,
) -> Result<(), Error> {
    let connector = types.prepare(&config.clone().set("topics", TOPIC))?;
    let (log, mut random) = (Log::in_memory().await?, fastrand::Rng::with_seed(seed));
    log.client().create_topic(NewTopic::new(TOPIC).partitions(PARTITIONS as u32)).await?;
    let producer = log.client().producer(ProducerOptions::default()).await?;
    for round in 0..ROUNDS {
        for id in round * RECORDS_PER_ROUND..(round + 1) * RECORDS_PER_ROUND {
            let (key, value) =
                (format!(r#"{{"id":{id}}}"#), format!(r#"{{"id":{id},"text":"record {id}"}}"#));
            let record = ProducerRecord::to(TOPIC).partition(PartitionId((id % PARTITIONS) as u32));
            producer.send(record.key(&key).value(&value)).await?;
        }
        producer.flush().await?;
        through_crashes(&log, &connector, &mut random).await?;
    }
    compare(connector.guarantee, 0..ROUNDS * RECORDS_PER_ROUND, ids().await)
}

async fn run(log: &Log, connector: &Arc<Prepared>) -> Result<(), Error> {
    let sources_are_done = CancellationToken::new();
    sources_are_done.cancel();
    for number in 0..connector.tasks {
        let task = Task {
            log: log.clone(),
            connector: connector.clone(),
            number,
            charter: None,
            ending: Some(sources_are_done.clone()),
            stop: CancellationToken::new(),
            reporter: Reporter::default(),
            commit_interval: Duration::ZERO,
        };
        task.run(true).await?;
    }
    Ok(())
}

/// Lets each run wait a few more times than the last before it is dropped, until one finishes.
async fn through_crashes(
    log: &Log,
    connector: &Arc<Prepared>,
    random: &mut fastrand::Rng,
) -> Result<(), Error> {
    let mut allowed = 0;
    loop {
        allowed += random.u32(1..=2);
        let (mut running, mut left) = (pin!(run(log, connector)), allowed);
        let outcome = poll_fn(|cx| match left.checked_sub(1) {
            None => Poll::Ready(None),
            Some(fewer) => {
                left = fewer;
                running.as_mut().poll(cx).map(Some)
            }
        });
        if let Some(outcome) = outcome.await {
            return outcome;
        }
    }
}

async fn everything_in(log: &Log) -> Result<Vec<Message>, Error> {
    let (client, mut messages) = (log.client(), Vec::new());
    let topics = matching_topics(client, &["*".into()]).await?;
    let partitions = Vec::from_iter(topics.iter().flat_map(|topic| topic.topic_partitions()));
    for (at, range) in topics::readable(client, &partitions).await? {
        let mut records = Stretch::new(&client.fetcher(FetcherOptions::default()), &at, range);
        while let Some(record) = records.next().await? {
            messages.push(Message::from_fetched(&at, record));
        }
    }
    Ok(messages)
}

fn compare<T: Ord + std::fmt::Debug>(
    guarantee: Guarantee,
    expected: impl IntoIterator<Item = T>,
    found: impl IntoIterator<Item = T>,
) -> Result<(), Error> {
    let mut counts = BTreeMap::<T, (u64, u64)>::new();
    expected.into_iter().for_each(|record| counts.entry(record).or_default().0 += 1);
    let failed = |problem| Err(Error::new(ErrorKind::Failed, problem));
    if counts.is_empty() {
        return failed("the connector gave no records, so nothing was checked".into());
    }
    found.into_iter().for_each(|record| counts.entry(record).or_default().1 += 1);
    for (record, (expected, found)) in counts {
        let may_repeat = guarantee == Guarantee::AtLeastOnce && expected > 0;
        if found < expected || (found > expected && !may_repeat) {
            return failed(format!(
                "{:.300} is there {found} times, not {expected}",
                format!("{record:?}")
            ));
        }
    }
    Ok(())
}
