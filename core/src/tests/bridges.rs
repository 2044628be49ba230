//! Streams meeting the world outside, where a failure must never look like completion.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::{SinkExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::PollSemaphore;

use super::{after_seconds, all, failure, secs};
use crate::testkit::{probe, sink_probe};
use crate::*;

fn breaking() -> Source<u8> {
    Source::single(1).concat(Source::failed("broken").initial_delay(secs(1)))
}

fn is_broken(error: &Error) -> bool {
    error.to_string().ends_with("broken")
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_whoever_reads_a_stream() {
    let items: Vec<_> = breaking().into_stream().collect().await;
    assert!(matches!(&items[..], [Ok(1), Err(error)] if is_broken(error)));
    let side =
        Sink::try_for_each_async(1, |_| async { Err((after_seconds(9).await, "broken").1.into()) });
    let late = Source::single(1).also_to(side).into_stream().try_collect::<Vec<_>>().await;
    assert!(is_broken(&late.unwrap_err()));

    let (queue, _running) = breaking().start_with(Sink::queue(4)).unwrap();
    assert!(is_broken(&queue.try_collect::<Vec<_>>().await.unwrap_err()));
    let (queue, running) = Source::<u8>::never().start_with(Sink::queue(4)).unwrap();
    drop(running);
    assert_eq!(queue.try_collect::<Vec<_>>().await.unwrap_err().kind(), ErrorKind::Cancelled);

    let (sender, mut receiver) = mpsc::channel(1);
    let _running = breaking().run_with(Sink::from_result_sender(sender));
    assert!(matches!((receiver.recv().await, receiver.recv().await), (Some(Ok(1)), Some(Err(_)))));
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_whoever_feeds_a_stream() {
    let picky = || Flow::new().grouped(1).to(Sink::try_for_each(|_: Vec<u8>| Err("broken".into())));
    let (queue, running) = Source::queue(1, Overflow::Backpressure).to(picky()).start().unwrap();
    assert!(queue.offer(1).await.is_accepted() && running.await.is_err());
    assert!(matches!(queue.offer(2).await, Offer::Failed(error) if is_broken(&error)));

    let mut input = picky().into_sink().unwrap();
    input.send(1).await.unwrap();
    assert!(is_broken(&input.close().await.unwrap_err()));

    let (queue, running) =
        Source::<u8, _>::queue(1, Overflow::DropNew).to(Sink::count()).start().unwrap();
    tokio::spawn(async move { panic!("dropping {queue:?}") });
    assert_eq!(running.await.unwrap_err().kind(), ErrorKind::Panicked);
}

#[tokio::test(start_paused = true)]
async fn a_failure_crosses_hubs_to_early_and_late_comers() {
    let (hub, _running) = breaking().start_with(Sink::broadcast_hub(4, 1)).unwrap();
    assert!(is_broken(&failure(hub.clone()).await) && is_broken(&failure(hub).await));

    let (hub, merged) = Source::merge_hub(4).to(Sink::ignore()).start().unwrap();
    let bystander = Source::never().run_with(hub.clone());
    assert!(breaking().run_with(hub.clone()).await.is_err());
    for running in [merged, bystander, Source::single(1).run_with(hub)] {
        assert!(is_broken(&running.await.unwrap_err()));
    }
}

#[tokio::test(start_paused = true)]
async fn hubs_carry_on_when_a_party_leaves_and_starve_none() {
    let ((hub, mut output), _running) =
        Source::merge_hub(4).to_with(sink_probe(), |h, p| (h, p)).start().unwrap();
    let (a, _b) = (Source::repeat('a').run_with(hub.clone()), Source::repeat('b').run_with(hub));
    let mut next = async |count| {
        after_seconds(1).await;
        let mut letters = String::new();
        while letters.len() < count {
            letters.push(output.expect_element().await);
        }
        letters
    };
    assert_eq!(next(8).await.matches('a').count(), 4);
    drop(a);
    assert!(next(20).await.ends_with("bbbbbbbb"));

    let (hub, producer) = Source::from_iter(0..).start_with(Sink::broadcast_hub(4, 2)).unwrap();
    let (short, long) = tokio::join!(all(hub.clone().take(2)), all(hub.take(50)));
    assert_eq!((short, long), (vec![0, 1], Vec::from_iter(0..50)));
    producer.await.unwrap();
}

#[tokio::test]
async fn a_blueprint_around_something_live_runs_once() {
    let source = Source::from_stream(futures::stream::iter([1]));
    assert_eq!(all(source.clone()).await, [1]);
    assert_eq!(failure(source).await.kind(), ErrorKind::Invalid);
    let pipeline = Source::single(1).to(Sink::from_sink(futures::sink::drain()));
    pipeline.run().await.unwrap();
    assert_eq!(pipeline.run().await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_far_end_cancels_an_idle_stream() {
    let (sender, receiver) = mpsc::channel::<u8>(1);
    let running = Source::never().run_with(Sink::from_sender(sender));
    after_seconds(1).await;
    drop(receiver);
    running.await.unwrap();
    let (mut input, output, running) = probe(Flow::<u8, u8>::new());
    drop(output);
    input.expect_cancel().await;
    running.await.unwrap();
}

/// Ready once for each permit, and fails when the permits are closed.
#[derive(Clone)]
struct Gated {
    permits: PollSemaphore,
    is_ready: bool,
}

impl tower::Service<u8> for Gated {
    type Response = u8;
    type Error = &'static str;
    type Future = std::future::Ready<Result<u8, &'static str>>;

    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        std::task::ready!(self.permits.poll_acquire(task)).ok_or("broken")?.forget();
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: u8) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called before it was ready");
        std::future::ready(Ok(request))
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_called_only_when_it_is_ready() {
    let permits = Arc::new(Semaphore::new(0));
    let service = Gated { permits: PollSemaphore::new(permits.clone()), is_ready: false };
    let (mut input, mut output, _running) = probe(Flow::new().via_service(8, service));
    output.request(8);
    input.send(1).await;
    input.expect_no_demand(secs(60)).await;
    output.expect_nothing(secs(60)).await;
    permits.add_permits(1);
    assert_eq!(output.expect_element().await, 1);
    input.send(2).await;
    permits.close();
    assert!(is_broken(&output.expect_failure().await));
}

#[tokio::test]
async fn a_resource_is_closed_once_however_its_stream_ends() {
    let closed = Arc::new(Mutex::new(Vec::new()));
    let counting = |end: u8, bad: u8| {
        let closed = closed.clone();
        let read = move |n: &mut u8| {
            *n += 1;
            if *n == bad { Err("broken".into()) } else { Ok((*n < end).then_some(*n)) }
        };
        Source::unfold_resource(
            || Ok(0),
            read,
            move |n| {
                closed.lock().push(n);
                Ok(())
            },
        )
    };
    assert_eq!(all(counting(3, 9)).await, [1, 2]);
    assert_eq!(all(counting(9, 9).take(1)).await, [1]);
    assert!(is_broken(&failure(counting(9, 2)).await));
    assert_eq!(*closed.lock(), [3, 1, 2]);
}
