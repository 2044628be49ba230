//! Moves elements between tasks. An app cuts its graph here, into a sink and a source of a
//! repartition topic.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;

use millstream_client::partition_for_key;
use millstream_core::host::{Build, Cx, Event, Guard, NO_TIME, Node, Stage, Stamp, Upstream};
use millstream_core::{Error, ErrorKind, next_element, or_fail};
use millstream_log::host::CodecError;
use millstream_log::host::{Batcher, Decode, Encode, KeyFormat, Reader, TaskIo, Times, Writer};
use millstream_log::{Codec, Timestamp};
use millstream_protocol::batch::RecordRef;
use tokio::time::Instant;

use super::{Key, Stored};
use crate::engine::Turn;
use crate::format::repartition::{self, Message, SenderWatermark};
use crate::format::state::write_key;
use crate::plan::Check;
use crate::task::TaskHost;

/// Makes the sink and the source of a repartition topic, given its name and how to hash its keys.
type Halves = dyn Fn(&Arc<str>, Option<&KeyFormat>) -> (Node, Node) + Send + Sync;

/// Tells an app where to cut its graph.
pub(crate) struct RepartitionSpec {
    pub(crate) name: Arc<str>,
    /// The type of the keys that choose the partition. `None` if elements name their task.
    pub(crate) key_type: Option<TypeId>,
    pub(crate) halves: Box<Halves>,
}

/// Marks the sink that a cut leaves.
pub(crate) struct RepartitionOutput(pub(crate) Arc<str>);

/// Marks the source that a cut leaves.
pub(crate) struct RepartitionInput {
    pub(crate) topic: Arc<str>,
    pub(crate) check: Check,
    pub(crate) turn: Turn,
}

/// Where the elements of an exchange go.
pub(crate) enum Route<V> {
    ByKey,
    /// By key, to a task that answers them.
    Questions,
    /// Back to the task that asked.
    Answers(fn(&V) -> u32),
}

/// An exchange of the keys and values that `split` makes, which `join` puts together again.
pub(super) fn node<In: 'static, K: Key, V: Stored, Out: Send + 'static>(
    (operator, name): (&'static str, &str),
    route: Route<V>,
    split: impl Fn(In) -> (K, V) + Send + Sync + 'static,
    join: impl Fn(K, V) -> Out + Copy + Send + Sync + 'static,
) -> Node {
    let (turn, task_of) = match route {
        Route::ByKey => (Turn::Stream, None),
        Route::Questions => (Turn::Free, None),
        Route::Answers(task_of) => (Turn::Free, Some(task_of)),
    };
    let split = Arc::new(split);
    let sender_split = split.clone();
    let halves = move |topic: &Arc<str>, keys: Option<&KeyFormat>| {
        let address = match (task_of, keys.and_then(KeyFormat::codec)) {
            (Some(task_of), _) => Address::Task(task_of),
            (None, Some(codec)) => Address::Codec(codec),
            (None, None) => Address::OwnBytes,
        };
        (sink(operator, topic, sender_split.clone(), address), source(operator, topic, turn, join))
    };
    let key_type = task_of.is_none().then(TypeId::of::<K>);
    let spec = RepartitionSpec { name: name.into(), key_type, halves: Box::new(halves) };
    Node::flow(operator, move |upstream, guard| InPlace {
        upstream,
        split: split.clone(),
        join,
        guard,
    })
    .with_extension(Arc::new(spec))
}

/// What chooses an element's partition.
enum Address<K, V> {
    OwnBytes,
    /// The key codec of a topic that the elements are to meet.
    Codec(Arc<dyn Codec<K>>),
    Task(fn(&V) -> u32),
}

/// The partition of `key` among `partitions`. `bytes` is scratch space.
#[inline]
pub(crate) fn partition_of<K: Key>(
    key: &K,
    codec: Option<&dyn Codec<K>>,
    partitions: u32,
    bytes: &mut Vec<u8>,
) -> Result<u32, CodecError> {
    bytes.clear();
    match codec {
        Some(codec) => codec.encode(key, bytes)?,
        None => write_key(key, bytes)?,
    }
    Ok(partition_for_key(bytes, partitions).0)
}

fn task_of(build: &Build<'_>) -> Arc<TaskHost> {
    build.run().host().expect("only an app cuts a graph")
}

fn sink<In: 'static, K: Key, V: Stored, F: Fn(In) -> (K, V) + Send + Sync + 'static>(
    operator: &'static str,
    topic: &Arc<str>,
    split: Arc<F>,
    address: Address<K, V>,
) -> Node {
    let marker = Arc::new(RepartitionOutput(topic.clone()));
    let (topic, address) = (topic.clone(), Arc::new(address));
    let node = Node::new(operator, move |build| {
        let task = task_of(build);
        let sender = Sender {
            split: split.clone(),
            address: address.clone(),
            inputs: task.inputs_feeding(&topic),
            sent_watermark: NO_TIME,
            // The task's last run may have said so.
            said_idle: task.can_idle(),
            said_idle_at: None,
            task: task.clone(),
            bytes: Vec::new(),
            element: PhantomData,
        };
        let writer =
            Writer::new(build.input(), sender, task.internal_outlet(&topic), build.guard());
        build.sink(writer);
        Ok(())
    });
    node.with_extension(marker)
}

fn source<K: Key, V: Stored, Out: Send + 'static>(
    operator: &'static str,
    topic: &Arc<str>,
    turn: Turn,
    join: impl Fn(K, V) -> Out + Copy + Send + Sync + 'static,
) -> Node {
    let check = Arc::new(|_: &[u8], value: &[u8]| repartition::read::<K, V>(value).map(drop));
    let marker = Arc::new(RepartitionInput { topic: topic.clone(), check, turn });
    let topic = topic.clone();
    let node = Node::new(operator, move |build| {
        let assignment = task_of(build).assignment(&topic).expect("the plan lists this input");
        build.output(Reader::new(Receiver(join, PhantomData), assignment, build));
        Ok(())
    });
    node.with_extension(marker)
}

/// Outside an app there is one task, so every key is already in the right place.
struct InPlace<In, F, J> {
    upstream: Upstream<In>,
    split: Arc<F>,
    join: J,
    guard: Guard,
}

impl<In: 'static, K, V, Out, F, J> Stage for InPlace<In, F, J>
where
    F: Fn(In) -> (K, V) + Send + Sync + 'static,
    J: Fn(K, V) -> Out + Send + 'static,
{
    type Out = Out;

    fn pull(&mut self, cx: &mut Cx) -> Event<Out> {
        loop {
            let element = next_element!(self.upstream, cx);
            match self.guard.call(cx, || (self.split)(element)) {
                Ok((key, value)) => return Event::Element((self.join)(key, value)),
                Err(panic) => or_fail!(self.guard.supervise(panic)),
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}

struct Sender<In, K, V, F> {
    split: Arc<F>,
    address: Arc<Address<K, V>>,
    task: Arc<TaskHost>,
    /// The task's inputs whose elements can get here.
    inputs: Vec<usize>,
    sent_watermark: i64,
    said_idle: bool,
    said_idle_at: Option<Instant>,
    bytes: Vec<u8>,
    element: PhantomData<fn(In)>,
}

/// The element's own time travels in the value. Kafka refuses a negative timestamp here.
fn record_timestamp(time: i64) -> i64 {
    time.max(0)
}

impl<In, K, V, F> Sender<In, K, V, F> {
    /// Every receiver needs the watermark, including those that got no element.
    fn announce(&mut self, idle: bool, batcher: &mut Batcher) -> Result<(), Error> {
        let (sender, watermark) = (self.task.partition().0, self.sent_watermark);
        (self.said_idle, self.said_idle_at) = (idle, idle.then(Instant::now));
        self.bytes.clear();
        repartition::write_watermark(&SenderWatermark { sender, watermark, idle }, &mut self.bytes);
        let timestamp = record_timestamp(watermark.min(Timestamp::now().as_millis()));
        (0..batcher.partitions()).try_for_each(|partition| {
            batcher.push(partition, timestamp, (None, Some(&self.bytes)), [].into_iter())
        })
    }
}

impl<In: 'static, K: Key, V: Stored, F> Encode for Sender<In, K, V, F>
where
    F: Fn(In) -> (K, V) + Send + Sync + 'static,
{
    type In = In;
    type Prepared = (K, V);

    #[inline]
    fn prepare(&mut self, element: In) -> (K, V) {
        (self.split)(element)
    }

    #[inline]
    fn encode(
        &mut self,
        (key, value): &(K, V),
        stamp: &Stamp,
        batcher: &mut Batcher,
    ) -> Result<(), CodecError> {
        if self.said_idle {
            self.announce(false, batcher)?;
        }
        let (partitions, bytes) = (batcher.partitions(), &mut self.bytes);
        let partition = match &*self.address {
            Address::OwnBytes => partition_of(key, None, partitions, bytes)?,
            Address::Codec(codec) => partition_of(key, Some(&**codec), partitions, bytes)?,
            Address::Task(task_of) => task_of(value) % partitions,
        };
        bytes.clear();
        repartition::write_element((stamp.time, stamp.watermark), key, value, bytes)?;
        let timestamp = record_timestamp(stamp.time);
        Ok(batcher.push(partition, timestamp, (None, Some(bytes)), [].into_iter())?)
    }

    /// Idleness is repeated, because a receiver forgets it when it restarts. Doing so at every
    /// barrier would have tasks that feed each other commit without end.
    fn before_barrier(&mut self, watermark: i64, batcher: &mut Batcher) -> Result<(), Error> {
        let idle = self.task.were_idle(&self.inputs);
        let last_said = self.said_idle_at.zip(self.task.idle_after());
        let is_recent = last_said.is_some_and(|(at, timeout)| at.elapsed() < timeout / 2);
        if watermark > self.sent_watermark || if idle { !is_recent } else { self.said_idle } {
            self.sent_watermark = watermark.max(self.sent_watermark);
            self.announce(idle, batcher)?;
        }
        Ok(())
    }
}

struct Receiver<K, V, J>(J, PhantomData<fn() -> (K, V)>);

impl<K: Key, V: Stored, Out: Send, J: Fn(K, V) -> Out + Send + 'static> Decode
    for Receiver<K, V, J>
{
    type Out = Out;

    #[inline]
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<Out>, CodecError> {
        match repartition::read(record.value.unwrap_or_default())? {
            Message::Element { time, watermark, key, value } => {
                (stamp.time, stamp.watermark) = (time, watermark);
                Ok(Some((self.0)(key, value)))
            }
            Message::Watermark(SenderWatermark { sender, watermark, idle }) => {
                let latest = times.watermarks.get_mut(sender as usize).ok_or_else(|| {
                    let problem = "the app's input has gained partitions; restart this instance";
                    Error::new(ErrorKind::Invalid, problem)
                })?;
                (*latest, times.idle[sender as usize]) = (watermark.max(*latest), idle);
                Ok(None)
            }
        }
    }
}
