//! The same work three ways. `benches/peers/PekkoOperators.java` is the fourth.

use std::future::ready;
use std::hint::black_box;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use millstream::{BoxError, Sink, Source};
use tokio::sync::mpsc;

const MAP_FILTER_PAIRS: u64 = 5;
const PARALLELISM: usize = 8;
const GROUP_ELEMENTS: usize = 100;
/// As many as `async_boundary` has in transit.
const CHANNEL_ELEMENTS: usize = 768;

pub(super) trait Element: Clone + Send + Sync + 'static {
    fn new(key: u64) -> Self;
    fn key(&self) -> u64;
    fn with_key(self, key: u64) -> Self;
}

impl Element for u64 {
    fn new(key: u64) -> Self {
        key
    }

    fn key(&self) -> u64 {
        *self
    }

    fn with_key(self, key: u64) -> Self {
        key
    }
}

#[derive(Clone)]
pub(super) struct Large([u64; 16]);

impl Element for Large {
    fn new(key: u64) -> Self {
        Self([key; 16])
    }

    fn key(&self) -> u64 {
        self.0[0]
    }

    fn with_key(mut self, key: u64) -> Self {
        self.0[0] = key;
        self
    }
}

fn mix<E: Element>(element: E, salt: u64) -> E {
    let key = element.key().wrapping_mul(31).wrapping_add(salt);
    element.with_key(key)
}

/// Drops one element in 1,024.
fn keep(element: &impl Element) -> bool {
    !element.key().is_multiple_of(1024)
}

fn add(sum: u64, element: impl Element) -> u64 {
    sum.wrapping_add(element.key())
}

fn add_group<E: Element>(sum: u64, group: Vec<E>) -> u64 {
    sum.wrapping_add(group[0].key()).wrapping_add(group.len() as u64)
}

pub(super) async fn with_millstream<E: Element>(work: &str, count: u64) -> Result<u64, BoxError> {
    let source = Source::from_iter((0..count).map(E::new));
    let output = match work {
        "chain" => (1..=MAP_FILTER_PAIRS)
            .fold(source, |source, salt| source.map(move |e| mix(e, salt)).filter(keep)),
        "map_async" => source.map_async(PARALLELISM, |e| ready(mix(e, 1))),
        "grouped" => {
            return Ok(source.grouped(GROUP_ELEMENTS).run_with(Sink::fold(0, add_group)).await?);
        }
        "boundary" => source.async_boundary().map(|e| mix(e, 1)),
        _ => source.graph(|graph, input| {
            let [left, right] = graph.broadcast(input);
            left.map(|e| mix(e, 1)).merge(right.map(|e| mix(e, 2)))
        }),
    };
    Ok(output.run_with(Sink::fold(0, add)).await?)
}

/// Boxes a stage, as a pipeline that is put together at run time has to.
fn boxed<T>(stage: impl futures::Stream<Item = T> + Send + 'static) -> BoxStream<'static, T> {
    black_box(stage.boxed())
}

fn channel<T: Send + 'static>() -> (mpsc::Sender<T>, BoxStream<'static, T>) {
    let (sender, mut receiver) = mpsc::channel(CHANNEL_ELEMENTS);
    (sender, boxed(stream::poll_fn(move |task| receiver.poll_recv(task))))
}

pub(super) async fn with_futures<E: Element>(work: &str, count: u64) -> Result<u64, BoxError> {
    let mut source = boxed(stream::iter((0..count).map(E::new)));
    let output = match work {
        "chain" => (1..=MAP_FILTER_PAIRS).fold(source, |source, salt| {
            boxed(boxed(source.map(move |e| mix(e, salt))).filter(|e| ready(keep(e))))
        }),
        "map_async" => boxed(source.map(|e| ready(mix(e, 1))).buffered(PARALLELISM)),
        "grouped" => {
            let groups = boxed(source.chunks(GROUP_ELEMENTS));
            return Ok(tokio::spawn(groups.fold(0, |sum, g| ready(add_group(sum, g)))).await?);
        }
        "boundary" => {
            let (sender, received) = channel();
            tokio::spawn(async move {
                while let Some(element) = source.next().await
                    && sender.send(element).await.is_ok()
                {}
            });
            boxed(received.map(|e| mix(e, 1)))
        }
        _ => {
            // `futures` has no broadcast, so this is how it is wired by hand.
            let ((to_left, left), (to_right, right)) = (channel(), channel());
            tokio::spawn(async move {
                while let Some(element) = source.next().await
                    && to_left.send(element.clone()).await.is_ok()
                    && to_right.send(element).await.is_ok()
                {}
            });
            boxed(stream::select(boxed(left.map(|e| mix(e, 1))), boxed(right.map(|e| mix(e, 2)))))
        }
    };
    Ok(tokio::spawn(output.fold(0, |sum, element| ready(add(sum, element)))).await?)
}

pub(super) fn by_hand<E: Element>(work: &str, count: u64) -> u64 {
    // Hiding each element keeps the compiler from replacing the loop with a formula.
    let mut elements = (0..count).map(|key| black_box(E::new(key)));
    match work {
        "chain" => {
            let step = |element, salt| Some(mix(element, salt)).filter(keep);
            elements.filter_map(|e| (1..MAP_FILTER_PAIRS + 1).try_fold(e, step)).fold(0, add)
        }
        "grouped" => std::iter::repeat_with(|| elements.by_ref().take(GROUP_ELEMENTS).collect())
            .take_while(|group: &Vec<E>| !group.is_empty())
            .fold(0, add_group),
        "diamond" => elements.fold(0, |sum, e| add(add(sum, mix(e.clone(), 1)), mix(e, 2))),
        _ => elements.map(|e| mix(e, 1)).fold(0, add),
    }
}
