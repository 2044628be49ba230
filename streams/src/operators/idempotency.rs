//! A key for each element that is the same whenever the element is processed again.

use std::sync::Arc;

use foldhash::HashMap;
use millstream_core::host::{Cx, Event, Guard, InputId, Node, Stage, Upstream};
use millstream_core::{Error, ErrorKind, or_fail};

use crate::task::TaskHost;

/// Tells an app that a node needs each record to give the same elements in every replay.
pub(crate) struct NeedsRepeatable(pub(crate) Arc<str>);

pub(super) fn node<T: 'static>(name: &str) -> Node {
    let spec = Arc::new(NeedsRepeatable(name.into()));
    let name = spec.0.clone();
    let node = Node::new("with_idempotency_key", move |build| {
        let task = build.place().and(build.run().host::<TaskHost>());
        let task = task.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "this needs an `App`, and cannot be in a substream")
        })?;
        let (upstream, guard) = (build.input::<T>(), build.guard());
        let (name, prefixes, counts) = (name.clone(), HashMap::default(), HashMap::default());
        build.output(Numbering { upstream, name, task, prefixes, counts, guard });
        Ok(())
    });
    node.with_extension(spec)
}

struct Numbering<T> {
    upstream: Upstream<T>,
    name: Arc<str>,
    task: Arc<TaskHost>,
    prefixes: HashMap<InputId, String>,
    /// The elements so far of each record since the last barrier, which no record spans.
    counts: HashMap<(InputId, u64), u32>,
    guard: Guard,
}

impl<T> Numbering<T> {
    fn next_key(&mut self, cx: &Cx) -> Result<String, Error> {
        let Some(input) = cx.stamp.input else {
            let problem = "this element comes from no record, so nothing identifies it";
            return Err(self.guard.blame(Error::new(ErrorKind::Invalid, problem)));
        };
        let prefix = self.prefixes.entry(input).or_insert_with(|| {
            let origin = cx.run().origin(&cx.stamp).expect("it has an input");
            let (app, topic) = (self.task.app(), self.task.topic_identity(origin.topic()));
            format!("{app}.{}.{topic}.{}", self.name, origin.partition())
        });
        let count = self.counts.entry((input, cx.stamp.offset)).or_default();
        *count += 1;
        Ok(format!("{prefix}.{}.{count}", cx.stamp.offset))
    }
}

impl<T: 'static> Stage for Numbering<T> {
    type Out = (String, T);

    fn pull(&mut self, cx: &mut Cx) -> Event<(String, T)> {
        match self.upstream.pull(cx) {
            Event::Element(element) => Event::Element((or_fail!(self.next_key(cx)), element)),
            Event::Barrier(barrier) => {
                self.counts.clear();
                Event::Barrier(barrier)
            }
            Event::Watermark(watermark) => Event::Watermark(watermark),
            Event::Done => Event::Done,
            Event::Failed(error) => Event::Failed(error),
            Event::Pending => Event::Pending,
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
