//! Re-keying. An app cuts its graph here, into a sink and a source of a repartition topic.

use std::marker::PhantomData;
use std::sync::Arc;

use millstream_client::partition_for_key;
use millstream_core::host::{Build, Cx, Event, Guard, NO_TIME, Node, Stage, Stamp, Upstream};
use millstream_core::{Error, ErrorKind, next_element, or_fail};
use millstream_log::host::{Batcher, Decode, Encode, Reader, TaskIo, Writer, keyed};
use millstream_log::{CodecError, Keyed, Timestamp};
use millstream_protocol::batch::RecordRef;

use super::{Key, Stored};
use crate::format::repartition::{self, Message, SenderWatermark};
use crate::format::state::write_key;
use crate::plan::Check;
use crate::task::TaskHost;

/// Makes the sink and the source of a repartition topic, given its name.
type Halves = dyn Fn(&Arc<str>) -> (Node, Node) + Send + Sync;

/// Tells an app where to cut its graph.
pub(crate) struct RepartitionSpec {
    pub(crate) name: Arc<str>,
    pub(crate) halves: Box<Halves>,
}

/// Marks the sink that a cut leaves.
pub(crate) struct RepartitionOutput(pub(crate) Arc<str>);

/// Marks the source that a cut leaves.
pub(crate) struct RepartitionInput(pub(crate) Arc<str>, pub(crate) Check);

pub(super) fn node<K: Key, V: Stored>(
    name: &str,
    key_of: impl Fn(&V) -> K + Send + Sync + 'static,
) -> Node {
    let key_of = Arc::new(key_of);
    let sender_key_of = key_of.clone();
    let halves =
        move |topic: &Arc<str>| (sink(topic, sender_key_of.clone()), source::<K, V>(topic));
    Node::flow("key_by", move |upstream, guard| InPlace { upstream, key_of: key_of.clone(), guard })
        .with_extension(Arc::new(RepartitionSpec { name: name.into(), halves: Box::new(halves) }))
}

fn task_of(build: &Build<'_>) -> Arc<TaskHost> {
    build.run().host().expect("only an app cuts a graph")
}

fn sink<K: Key, V: Stored, F>(topic: &Arc<str>, key_of: Arc<F>) -> Node
where
    F: Fn(&V) -> K + Send + Sync + 'static,
{
    let marker = Arc::new(RepartitionOutput(topic.clone()));
    let topic = topic.clone();
    let node = Node::new("key_by", move |build| {
        let task = task_of(build);
        let sender = Sender {
            key_of: key_of.clone(),
            sender: task.partition().0,
            sent_watermark: NO_TIME,
            bytes: Vec::new(),
            element: PhantomData,
        };
        let writer = Writer::new(build.input(), sender, task.outlet(&topic), build.guard());
        build.sink(writer);
        Ok(())
    });
    node.with_extension(marker)
}

fn source<K: Key, V: Stored>(topic: &Arc<str>) -> Node {
    let marker = Arc::new(RepartitionInput(
        topic.clone(),
        Arc::new(|_, value| repartition::read::<K, V>(value).map(drop)),
    ));
    let topic = topic.clone();
    let node = Node::new("key_by", move |build| {
        let assignment = task_of(build).assignment(&topic).expect("the plan lists this input");
        build.output(Reader::new(Receiver::<K, V>(PhantomData), assignment, build));
        Ok(())
    });
    node.with_extension(marker)
}

/// Outside an app there is one task, so every key is already in the right place.
struct InPlace<V, F> {
    upstream: Upstream<V>,
    key_of: Arc<F>,
    guard: Guard,
}

impl<K, V: 'static, F: Fn(&V) -> K + Send + Sync + 'static> Stage for InPlace<V, F> {
    type Out = Keyed<K, V>;

    fn pull(&mut self, cx: &mut Cx) -> Event<Keyed<K, V>> {
        loop {
            let value = next_element!(self.upstream, cx);
            match self.guard.call(cx, || (self.key_of)(&value)) {
                Ok(key) => return Event::Element(keyed(key, value)),
                Err(panic) => or_fail!(self.guard.supervise(panic)),
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}

struct Sender<V, F> {
    key_of: Arc<F>,
    sender: u32,
    sent_watermark: i64,
    bytes: Vec<u8>,
    element: PhantomData<fn(V)>,
}

/// The element's own time travels in the value. Kafka refuses a negative timestamp here.
fn record_timestamp(time: i64) -> i64 {
    time.max(0)
}

impl<K: Key, V: Stored, F: Fn(&V) -> K + Send + Sync + 'static> Encode for Sender<V, F> {
    type In = V;
    type Prepared = V;

    fn prepare(&mut self, value: V) -> V {
        value
    }

    #[inline]
    fn encode(
        &mut self,
        value: &V,
        stamp: &Stamp,
        batcher: &mut Batcher,
    ) -> Result<(), CodecError> {
        let key = (self.key_of)(value);
        self.bytes.clear();
        write_key(&key, &mut self.bytes)?;
        let partition = partition_for_key(&self.bytes, batcher.partitions()).0;
        self.bytes.clear();
        repartition::write_element((stamp.time, stamp.watermark), &key, value, &mut self.bytes)?;
        let timestamp = record_timestamp(stamp.time);
        Ok(batcher.push(partition, timestamp, (None, Some(&self.bytes)), [].into_iter())?)
    }

    /// Every receiver needs the watermark, including those that got no element.
    fn before_barrier(&mut self, watermark: i64, batcher: &mut Batcher) -> Result<(), Error> {
        if watermark <= self.sent_watermark {
            return Ok(());
        }
        self.sent_watermark = watermark;
        self.bytes.clear();
        repartition::write_watermark(
            &SenderWatermark { sender: self.sender, watermark },
            &mut self.bytes,
        );
        let timestamp = record_timestamp(watermark.min(Timestamp::now().as_millis()));
        (0..batcher.partitions()).try_for_each(|partition| {
            batcher.push(partition, timestamp, (None, Some(&self.bytes)), [].into_iter())
        })
    }
}

struct Receiver<K, V>(PhantomData<fn() -> (K, V)>);

impl<K: Key, V: Stored> Decode for Receiver<K, V> {
    type Out = Keyed<K, V>;

    #[inline]
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        watermarks: &mut [i64],
        stamp: &mut Stamp,
    ) -> Result<Option<Keyed<K, V>>, CodecError> {
        match repartition::read(record.value.unwrap_or_default())? {
            Message::Element { time, watermark, key, value } => {
                (stamp.time, stamp.watermark) = (time, watermark);
                Ok(Some(keyed(key, value)))
            }
            Message::Watermark(SenderWatermark { sender, watermark }) => {
                let latest = watermarks.get_mut(sender as usize).ok_or_else(|| {
                    let problem = "the app's input has gained partitions; restart this instance";
                    Error::new(ErrorKind::Invalid, problem)
                })?;
                *latest = watermark.max(*latest);
                Ok(None)
            }
        }
    }
}
