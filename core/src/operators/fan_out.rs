//! One input feeding several outputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::task::AtomicWaker;

use crate::blueprint::{Extract, Graph, Node, Port};
use crate::runtime::{Barrier, Cx, Event, Junction, JunctionId, Stage, Stamp, Upstream};
use crate::{Error, Sink};

operators!(
    /// Sends a clone of each element to `sink` as well. The stream's result waits for that sink,
    /// and fails if it does.
    ///
    /// - **Emits** when upstream does.
    /// - **Backpressures** when downstream or `sink` does.
    /// - **Completes** when upstream does.
    /// - **Barrier:** passes, to both outputs.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let logged = Source::from_iter(1..=3).also_to(Sink::for_each(|n| println!("saw {n}")));
    /// assert_eq!(logged.run_with(Sink::count()).await?, 3);
    /// # Ok(()) }
    /// ```
    pub fn also_to<R, H>(mut self, sink: Sink<T, R, H>) -> Self
    where
        T: Clone,
    {
        let node = self.fragment.push(broadcast::<T>("also_to", 2));
        self.fragment.graph.append(sink.graph, Port::Output { node, output: 1 });
        self
    }
);

impl<T: Clone + Send + 'static, R: Send + 'static> Sink<T, Vec<R>> {
    /// Sends a clone of each element to every one of `sinks`, and gives their results in order.
    ///
    /// - **Backpressures** when any of them does.
    /// - **Cancels** upstream once all of them have.
    /// - **Barrier:** passes, to every output.
    ///
    /// ```
    /// # use millstream_core::{Flow, Sink, Source};
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let large = Flow::new().filter(|&n: &u32| n > 3).to(Sink::count());
    /// let counts = Source::from_iter(1..=5).run_with(Sink::broadcast([Sink::count(), large]));
    /// assert_eq!(counts.await?, [5, 2]);
    /// # Ok(()) }
    /// ```
    pub fn broadcast(sinks: impl IntoIterator<Item = Sink<T, R>>) -> Self {
        let sinks: Vec<_> = sinks.into_iter().collect();
        let mut graph = Graph::default();
        let node = graph.push(broadcast::<T>("broadcast", sinks.len()), vec![Port::Inlet]);
        let attach = |(output, sink): (usize, Sink<T, R>)| {
            sink.result.moved(graph.append(sink.graph, Port::Output { node, output }))
        };
        let results: Vec<_> = sinks.into_iter().enumerate().map(attach).collect();
        let results = Extract::new(move |slots| results.iter().map(|r| r.read(slots)).collect());
        Sink::assemble(graph, results, Extract::unit())
    }
}

fn broadcast<T: Clone + Send + 'static>(operator: &'static str, outputs: usize) -> Node {
    Node::new(operator, move |build| {
        let lanes = (0..outputs).map(|_| Lane { waiting: None, cancelled: Arc::default() });
        let lanes: Vec<Lane<T>> = lanes.collect();
        let flags: Vec<_> = lanes.iter().map(|lane| lane.cancelled.clone()).collect();
        let upstream = build.input();
        let junction = build.junction(Broadcast { upstream, lanes, end: None });
        for (lane, cancelled) in flags.into_iter().enumerate() {
            let island = build.island_waker();
            build.output(Output { junction, lane, cancelled, island });
        }
        Ok(())
    })
    .require(outputs > 0, "it needs at least one output")
}

#[derive(Clone)]
enum Item<T> {
    Element(T, Stamp),
    Watermark(i64),
    Barrier(Barrier),
}

impl<T> Item<T> {
    fn emit(self, cx: &mut Cx) -> Event<T> {
        match self {
            Item::Element(element, stamp) => {
                cx.stamp = stamp;
                Event::Element(element)
            }
            Item::Watermark(time) => Event::Watermark(time),
            Item::Barrier(barrier) => Event::Barrier(barrier),
        }
    }
}

struct Lane<T> {
    /// What another output pulled and this one has yet to take.
    waiting: Option<Item<T>>,
    cancelled: Arc<AtomicBool>,
}

impl<T> Lane<T> {
    fn is_open(&self) -> bool {
        !self.cancelled.load(Ordering::Relaxed)
    }
}

struct Broadcast<T> {
    upstream: Upstream<T>,
    lanes: Vec<Lane<T>>,
    end: Option<Result<(), Error>>,
}

impl<T: Clone + 'static> Broadcast<T> {
    fn pull(&mut self, lane: usize, cx: &mut Cx) -> Event<T> {
        if let Some(item) = self.lanes[lane].waiting.take() {
            // Another output may be waiting for this lane to clear.
            cx.pull_again();
            return item.emit(cx);
        }
        match &self.end {
            Some(Ok(())) => return Event::Done,
            Some(Err(error)) => return Event::Failed(error.clone()),
            None => {}
        }
        if self.lanes.iter().any(|lane| lane.waiting.is_some() && lane.is_open()) {
            return Event::Pending;
        }
        let item = match self.upstream.pull(cx) {
            Event::Element(element) => Item::Element(element, cx.stamp),
            Event::Watermark(time) => Item::Watermark(time),
            Event::Barrier(barrier) => Item::Barrier(barrier),
            Event::Pending => return Event::Pending,
            Event::Done => {
                self.finish(Ok(()), cx);
                return Event::Done;
            }
            Event::Failed(error) => {
                self.finish(Err(error.clone()), cx);
                return Event::Failed(error);
            }
        };
        for (index, other) in self.lanes.iter_mut().enumerate() {
            if index != lane && other.is_open() {
                other.waiting = Some(item.clone());
                cx.pull_again();
            }
        }
        item.emit(cx)
    }

    fn finish(&mut self, end: Result<(), Error>, cx: &mut Cx) {
        self.upstream.cancel();
        self.end = Some(end);
        cx.pull_again();
    }
}

impl<T: Clone + Send + 'static> Junction for Broadcast<T> {
    fn progress(&mut self, cx: &mut Cx) -> bool {
        if let Err(error) = self.upstream.progress(cx) {
            self.finish(Err(error), cx);
        }
        self.lanes.iter().any(Lane::is_open)
    }
}

struct Output<T> {
    junction: JunctionId<Broadcast<T>>,
    lane: usize,
    cancelled: Arc<AtomicBool>,
    island: Arc<AtomicWaker>,
}

impl<T: Clone + Send + 'static> Stage for Output<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        cx.with_junction(self.junction, |broadcast, cx| broadcast.pull(self.lane, cx))
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        cx.with_junction(self.junction, |broadcast, _| broadcast.end.clone().unwrap_or(Ok(())))
    }
}

impl<T> Drop for Output<T> {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        // The other outputs may be waiting for this one.
        self.island.wake();
    }
}
