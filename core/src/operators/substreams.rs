//! Operators that cut a stream into sources, each of which can run once.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::flat_map::flat_map;
use crate::blueprint::{Chain, Node, TimeEffect};
use crate::bridges::pipe::{End, Writer, pipe};
use crate::runtime::{Cx, Event, Guard, Stage, Timer, Upstream};
use crate::{Error, ErrorKind, Source};

/// Elements that wait in one substream.
const SUBSTREAM_ELEMENTS: usize = 16;

/// The most substreams that can be open at once.
const MAX_SUBSTREAMS: usize = 1 << 16;

/// How long a substream that nobody runs may outlive the stream that emitted it.
const START_TIMEOUT: Duration = Duration::from_secs(5);

const NOT_DURABLE: &str = "barriers do not enter substreams; use `key_by` and windows";

operators!(
    /// Emits a key and a substream for each distinct `key`. Shape the substreams with `map`, and
    /// join them with [`merge_substreams`](Self::merge_substreams).
    ///
    /// Once a substream has cancelled, later elements with its key are discarded, and the key
    /// still counts. Running fewer substreams at a time than there are keys can deadlock.
    ///
    /// - **Backpressures** when any substream does.
    /// - **Fails** at one key more than `max_substreams`, which is at most 65,536.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sums = Source::from_iter(1..=5)
    ///     .group_by(2, |n| n % 2)
    ///     .map(|(parity, numbers)| numbers.fold(0, |sum, n| sum + n).map(move |sum| (parity, sum)))
    ///     .merge_substreams();
    /// let mut sums = testkit::collect(sums);
    /// sums.sort();
    /// assert_eq!(sums, [(0, 6), (1, 9)]);
    /// ```
    pub fn group_by<K: Hash + Eq + Clone + Send + 'static>(
        self,
        max_substreams: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Out![(K, Source<T>)] {
        let limits = Limits { max_substreams, recreates: false };
        self.then(cutting("group_by", limits, move |x| (key(x), Cut::None), |k, sub| (k, sub)))
    }

    /// Like [`group_by`](Self::group_by), but a key whose substream has cancelled is forgotten,
    /// and its next element starts a new one.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let pairs = Source::from_iter(1..=4).group_by_recreating(1, |_| "same key");
    /// let sums = pairs.map(|(_, numbers)| numbers.take(2).reduce(|a, b| a + b));
    /// assert_eq!(testkit::collect(sums.merge_substreams()), [3, 7]);
    /// ```
    pub fn group_by_recreating<K: Hash + Eq + Clone + Send + 'static>(
        self,
        max_substreams: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Out![(K, Source<T>)] {
        let (limits, place) =
            (Limits { max_substreams, recreates: true }, move |x: &T| (key(x), Cut::None));
        self.then(cutting("group_by_recreating", limits, place, |k, sub| (k, sub)))
    }

    /// Starts a new substream at each element for which `starts` is true. If one cancels, the rest
    /// of its elements are discarded.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let runs = Source::from_iter([0, 1, 0, 2]).split_when(|&n| n == 0);
    /// assert_eq!(testkit::collect(runs.flat_map_concat(|run| run.grouped(9))), [[0, 1], [0, 2]]);
    /// ```
    pub fn split_when(
        self,
        starts: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Out![Source<T>] {
        let place = move |x: &T| ((), if starts(x) { Cut::Before } else { Cut::None });
        self.then(cutting("split_when", ONE_AT_A_TIME, place, |(), sub| sub))
    }

    /// Like [`split_when`](Self::split_when), but the element ends its substream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let runs = Source::from_iter([1, 0, 2, 0]).split_after(|&n| n == 0);
    /// assert_eq!(testkit::collect(runs.flat_map_concat(|run| run.grouped(9))), [[1, 0], [2, 0]]);
    /// ```
    pub fn split_after(self, ends: impl Fn(&T) -> bool + Send + Sync + 'static) -> Out![Source<T>] {
        let place = move |x: &T| ((), if ends(x) { Cut::After } else { Cut::None });
        self.then(cutting("split_after", ONE_AT_A_TIME, place, |(), sub| sub))
    }

    /// Emits one pair: the first `len` elements, or all if there are fewer, and a source of the
    /// rest. That source fails unless it is run within five seconds.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let rows = Source::from_iter(["name", "ann", "bo"]).prefix_and_tail(1);
    /// let labelled = rows.flat_map_concat(|(header, rows)| rows.map(move |row| (header[0], row)));
    /// assert_eq!(testkit::collect(labelled), [("name", "ann"), ("name", "bo")]);
    /// ```
    pub fn prefix_and_tail(self, len: usize) -> Out![(Vec<T>, Source<T>)] {
        let stage =
            move |upstream, guard| Prefix::<T> { upstream, len, prefix: Some(Vec::new()), guard };
        let node = Node::flow("prefix_and_tail", stage);
        self.then(node.refused_when_durable(NOT_DURABLE).with_time(TimeEffect::Clears))
    }

    /// Runs all the sources that this stream emits at once, up to 65,536, and emits their elements
    /// as they come.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sources = Source::from_iter([1, 2]).map(Source::single);
    /// assert_eq!(testkit::collect(sources.merge_substreams()), [1, 2]);
    /// ```
    #[doc(alias = "flatten")]
    pub fn merge_substreams<U: Send + 'static>(self) -> Out![U]
    where
        T: Into<Source<U>>,
    {
        let node = flat_map::<T, U>("merge_substreams", MAX_SUBSTREAMS, |sub| sub.into().fragment);
        self.then(node.refused_when_durable(NOT_DURABLE))
    }
);

/// Whether an element's substream ends next to it.
#[derive(PartialEq)]
enum Cut {
    None,
    Before,
    After,
}

#[derive(Clone, Copy)]
struct Limits {
    max_substreams: usize,
    recreates: bool,
}

const ONE_AT_A_TIME: Limits = Limits { max_substreams: 1, recreates: false };

type Place<T, K> = dyn Fn(&T) -> (K, Cut) + Send + Sync;

fn cutting<T: Send + 'static, K: Hash + Eq + Clone + Send + 'static, O: Send + 'static>(
    operator: &'static str,
    limits: Limits,
    place: impl Fn(&T) -> (K, Cut) + Send + Sync + 'static,
    announce: fn(K, Source<T>) -> O,
) -> Node {
    let place: Arc<Place<T, K>> = Arc::new(place);
    Node::new(operator, move |build| {
        let (outer, announced) = pipe(1);
        let outer = Some((outer.in_run(build.run()), announce));
        let pump = Pump::new(build.input(), place.clone(), outer, limits, build.guard());
        build.send_across(pump);
        build.output(announced);
        Ok(())
    })
    .require(
        (1..=MAX_SUBSTREAMS).contains(&limits.max_substreams),
        "`max_substreams` must be from 1 to 65,536",
    )
    .refused_when_durable(NOT_DURABLE)
    .with_time(TimeEffect::Clears)
}

/// Where new substreams are announced, and in what form.
type Outer<T, K, O> = (Writer<O>, fn(K, Source<T>) -> O);

/// Fills the substreams. It is a chain of its own, since they can outlive the stream of them.
struct Pump<T, K, O> {
    upstream: Upstream<T>,
    place: Arc<Place<T, K>>,
    outer: Option<Outer<T, K, O>>,
    substreams: HashMap<K, Writer<T>>,
    unplaced: Option<(T, K, Cut)>,
    limits: Limits,
    start_deadline: Timer,
    failure: Option<Error>,
    guard: Guard,
}

impl<T: Send + 'static, K: Hash + Eq + Clone, O> Pump<T, K, O> {
    fn new(
        upstream: Upstream<T>,
        place: Arc<Place<T, K>>,
        outer: Option<Outer<T, K, O>>,
        limits: Limits,
        guard: Guard,
    ) -> Self {
        let (substreams, unplaced, start_deadline, failure) = Default::default();
        Self {
            upstream,
            place,
            outer,
            substreams,
            unplaced,
            limits,
            start_deadline,
            failure,
            guard,
        }
    }

    fn open(&mut self, key: K, cx: &Cx) -> Source<T> {
        // What waits in a substream that cancels is lost, so one that may come back holds the least.
        let (writer, reader) = pipe(if self.limits.recreates { 1 } else { SUBSTREAM_ELEMENTS });
        self.substreams.insert(key, writer.in_run(cx.run()));
        reader.into_source("substream")
    }

    /// Whether anyone can still receive an element.
    fn is_wanted(&mut self, cx: &Cx) -> bool {
        let is_gone = |room| matches!(room, Poll::Ready(Err(_)));
        if self.outer.take_if(|(outer, _)| is_gone(outer.poll_room(&cx.task()))).is_some() {
            self.start_deadline.set_after(START_TIMEOUT);
        }
        if self.start_deadline.fired(cx) {
            let problem = "this substream was not run within 5 s of the end of its stream; \
                           run it inside that stream, with `flat_map_concat`";
            let error = self.guard.blame(Error::new(ErrorKind::TimedOut, problem));
            let unread = self.substreams.extract_if(|_, substream| !substream.is_read());
            unread.for_each(|(_, substream)| substream.finish(Err(error.clone())));
        }
        self.outer.is_some() || !self.substreams.values().all(|s| is_gone(s.poll_room(&cx.task())))
    }

    /// Waits until the key's substream has room. Gives `false` if its elements are discarded.
    fn poll_substream(&mut self, key: &K, cx: &Cx) -> Poll<Result<bool, Error>> {
        match self.substreams.get(key).map(|substream| substream.poll_room(&cx.task())) {
            Some(Poll::Ready(Err(_))) if self.limits.recreates => drop(self.substreams.remove(key)),
            Some(room) => return room.map(|room| Ok(room.is_ok())),
            None => {}
        }
        let Some((outer, announce)) = &self.outer else { return Poll::Ready(Ok(false)) };
        let (announce, max) = (*announce, self.limits.max_substreams);
        if std::task::ready!(outer.poll_room(&cx.task())).is_err() {
            return Poll::Ready(Ok(false));
        }
        if self.limits.recreates && self.substreams.len() == max {
            self.substreams.retain(|_, substream| substream.reader_end().is_none());
        }
        if self.substreams.len() == max {
            let problem = format!("there are more than {max} keys; raise `max_substreams`");
            return Poll::Ready(Err(self
                .guard
                .blame(Error::new(ErrorKind::LimitExceeded, problem))));
        }
        let announcement = announce(key.clone(), self.open(key.clone(), cx));
        self.outer.iter().zip([announcement]).for_each(|((outer, _), new)| outer.push(new));
        Poll::Ready(Ok(true))
    }

    fn end_substreams(&mut self, end: &End) {
        self.substreams.drain().for_each(|(_, substream)| substream.finish(end.clone()));
    }

    fn pump(&mut self, cx: &mut Cx) -> Poll<End> {
        while self.is_wanted(cx) {
            if let Some((element, key, cut)) = self.unplaced.take() {
                match self.poll_substream(&key, cx)? {
                    Poll::Ready(true) => self.substreams[&key].push(element),
                    Poll::Ready(false) => {}
                    Poll::Pending => {
                        self.unplaced = Some((element, key, cut));
                        return Poll::Pending;
                    }
                }
                if cut == Cut::After {
                    self.end_substreams(&Ok(()));
                    continue;
                }
            }
            match self.upstream.pull(cx) {
                Event::Element(element) => match self.guard.call(cx, || (self.place)(&element)) {
                    Ok((key, cut)) => {
                        if cut == Cut::Before {
                            self.end_substreams(&Ok(()));
                        }
                        self.unplaced = Some((element, key, cut));
                    }
                    Err(panic) => self.guard.supervise(panic)?,
                },
                Event::Watermark(_) | Event::Barrier(_) => {}
                Event::Done => break,
                Event::Failed(error) => return Poll::Ready(Err(error)),
                Event::Pending => return Poll::Pending,
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Send + 'static, K: Hash + Eq + Clone + Send + 'static, O: Send + 'static> Stage
    for Pump<T, K, O>
{
    type Out = ();

    /// A failure goes down the pipes, where it can be recovered from.
    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        let failure = self.failure.take().map(|error| Poll::Ready(Err(error)));
        let Poll::Ready(end) = failure.unwrap_or_else(|| self.pump(cx)) else {
            return Event::Pending;
        };
        self.end_substreams(&end);
        if let Some((outer, _)) = &self.outer {
            outer.finish(end);
        }
        Event::Done
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if self.failure.is_none()
            && let Err(error) = self.upstream.progress(cx)
        {
            self.failure = Some(error);
            cx.pull_again();
        }
        Ok(())
    }
}

struct Prefix<T> {
    upstream: Upstream<T>,
    len: usize,
    /// `None` once it is emitted.
    prefix: Option<Vec<T>>,
    guard: Guard,
}

impl<T: Send + 'static> Stage for Prefix<T> {
    type Out = (Vec<T>, Source<T>);

    fn pull(&mut self, cx: &mut Cx) -> Event<Self::Out> {
        let Some(prefix) = &mut self.prefix else { return Event::Done };
        while prefix.len() < self.len {
            match self.upstream.pull(cx) {
                Event::Element(element) => prefix.push(element),
                Event::Watermark(_) | Event::Barrier(_) => {}
                Event::Done => {
                    self.upstream.cancel();
                    break;
                }
                Event::Failed(error) => return Event::Failed(error),
                Event::Pending => return Event::Pending,
            }
        }
        let rest = std::mem::replace(&mut self.upstream, Upstream::finished());
        let place = Arc::new(|_: &T| ((), Cut::None));
        let mut pump = Pump::<T, (), ()>::new(rest, place, None, ONE_AT_A_TIME, self.guard.clone());
        let tail = pump.open((), cx);
        pump.start_deadline.set_after(START_TIMEOUT);
        cx.drive_aside(pump);
        cx.stamp = crate::runtime::Stamp::NONE;
        Event::Element((self.prefix.take().unwrap_or_default(), tail))
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
