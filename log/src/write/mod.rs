//! Topics as sinks.

mod batcher;
mod encode;
mod flow;
mod outlet;
mod routed;
mod writer;

use std::sync::Arc;

pub use batcher::{Batcher, Layout, Outlet};
pub(crate) use encode::Partitioner;
pub use flow::Appended;
pub(crate) use flow::flow;
use millstream_core::Sink;
use millstream_core::host::{Node, Run, sink_from_node};
pub use outlet::open_for_writing;
pub use routed::RoutedOutput;
pub(crate) use routed::routed_sink;
pub use writer::{Encode, Writer};

use self::encode::RecordEncoder;
use self::outlet::ProducerOutlet;
use crate::host::Hosted;
use crate::read::Selector;
use crate::topic::Format;
use crate::{Log, NewRecord};

const ONE_TOPIC: &str = "a pattern is not one topic; name the topic, or use `routed_sink`";

/// Tells an app which topic a sink writes to.
pub struct TopicOutput(pub Arc<str>);

pub(crate) fn sink<T: Send + 'static, K: Send + 'static, V: Send + 'static>(
    operator: &'static str,
    log: &Log,
    selector: &Selector,
    format: Format<K, V>,
    to_record: impl Fn(T) -> NewRecord<K, V> + Copy + Send + Sync + 'static,
) -> Sink<T> {
    let (log, topic) = (log.clone(), selector.text().clone());
    let node = Node::new(operator, move |build| {
        let outlet = outlet_for(build.run(), &log, &topic);
        let encoder = RecordEncoder::new(format.clone(), to_record);
        let writer = Writer::new(build.input(), encoder, outlet, build.guard());
        build.sink(writer);
        Ok(())
    });
    let output = Arc::new(TopicOutput(selector.text().clone()));
    sink_from_node(node.require(!selector.is_pattern(), ONE_TOPIC).with_extension(output))
}

fn outlet_for(run: &Run, log: &Log, topic: &Arc<str>) -> Box<dyn Outlet> {
    let of_task = run.host::<Hosted>().map(|task| task.0.clone().outlet(topic));
    of_task.unwrap_or_else(|| direct_outlet(log, topic))
}

/// A way into `topic` that is outside any transaction.
pub fn direct_outlet(log: &Log, topic: &Arc<str>) -> Box<dyn Outlet> {
    Box::new(ProducerOutlet::new(log.clone(), topic.clone()))
}
