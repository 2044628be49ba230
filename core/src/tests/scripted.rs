//! A source and a sink through which tests see barriers, watermarks and stamps.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::host::*;
use crate::{Error, Sink, Source};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Seen<T> {
    /// An element and the offset in its stamp.
    Element(T, u64),
    Watermark(i64),
    Barrier(u64),
}

/// Plays `script` as partition 0 of the topic `script`, then completes.
pub(super) fn play<T: Clone + Send + Sync + 'static>(script: Vec<Seen<T>>) -> Source<T> {
    source_from_node(Node::new("script", move |build| {
        let input = build.run().input(&"script".into(), 0);
        build.output(Play { script: script.clone().into(), input });
        Ok(())
    }))
}

struct Play<T> {
    script: VecDeque<Seen<T>>,
    input: InputId,
}

impl<T: Send + 'static> Stage for Play<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        match self.script.pop_front() {
            Some(Seen::Element(element, offset)) => {
                cx.stamp = Stamp { input: Some(self.input), offset, ..Stamp::NONE };
                Event::Element(element)
            }
            Some(Seen::Watermark(time)) => Event::Watermark(time),
            Some(Seen::Barrier(id)) => Event::Barrier(Barrier(id)),
            None => Event::Done,
        }
    }

    fn progress(&mut self, _: &mut Cx) -> Result<(), Error> {
        Ok(())
    }
}

pub(super) type Recording<T> = Arc<Mutex<Vec<Seen<T>>>>;

/// A sink, and everything that has reached it.
pub(super) fn record<T: Send + 'static>() -> (Sink<T>, Recording<T>) {
    let recording = Recording::default();
    let seen = recording.clone();
    let node = Node::sink("record", move |upstream, _| Record { upstream, seen: seen.clone() });
    (sink_from_node(node), recording)
}

struct Record<T> {
    upstream: Upstream<T>,
    seen: Recording<T>,
}

impl<T: Send + 'static> Stage for Record<T> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            match self.upstream.pull(cx) {
                Event::Element(value) => {
                    self.seen.lock().push(Seen::Element(value, cx.stamp.offset))
                }
                Event::Watermark(time) => self.seen.lock().push(Seen::Watermark(time)),
                Event::Barrier(barrier) => {
                    self.seen.lock().push(Seen::Barrier(barrier.0));
                    return Event::Barrier(barrier);
                }
                Event::Done => return Event::Done,
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => return Event::Pending,
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
