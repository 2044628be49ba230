//! Gives elements an event time that their source did not.

use std::sync::Arc;

use millstream_core::host::{Cx, Event, Guard, NO_TIME, Node, Stage, TimeEffect, Upstream};
use millstream_core::{Error, next_element, or_fail};
use millstream_log::host::{TimeRules, Times, Watermarker};

use super::Shareable;

pub(super) fn with_watermarks<T: 'static>(
    time_of: impl Fn(&T) -> i64 + Send + Sync + 'static,
    disorder: i64,
) -> Node {
    let time_of = Arc::new(time_of);
    let node = Node::flow("event_time", move |upstream, guard| EventTime {
        timed: AtTime { upstream, time_of: time_of.clone(), guard },
        watermarker: Watermarker::new(TimeRules { disorder, ..TimeRules::default() }),
        times: Times::new(vec![NO_TIME], None),
        emitted_watermark: NO_TIME,
        seen: 0,
    });
    node.with_time(TimeEffect::Sets).refused_when_durable(
        "its watermark would be lost in a crash; set `event_time` on the topic instead",
    )
}

pub(super) fn at_time<T: 'static>(time_of: impl Fn(&T) -> i64 + Send + Sync + 'static) -> Node {
    let time_of = Arc::new(time_of);
    Node::flow("at_time", move |upstream, guard| AtTime {
        upstream,
        time_of: time_of.clone(),
        guard,
    })
    .with_time(TimeEffect::Sets)
}

struct AtTime<T, F> {
    upstream: Upstream<T>,
    time_of: Arc<F>,
    guard: Guard,
}

impl<T: 'static, F: Fn(&T) -> i64 + Shareable> Stage for AtTime<T, F> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        loop {
            let element = next_element!(self.upstream, cx);
            match self.guard.call(cx, || (self.time_of)(&element)) {
                Ok(time) => {
                    cx.stamp.time = time;
                    return Event::Element(element);
                }
                Err(panic) => or_fail!(self.guard.supervise(panic)),
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}

struct EventTime<T, F> {
    timed: AtTime<T, F>,
    watermarker: Watermarker,
    times: Times,
    emitted_watermark: i64,
    seen: u64,
}

impl<T: 'static, F: Fn(&T) -> i64 + Shareable> Stage for EventTime<T, F> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let watermark = self.times.watermarks[0];
        if watermark > self.emitted_watermark {
            self.emitted_watermark = watermark;
            return Event::Watermark(watermark);
        }
        loop {
            match self.timed.pull(cx) {
                // They are on another clock.
                Event::Watermark(_) => {}
                Event::Element(element) => {
                    cx.stamp.watermark = watermark;
                    self.watermarker.observe(cx.stamp.time, self.seen, &mut self.times);
                    self.seen += 1;
                    return Event::Element(element);
                }
                event => return event,
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.timed.progress(cx)
    }
}
