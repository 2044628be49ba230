//! Keeps a [`State`] in a topic. `docs/formats/schemas.md` describes it.
//!
//! There is no leader. Writers share one transactional id, so each that starts fences the others.
//! Its first record then has an offset, before which it reads everything, and it can commit only
//! if nobody has started since. So no two decide on the same state.

use std::sync::Arc;
use std::time::Duration;

use millstream_client::{
    FetcherOptions, NewTopic, OffsetSpec, Producer, ProducerOptions, ProducerRecord,
};
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use millstream_log::topics::{self, Stretch};
use millstream_log::versioned;
use millstream_protocol::{Offset, PartitionId, TopicId, TopicPartition};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::state::{Change, Decision, State};

/// Also the writers' transactional id.
pub const TOPIC: &str = millstream_protocol::topic_names::SCHEMAS_TOPIC;
const FORMAT_VERSION: u32 = 1;
/// Only closed segments are compacted.
const SEGMENT_BYTES: usize = 8 << 20;
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default)]
struct View {
    state: State,
    topic: Option<TopicId>,
    next_offset: Offset,
}

pub(crate) struct Store {
    log: Log,
    view: Arc<Mutex<View>>,
    /// Keeps this process's writers from fencing each other.
    turn: Mutex<()>,
}

fn partition() -> TopicPartition {
    TopicPartition::new(TOPIC, PartitionId(0))
}

/// Whatever a rival or a failing broker causes is worth another turn.
fn setback(error: millstream_client::Error) -> Error {
    let error = Error::from(error);
    match error.kind() {
        ErrorKind::Unauthorized
        | ErrorKind::Invalid
        | ErrorKind::Unsupported
        | ErrorKind::Refused
        | ErrorKind::LimitExceeded
        | ErrorKind::Cancelled => error,
        _ => Error::new(ErrorKind::Unavailable, format!("cannot write to {TOPIC}: {error}")),
    }
}

async fn append(
    producer: &Producer,
    change: &Change,
) -> Result<millstream_client::Delivery, Error> {
    let value = versioned::encode(FORMAT_VERSION, change);
    let key = change.key();
    producer
        .send(ProducerRecord::to(TOPIC).partition(PartitionId(0)).key(&key).value(&value))
        .await
        .map_err(setback)
}

impl Store {
    pub(crate) fn new(log: Log) -> Self {
        Self { log, view: Arc::default(), turn: Mutex::default() }
    }

    /// Looks at all that has been committed so far.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&State) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.read_until(None, look).await
    }

    async fn read_until<T: Send + 'static>(
        &self,
        end: Option<Offset>,
        look: impl FnOnce(&State) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let client = self.log.client();
        let topic = topics::find(client, TOPIC).await?;
        let end = match (end, &topic) {
            (Some(end), _) => end,
            (None, None) => Offset(0),
            (None, Some(_)) => {
                topics::offsets(client, &[partition()], OffsetSpec::LatestStable).await?
                    [&partition()]
            }
        };
        let mut view = self.view.clone().lock_owned().await;
        if let Some(topic) = topic.filter(|it| it.id != view.topic) {
            *view = View { topic: topic.id, ..View::default() };
        }
        if view.next_offset < end {
            let mut records = Stretch::new(
                &client.fetcher(FetcherOptions::default()),
                &partition(),
                view.next_offset..end,
            );
            // All or none, so that no reader sees half of a transaction.
            let mut changes = Vec::new();
            while let Some(record) = records.next().await? {
                let (what, bytes) = (format!("offset {} of {TOPIC}", record.offset), record.value);
                changes.push(versioned::decode(FORMAT_VERSION, &what, &bytes.unwrap_or_default())?);
            }
            changes.into_iter().for_each(|change| view.state.replay(change));
            view.next_offset = end;
        }
        // Compiling and comparing schemas can take long.
        tokio::task::spawn_blocking(move || look(&view.state))
            .await
            .map_err(|cause| Error::new(ErrorKind::Panicked, cause.to_string()))?
    }

    /// `decide` may be asked several times. A request that changes nothing writes nothing.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        decide: impl Fn(&State) -> Decision<T> + Clone + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let (changes, outcome) = self.read(decide.clone()).await?;
        if changes.is_empty() {
            return Ok(outcome);
        }
        let (_turn, began, mut delay) = (self.turn.lock().await, Instant::now(), FIRST_DELAY);
        loop {
            match self.take_turn(decide.clone()).await {
                Err(error) if error.is_outage() && began.elapsed() < PATIENCE => {
                    sleep(delay.mul_f64(0.5 + fastrand::f64())).await;
                    delay = MAX_DELAY.min(delay * 2);
                }
                outcome => return outcome,
            }
        }
    }

    async fn take_turn<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&State) -> Decision<T> + Send + 'static,
    ) -> Result<T, Error> {
        let client = self.log.client();
        let topic = NewTopic::new(TOPIC).partitions(1).config("cleanup.policy", "compact");
        client.ensure_topic(topic.config("segment.bytes", SEGMENT_BYTES.to_string())).await?;
        let config = ProducerOptions::default()
            .transactional_id(TOPIC)
            .transaction_timeout(TRANSACTION_TIMEOUT);
        let producer = client.producer(config).await.map_err(setback)?;
        producer.begin().map_err(setback)?;
        let own = append(&producer, &Change::Turn).await?.await.map_err(setback)?;
        let decision = self.read_until(Some(own), decide).await;
        let mut last = own;
        for change in decision.iter().flat_map(|it| &it.0) {
            last = append(&producer, change).await?.await.map_err(setback)?;
        }
        producer.commit().await.map_err(setback)?;
        // Apache Kafka answers before the commit can be read.
        self.read_until(Some(last + 1), |_| Ok(())).await?;
        decision.map(|it| it.1)
    }
}
