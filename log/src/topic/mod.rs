//! A topic with types, as sources and sinks.

mod formats;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millstream_client::millis;
use millstream_core::host::source_from_node;
use millstream_core::{Error, Flow, Sink, Source};

pub use self::formats::{KeyFormat, TableFormat, table_format};
use crate::codec::Unused;
use crate::read::{
    Decoder, KeyedValues, Selector, TimeRules, TopicInput, Updates, Values, WholeRecords,
};
use crate::write::{self, Appended, Partitioner};
use crate::{
    Codec, Cursor, IntoRecord, Keyed, Log, NewRecord, ReadOptions, Record, Timestamp, Update,
};

/// How often running sources and sinks look for new partitions and topics.
pub(crate) const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

const NO_KEYS: &str = "give the topic a codec for its `keys`";

type TimeOf<V> = dyn Fn(&V) -> Timestamp + Send + Sync;

/// How a topic's records map to keys, values, times and partitions.
pub(crate) struct Format<K, V> {
    pub(crate) key: Arc<dyn Codec<K>>,
    /// Without a key codec, keys are neither read nor written.
    pub(crate) has_keys: bool,
    key_codec_name: &'static str,
    pub(crate) value: Arc<dyn Codec<V>>,
    pub(crate) time_of: Option<Arc<TimeOf<V>>>,
    pub(crate) time: TimeRules,
    pub(crate) partitioner: Partitioner<K, V>,
}

impl<K, V> Clone for Format<K, V> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            value: self.value.clone(),
            time_of: self.time_of.clone(),
            partitioner: self.partitioner.clone(),
            ..*self
        }
    }
}

/// A topic of a [`Log`], with keys of type `K` and values of type `V`.
///
/// It is only a description: the log is first asked about the topic when a stream runs.
///
/// ```
/// # use millstream_core::{Sink, Source};
/// # use millstream_log::{Json, Log, Start, Text, Topic, Until};
/// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
/// let log = Log::in_memory().await?;
/// let scores: Topic<String, u32> = log.topic("scores", Json).keys(Text);
/// Source::from_iter([("ada", 3)]).run_with(scores.sink()).await?;
///
/// let replay = scores.values(Start::Beginning.until(Until::End));
/// assert_eq!(replay.run_with(Sink::collect()).await?, [3]);
/// # Ok(()) }
/// ```
pub struct Topic<K, V> {
    log: Log,
    selector: Selector,
    format: Format<K, V>,
}

impl Log {
    /// The topic `name`, whose values `codec` reads and writes. Add [`keys`](Topic::keys) to use
    /// its keys too.
    pub fn topic<V>(&self, name: &str, codec: impl Codec<V>) -> Topic<(), V> {
        self.select(Selector::Name(name.into()), codec)
    }

    /// Every topic whose name matches `pattern`, to read as one. `*` stands for any text and `?`
    /// for one character. Topics created later are picked up within seconds, and deleted ones are
    /// dropped. Only [`routed_sink`](Topic::routed_sink) writes to it.
    pub fn topics_matching<V>(&self, pattern: &str, codec: impl Codec<V>) -> Topic<(), V> {
        self.select(Selector::Pattern(pattern.into()), codec)
    }

    fn select<V>(&self, selector: Selector, codec: impl Codec<V>) -> Topic<(), V> {
        let format = Format {
            key: Arc::new(Unused),
            has_keys: false,
            value: Arc::new(codec),
            time_of: None,
            time: TimeRules::default(),
            key_codec_name: "",
            partitioner: Partitioner::KeyHash,
        };
        Topic { log: self.clone(), selector, format }
    }
}

impl<V: 'static> Topic<(), V> {
    /// Reads and writes keys with `codec`.
    pub fn keys<K>(self, codec: impl Codec<K>) -> Topic<K, V> {
        let Format { value, time_of, time, partitioner, .. } = self.format;
        let key_codec_name = std::any::type_name_of_val(&codec);
        let (key, partitioner) = (Arc::new(codec), partitioner.for_keys());
        let format =
            Format { key, has_keys: true, key_codec_name, value, time_of, time, partitioner };
        Topic { log: self.log, selector: self.selector, format }
    }
}

impl<K: Send + 'static, V: Send + 'static> Topic<K, V> {
    /// The topic's name, or the pattern.
    pub fn name(&self) -> &str {
        self.selector.text()
    }

    /// Takes each record's event time from its value, instead of from its timestamp.
    ///
    /// `disorder` is how far behind the latest time in its partition a record may be. The
    /// watermark trails by that much, and windows close as it passes them.
    #[must_use]
    pub fn event_time<T: Into<Timestamp>>(
        mut self,
        time_of: impl Fn(&V) -> T + Send + Sync + 'static,
        disorder: Duration,
    ) -> Self {
        self.format.time_of = Some(Arc::new(move |value| time_of(value).into()));
        self.disorder(disorder)
    }

    /// Sets the disorder of [`event_time`](Self::event_time) alone, for a topic whose timestamps
    /// are the event times. The default is none.
    #[must_use]
    pub fn disorder(mut self, disorder: Duration) -> Self {
        self.format.time.disorder = millis(disorder);
        self
    }

    /// How far ahead of this machine's clock an event time may be and still move the watermark;
    /// an hour by default. A record beyond it is processed, and a warning is logged.
    #[must_use]
    pub fn max_ahead(mut self, limit: Duration) -> Self {
        self.format.time.max_ahead = millis(limit);
        self
    }

    /// How far one record may move its partition's watermark; a day by default. A longer leap
    /// counts only once the next record leaps too, so one wrong time cannot make the rest late.
    #[must_use]
    pub fn max_leap(mut self, limit: Duration) -> Self {
        self.format.time.max_leap = millis(limit);
        self
    }

    /// Writes each record to the next partition in turn, whatever its key.
    ///
    /// By default a key goes where Java's producer would put it, and records without one fill a
    /// batch for one partition before moving to the next.
    #[must_use]
    pub fn round_robin(mut self) -> Self {
        self.format.partitioner = Partitioner::RoundRobin;
        self
    }

    /// Writes each record to the partition that `choose` gives for its key, its value and the
    /// number of partitions.
    #[must_use]
    pub fn partition_by(
        mut self,
        choose: impl Fn(Option<&K>, Option<&V>, u32) -> u32 + Send + Sync + 'static,
    ) -> Self {
        self.format.partitioner = Partitioner::Custom(Arc::new(choose));
        self
    }

    /// Reads whole records, tombstones included.
    ///
    /// - **Emits** each committed record, in order within its partition.
    /// - **Completes** at the bound, if there is one.
    /// - **Fails** on a record that does not decode, naming its offset, unless supervised.
    /// - **Barrier:** injects them.
    pub fn records(&self, options: impl Into<ReadOptions>) -> Source<Record<K, V>> {
        let (format, is_pattern) = (self.format.clone(), self.selector.is_pattern());
        let decoder = move || WholeRecords::new(Decoder::new(&format), is_pattern);
        source_from_node(self.input(options).into_node("records", decoder))
    }

    /// Like [`records`](Self::records), but emits only the values, and skips tombstones.
    pub fn values(&self, options: impl Into<ReadOptions>) -> Source<V> {
        let format = self.format.clone();
        let decoder = move || Values(Decoder::new(&format));
        source_from_node(self.input(options).into_node("values", decoder))
    }

    /// Like [`values`](Self::values), with the keys, which it trusts the topic to be partitioned
    /// by. That spares a `key_by`. It skips records that have no key.
    pub fn keyed(&self, options: impl Into<ReadOptions>) -> Source<Keyed<K, V>> {
        let format = self.format.clone();
        let decoder = move || KeyedValues(Decoder::new(&format));
        let input = self.input(options).keyed_by(self.key_format(), false);
        source_from_node(input.into_node("keyed", decoder).require(self.format.has_keys, NO_KEYS))
    }

    /// Reads the topic as a table: like [`keyed`](Self::keyed), but a tombstone deletes its key's
    /// row. A table is whole only if it is read from the beginning.
    pub fn table(&self, options: impl Into<ReadOptions>) -> Source<Update<K, V>> {
        let format = self.format.clone();
        let decoder = move || Updates(Decoder::new(&format));
        let input = self.input(options).keyed_by(self.key_format(), true);
        source_from_node(input.into_node("table", decoder).require(self.format.has_keys, NO_KEYS))
    }

    /// Emits each partition's number with a source of its [`records`](Self::records), to process
    /// them separately, as with `flat_map_merge`.
    ///
    /// The partitions, the start and [`Until::End`](crate::Until::End) are looked up once, when it
    /// runs. A record's cursor covers its own partition only. It takes no group and no pattern.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use {millstream_core::*, millstream_log::*};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let log = Log::in_memory().await?;
    /// log.create_topic(NewTopic::new("clicks").partitions(2)).await?;
    /// let clicks: Topic<(), u32> = log.topic("clicks", Json).round_robin();
    /// Source::from_iter(0..6).run_with(clicks.value_sink()).await?;
    ///
    /// let counts = clicks
    ///     .per_partition(Start::Beginning.until(Until::End))
    ///     .flat_map_concat(|(id, records)| records.fold((id, 0), |(id, n), _| (id, n + 1)));
    /// assert_eq!(counts.run_with(Sink::collect()).await?, [(0, 3), (1, 3)]);
    /// # Ok(()) }
    /// ```
    pub fn per_partition(
        &self,
        options: impl Into<ReadOptions>,
    ) -> Source<(u32, Source<Record<K, V>>)> {
        let topic = self.clone();
        source_from_node(self.input(options).into_split_node(move |part| topic.records(part)))
    }

    /// The cursor that reading with these options would begin at, now.
    pub async fn cursor(&self, options: impl Into<ReadOptions>) -> Result<Cursor, Error> {
        self.input(options).starting_cursor().await
    }

    fn input(&self, options: impl Into<ReadOptions>) -> TopicInput {
        TopicInput::new(&self.log, &self.selector, options.into())
    }

    /// Writes records, creating the topic if it is missing and the log allows that.
    ///
    /// - **Backpressures** while the log does.
    /// - **Completes** once the log has acknowledged every record.
    /// - **Barrier:** waits for the acknowledgements; in an app, drains into the transaction.
    pub fn sink<T: IntoRecord<K, V> + Send + 'static>(&self) -> Sink<T> {
        write::sink("sink", &self.log, &self.selector, self.format.clone(), T::into)
    }

    /// Like [`sink`](Self::sink), for values without keys.
    pub fn value_sink(&self) -> Sink<V> {
        write::sink("value_sink", &self.log, &self.selector, self.format.clone(), NewRecord::value)
    }

    /// Like [`sink`](Self::sink), for [`topics_matching`](Log::topics_matching) a pattern: each
    /// record goes to the topic that `route` names, which must match it. One run can write to
    /// 1,000 topics.
    ///
    /// ```
    /// # use {millstream_core::*, millstream_log::*};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let log = Log::in_memory().await?;
    /// let by_country = log.topics_matching("orders-*", Json).keys(Text);
    /// let sink = by_country.routed_sink(|(country, _): &(String, u32)| format!("orders-{country}"));
    /// Source::from_iter([("de".to_owned(), 7), ("fr".to_owned(), 8)]).run_with(sink).await?;
    ///
    /// let french = log.topic::<u32>("orders-fr", Json).values(Start::Beginning.until(Until::End));
    /// assert_eq!(french.run_with(Sink::collect()).await?, [8]);
    /// # Ok(()) }
    /// ```
    pub fn routed_sink<T: IntoRecord<K, V> + Send + 'static>(
        &self,
        route: impl Fn(&T) -> String + Send + Sync + 'static,
    ) -> Sink<T> {
        write::routed_sink(&self.log, self.selector.text(), self.format.clone(), route)
    }

    /// Like [`sink`](Self::sink), but emits where each record went, in input order, once the log
    /// has acknowledged it. In an app, these writes are outside the transaction.
    ///
    /// - **Fails** when the log does not take a record, whatever the supervision.
    /// - **Barrier:** waits for the acknowledgements.
    ///
    /// ```
    /// # use {millstream_core::*, millstream_log::*};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let clicks: Topic<(), u32> = Log::in_memory().await?.topic("clicks", Json);
    /// let records = Source::from_iter([7, 8]).map(|n| NewRecord::value(n).partition(0));
    /// let offsets = records.via(clicks.flow()).map(|appended| appended.offset());
    /// assert_eq!(offsets.run_with(Sink::collect()).await?, [0, 1]);
    /// # Ok(()) }
    /// ```
    pub fn flow<T: IntoRecord<K, V> + Send + 'static>(&self) -> Flow<T, Appended> {
        write::flow(&self.log, &self.selector, self.format.clone())
    }
}

impl<K, V> Clone for Topic<K, V> {
    fn clone(&self) -> Self {
        Self { log: self.log.clone(), selector: self.selector.clone(), format: self.format.clone() }
    }
}

impl<K, V> fmt::Debug for Topic<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.selector.text()).finish()
    }
}
