//! A sink that chooses a topic for each record.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures::FutureExt;
use millstream_core::host::sink_from_node;
use millstream_core::host::{Barrier, Cx, Event, Guard, Node, Stage, Stamp, Upstream};
use millstream_core::{Error, ErrorKind, Sink, or_fail};
use wildmatch::WildMatch;

use super::encode::RecordEncoder;
use super::{Batcher, Encode, outlet_for};
use crate::codec::{CodecError, CodecWait, Setback, record_failure};
use crate::topic::Format;
use crate::{Log, NewRecord};

/// Each has batches and a producer of its own.
const MAX_TOPICS: usize = 1000;

/// Tells an app which topics a routed sink may write to.
pub struct RoutedOutput(pub Arc<str>);

impl RoutedOutput {
    /// Whether `topic` is one of them.
    pub fn covers(&self, topic: &str) -> bool {
        WildMatch::new(&self.0).matches(topic)
    }
}

pub(crate) fn routed_sink<T, K: Send + 'static, V: Send + 'static>(
    log: &Log,
    pattern: &Arc<str>,
    format: Format<K, V>,
    route: impl Fn(&T) -> String + Send + Sync + 'static,
) -> Sink<T>
where
    T: Into<NewRecord<K, V>> + Send + 'static,
{
    let (log, route) = (log.clone(), Arc::new(route));
    let allowed = Arc::new(RoutedOutput(pattern.clone()));
    let extension = allowed.clone();
    let node = Node::sink("routed_sink", move |upstream, guard| Router {
        upstream,
        route: route.clone(),
        encoder: RecordEncoder::new(format.clone(), T::into),
        log: log.clone(),
        allowed: allowed.clone(),
        batchers: HashMap::new(),
        passed: Barrier::default(),
        waiting: None,
        guard,
    });
    sink_from_node(node.with_extension(extension))
}

struct Router<E: Encode, F> {
    upstream: Upstream<E::In>,
    route: Arc<F>,
    encoder: E,
    log: Log,
    allowed: Arc<RoutedOutput>,
    batchers: HashMap<String, Batcher>,
    passed: Barrier,
    waiting: Option<Work<E::Prepared>>,
    guard: Guard,
}

enum Work<P> {
    Write {
        topic: String,
        record: P,
        stamp: Stamp,
        codec: Option<CodecWait>,
    },
    /// Before forwarding this barrier, or else completing.
    Flush(Option<Barrier>),
}

impl<E: Encode<In: 'static>, F: Fn(&E::In) -> String> Router<E, F> {
    fn accept(&mut self, element: E::In, cx: &Cx) -> Result<Work<E::Prepared>, Error> {
        let (topic, record) =
            Guard::catch(|| ((self.route)(&element), self.encoder.prepare(element)))?;
        if !self.batchers.contains_key(&topic) {
            self.check(&topic)?;
            let mut batcher = Batcher::new(outlet_for(cx.run(), &self.log, &topic.as_str().into()));
            // Tells it which commit is under way.
            _ = batcher.poll_flush(Some(self.passed), &mut cx.task());
            self.batchers.insert(topic.clone(), batcher);
        }
        Ok(Work::Write { topic, record, stamp: cx.stamp, codec: None })
    }

    fn check(&self, topic: &str) -> Result<(), Error> {
        let pattern = &self.allowed.0;
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !self.allowed.covers(topic) || topic.len() > 249 || !topic.chars().all(is_legal) {
            let problem = format!("{topic:.260?} is not a topic name that matches {pattern}");
            Err(Error::new(ErrorKind::Invalid, problem))
        } else if self.batchers.len() == MAX_TOPICS {
            let problem = format!("records go to more than {MAX_TOPICS} topics; route to fewer");
            Err(Error::new(ErrorKind::LimitExceeded, problem))
        } else {
            Ok(())
        }
    }

    fn poll_work(&mut self, work: &mut Work<E::Prepared>, cx: &mut Cx) -> Poll<Result<(), Error>> {
        let (topic, record, stamp, codec) = match work {
            Work::Write { topic, record, stamp, codec } => (topic, record, stamp, codec),
            Work::Flush(barrier) => {
                let mut flushed = Poll::Ready(Ok(()));
                for batcher in self.batchers.values_mut() {
                    if batcher.poll_flush(*barrier, &mut cx.task())?.is_pending() {
                        flushed = Poll::Pending;
                    }
                }
                return flushed;
            }
        };
        let batcher = self.batchers.get_mut(topic).expect("it was opened with the record");
        loop {
            if let Some(wait) = codec {
                // A codec may ask again and again for a wait that is already over.
                if !cx.spend() {
                    return Poll::Pending;
                }
                ready!(wait.poll_unpin(&mut cx.task()))?;
                *codec = None;
            }
            ready!(batcher.poll_ready(&mut cx.task()))?;
            let failure = match Guard::catch(|| self.encoder.encode(record, stamp, batcher)) {
                Ok(Ok(())) => return Poll::Ready(Ok(())),
                Ok(Err(CodecError(Setback::Wait(wait)))) => {
                    *codec = Some(wait);
                    continue;
                }
                Ok(Err(CodecError(Setback::Failed(cause)))) => record_failure(cause),
                Err(panic) => panic,
            };
            return Poll::Ready(self.guard.supervise(self.guard.locate(cx, stamp, failure)));
        }
    }
}

impl<E: Encode<In: 'static>, F> Stage for Router<E, F>
where
    F: Fn(&E::In) -> String + Send + Sync + 'static,
{
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            if let Some(mut work) = self.waiting.take() {
                let Poll::Ready(done) = self.poll_work(&mut work, cx) else {
                    self.waiting = Some(work);
                    return Event::Pending;
                };
                or_fail!(done.map_err(|error| self.guard.blame(error)));
                if let Work::Flush(barrier) = work {
                    self.passed = barrier.unwrap_or(self.passed);
                    return barrier.map_or(Event::Done, Event::Barrier);
                }
            }
            match self.upstream.pull(cx) {
                Event::Element(element) => match self.accept(element, cx) {
                    Ok(work) => self.waiting = Some(work),
                    Err(error) => {
                        or_fail!(self.guard.supervise(self.guard.locate(cx, &cx.stamp, error)));
                    }
                },
                Event::Watermark(_) => {}
                Event::Barrier(barrier) => self.waiting = Some(Work::Flush(Some(barrier))),
                Event::Done => {
                    self.upstream.cancel();
                    self.waiting = Some(Work::Flush(None));
                }
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => return Event::Pending,
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        for batcher in self.batchers.values_mut() {
            batcher.progress(&mut cx.task()).map_err(|error| self.guard.blame(error))?;
        }
        self.upstream.progress(cx)
    }
}
