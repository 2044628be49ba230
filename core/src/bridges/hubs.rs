//! Fan-in and fan-out to streams that come and go while the hub runs.

use std::sync::Arc;
use std::task::Poll;

use super::lobby::Lobby;
use super::pipe::{Filler, HANDED_OVER, Reader, Writer, pipe};
use crate::blueprint::{Extract, Node, sink_from_node, source_from_node, source_with_handle};
use crate::runtime::{Cx, Event, Guard, Stage, Upstream};
use crate::{Error, ErrorKind, Sink, Source};

const NO_CAPACITY: &str = "capacity must be at least 1";

impl<T: Send + 'static> Source<T, Sink<T>> {
    /// Emits what any number of streams send to its handle, a sink that can be run many times.
    /// Each of them may be `capacity` elements ahead, and they take turns. A producer completes
    /// once the hub has emitted all its elements.
    ///
    /// - **Completes** once every clone of the sink is dropped and every producer has ended.
    /// - **Fails** when a producer does. One that is cancelled just leaves, with what it was ahead.
    /// - **Barrier:** refused in a durable pipeline, on both sides.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let (hub, total) = Source::merge_hub(16).to(Sink::fold(0, |sum, n| sum + n)).start()?;
    /// Source::from_iter([1, 2]).run_with(hub.clone()).await?;
    /// Source::single(10).run_with(hub).await?;
    /// assert_eq!(total.await?, 13);
    /// # Ok::<_, Error>(()) }).unwrap();
    /// ```
    pub fn merge_hub(capacity: usize) -> Self {
        let node = Node::source("merge_hub", move |build| {
            let (lobby, door) = Lobby::new(build, Reader::<T>::close);
            let producer = Node::new("merge_hub", move |build| {
                let (writer, reader) = pipe(capacity);
                door.enter(reader);
                let stage = Filler::new(build, writer).until_drained();
                build.sink(stage);
                Ok(())
            });
            build.handle(sink_from_node::<T>(producer.refused_when_durable(HANDED_OVER)));
            Ok(MergeHub { lobby, next: 0 })
        });
        source_with_handle(node.require(capacity > 0, NO_CAPACITY))
    }
}

struct MergeHub<T> {
    lobby: Lobby<Reader<T>>,
    next: usize,
}

fn unless_cancelled(end: Result<(), Error>) -> Result<(), Error> {
    end.or_else(|error| if error.kind() == ErrorKind::Cancelled { Ok(()) } else { Err(error) })
}

impl<T: Send + 'static> Stage for MergeHub<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let more_can_come = self.lobby.admit();
        let producers = &mut self.lobby.parties;
        cx.poll_source(|cx| {
            for _ in 0..producers.len() {
                let index = self.next % producers.len();
                self.next = index + 1;
                match producers[index].poll_next(&cx.task()) {
                    Poll::Ready(Ok(element)) => return Event::Element(element),
                    Poll::Ready(Err(end)) => {
                        or_fail!(unless_cancelled(end));
                        producers.remove(index);
                        self.next = index;
                    }
                    Poll::Pending => {}
                }
            }
            if more_can_come || !producers.is_empty() { Event::Pending } else { Event::Done }
        })
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.lobby.admit();
        // Without demand nothing else would let go of the producers that have ended.
        let (mut outcome, mut kept) = (Ok(()), 0);
        self.lobby.parties.retain(|producer| {
            match producer.writer_end(&cx.task()).map(unless_cancelled) {
                Some(Ok(())) => {
                    self.next -= usize::from(kept < self.next);
                    cx.pull_again();
                    return false;
                }
                Some(failure) => outcome = failure,
                None => {}
            }
            kept += 1;
            true
        });
        outcome
    }
}

impl<T: Send + 'static> Sink<T, (), Source<T>> {
    /// Sends a clone of each element to every stream that is running its handle, a source that can
    /// be run many times. Each may be `capacity` elements behind. One that starts late misses
    /// what was sent before, and gets the same end.
    ///
    /// - **Backpressures** until `start_after` consumers have come, while there is none, and when
    ///   the slowest does. Give a consumer a dropping `buffer` to keep it from slowing the rest.
    /// - **Cancels** upstream once no consumer is left and every clone of the source is dropped.
    /// - **Barrier:** refused in a durable pipeline, on both sides.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let (hub, _running) = Source::from_iter(1..=3).start_with(Sink::broadcast_hub(16, 2))?;
    /// let (all, count) = (hub.clone().run_with(Sink::collect()), hub.run_with(Sink::count()));
    /// assert_eq!((all.await?, count.await?), (vec![1, 2, 3], 3));
    /// # Ok::<_, Error>(()) }).unwrap();
    /// ```
    pub fn broadcast_hub(capacity: usize, start_after: usize) -> Self
    where
        T: Clone,
    {
        fan_out_hub("broadcast_hub", capacity, start_after, Delivery::ToAll(T::clone))
    }

    /// Like [`broadcast_hub`](Self::broadcast_hub), but sends each element to one consumer.
    /// `choose` gets their number, and gives an index in the order in which they came.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let sink = Sink::partition_hub(16, 2, |consumers, n| n % consumers);
    /// let (hub, _running) = Source::from_iter(0..4).start_with(sink)?;
    /// let (even, odd) = (hub.clone().run_with(Sink::collect()), hub.run_with(Sink::collect()));
    /// assert_eq!([even.await?, odd.await?], [[0, 2], [1, 3]]);
    /// # Ok::<_, Error>(()) }).unwrap();
    /// ```
    pub fn partition_hub(
        capacity: usize,
        start_after: usize,
        choose: impl Fn(usize, &T) -> usize + Send + Sync + 'static,
    ) -> Self {
        fan_out_hub("partition_hub", capacity, start_after, Delivery::ToOne(Box::new(choose)))
    }
}

type Choose<T> = dyn Fn(usize, &T) -> usize + Send + Sync;

enum Delivery<T> {
    ToAll(fn(&T) -> T),
    ToOne(Box<Choose<T>>),
}

fn fan_out_hub<T: Send + 'static>(
    operator: &'static str,
    capacity: usize,
    start_after: usize,
    delivery: Delivery<T>,
) -> Sink<T, (), Source<T>> {
    let delivery = Arc::new(delivery);
    let node = Node::new(operator, move |build| {
        let (lobby, door) = Lobby::new(build, |writer: Writer<T>, end| writer.finish(end));
        build.handle(source_from_node::<T>(Node::source(operator, move |_| {
            let (writer, reader) = pipe(capacity);
            door.enter(writer);
            Ok(reader)
        })));
        let stage = FanOutHub {
            upstream: build.input(),
            lobby,
            delivery: delivery.clone(),
            awaited: start_after.max(1),
            unsent: None,
            chosen: None,
            guard: build.guard(),
        };
        build.sink(stage);
        Ok(())
    });
    let node = node.require(capacity > 0, NO_CAPACITY).refused_when_durable(HANDED_OVER);
    Sink::of_node(node, Extract::unit(), Extract::of(0))
}

struct FanOutHub<T> {
    upstream: Upstream<T>,
    lobby: Lobby<Writer<T>>,
    delivery: Arc<Delivery<T>>,
    /// The consumers needed to go on.
    awaited: usize,
    unsent: Option<T>,
    /// The consumer that `unsent` waits for.
    chosen: Option<usize>,
    guard: Guard,
}

impl<T: 'static> FanOutHub<T> {
    /// Forgets the consumers that have left. Returns whether all the others have room.
    fn survey(&mut self, cx: &Cx) -> bool {
        let mut all_have_room = true;
        self.lobby.parties.retain(|consumer| {
            let room = consumer.poll_room(&cx.task());
            all_have_room &= room.is_ready();
            let has_left = matches!(room, Poll::Ready(Err(_)));
            self.chosen.take_if(|_| has_left);
            !has_left
        });
        all_have_room
    }

    /// Gives the element back if it has to wait.
    fn send(&mut self, element: T, all_have_room: bool, cx: &Cx) -> Result<Option<T>, Error> {
        let consumers = &self.lobby.parties;
        let last = match &*self.delivery {
            Delivery::ToAll(_) if !all_have_room => return Ok(Some(element)),
            Delivery::ToAll(clone) => {
                consumers[1..].iter().for_each(|consumer| consumer.push(clone(&element)));
                0
            }
            Delivery::ToOne(choose) => match self.chosen.take() {
                Some(chosen) => chosen,
                None => self.guard.call(cx, || choose(consumers.len(), &element))?,
            },
        };
        let Some(consumer) = consumers.get(last) else {
            let problem = format!("consumer {last} was chosen, but there are {}", consumers.len());
            return Err(self.guard.blame(Error::new(ErrorKind::Invalid, problem)));
        };
        if !all_have_room && consumer.poll_room(&cx.task()).is_pending() {
            self.chosen = Some(last);
            return Ok(Some(element));
        }
        consumer.push(element);
        Ok(None)
    }
}

impl<T: Send + 'static> Stage for FanOutHub<T> {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        loop {
            let more_can_come = self.lobby.admit();
            if self.lobby.parties.len() >= self.awaited || !more_can_come {
                self.awaited = 1;
            }
            let all_have_room = self.survey(cx);
            let has_audience = self.lobby.parties.len() >= self.awaited;
            if !has_audience && !more_can_come {
                return Event::Done;
            }
            match self.unsent.take() {
                None => self.unsent = Some(next_element!(self.upstream, cx)),
                Some(element) => {
                    self.unsent = match has_audience {
                        true => or_fail!(self.send(element, all_have_room, cx)),
                        false => Some(element),
                    };
                    if self.unsent.is_some() {
                        return Event::Pending;
                    }
                }
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
