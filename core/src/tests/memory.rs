//! An endless source into a stalled sink holds a bounded number of elements.

use std::sync::Arc;

use tokio::task::yield_now;
use tokio::time::timeout;

use super::{after_seconds, secs};
use crate::testkit::sink_probe;
use crate::*;

type Live = Arc<()>;

fn erased<U: Send + 'static>(flow: Flow<Live, U>) -> Flow<Live, ()> {
    flow.map(drop)
}

/// Virtual time is moved by hand, since a discarding operator never lets the runtime idle.
async fn most_live(flow: Flow<Live, ()>) -> usize {
    let live = Live::default();
    let watched = Arc::downgrade(&live);
    let source = Source::unfold((), move |()| Some(((), live.clone())));
    let (probe, _running) = source.via(flow).start_with(sink_probe()).unwrap();
    probe.request(3);
    let mut most = 0;
    for _ in 0..20 {
        tokio::time::advance(secs(1)).await;
        yield_now().await;
        most = most.max(watched.strong_count() - 1);
    }
    most
}

#[tokio::test(start_paused = true)]
async fn every_buffering_operator_stays_within_its_bound() {
    let flow = Flow::<Live, Live>::new;
    let slow = |element: Live| async { (after_seconds(1).await, element).1 };
    let stuck = || {
        Sink::for_each_async(1, |element| async { (std::future::pending::<()>().await, element).0 })
    };
    let backoff = Backoff::new(secs(1), secs(1));
    let cases = [
        (8, erased(flow().buffer(8, Overflow::Backpressure))),
        (8, erased(flow().buffer(8, Overflow::DropHead))),
        (8, erased(flow().buffer(8, Overflow::DropTail))),
        (8, erased(flow().buffer(8, Overflow::DropNew))),
        (8, erased(flow().buffer(8, Overflow::DropBuffer))),
        (768, erased(flow().async_boundary())),
        (8, erased(flow().map_async(8, slow))),
        (8, erased(flow().map_async_unordered(8, slow))),
        (8, erased(flow().map_async_partitioned(8, |_| 0, slow))),
        (8, erased(flow().grouped(8))),
        (8, erased(flow().grouped_within(8, secs(1)))),
        (8, erased(flow().sliding(8, 1))),
        (8, erased(flow().batch(8, |first| vec![first], Vec::push))),
        (1, erased(flow().conflate(|_, newer| newer))),
        (1, erased(flow().expand(std::iter::repeat))),
        (1024, erased(flow().delay(secs(1)))),
        (1, erased(flow().throttle(1, secs(1)))),
        (16, erased(flow().flat_map_merge(8, |element| Source::single(element).delay(secs(1))))),
        (18, erased(flow().group_by(1, |_| 0).map(|(_, sub)| sub).merge_substreams())),
        (3, erased(flow().split_after(|_| true).flat_map_concat(|sub| sub))),
        (18, erased(flow().prefix_and_tail(1).flat_map_concat(|(_, tail)| tail))),
        (2, erased(flow().also_to(stuck()))),
        (1025, erased(flow().wire_tap(stuck()).filter(|_| false))),
        (3, erased(flow().also_to(Sink::restart_sink(backoff, stuck)).filter(|_| false))),
        (1, erased(flow().zip(Source::<u8>::never()))),
    ];
    for (bound, flow) in cases {
        let (chart, most) = (flow.to_mermaid(), most_live(flow).await);
        assert!(most <= bound, "{most} elements were live in {chart}");
    }
}

#[tokio::test(start_paused = true)]
async fn hubs_and_queues_stay_within_their_bounds() {
    let live = Live::default();
    let source = || Source::repeat(live.clone());
    let held = async || {
        after_seconds(60).await;
        // One is ours, and the stage holds the one that it repeats.
        Arc::strong_count(&live) - 2
    };
    let stalled = |source: Source<Live>| source.start_with(sink_probe()).unwrap();
    {
        let (_queue, _running) = source().start_with(Sink::queue(8)).unwrap();
        assert_eq!(held().await, 8);
    }
    {
        let (hub, _running) = source().start_with(Sink::broadcast_hub(8, 1)).unwrap();
        let _consumer = stalled(hub);
        assert_eq!(held().await, 9);
    }
    let ((hub, _probe), _running) =
        Source::merge_hub(8).to_with(sink_probe(), |h, p| (h, p)).start().unwrap();
    let _producer = source().run_with(hub);
    assert_eq!(held().await, 8);
}

#[tokio::test(start_paused = true)]
async fn producers_that_have_ended_leave_nothing_in_a_merge_hub() {
    let live = Live::default();
    let ((hub, mut output), _running) =
        Source::merge_hub(8).to_with(sink_probe(), |h, p| (h, p)).start().unwrap();
    let request = || Source::single(live.clone()).run_with(hub.clone());
    for _ in 0..100 {
        assert!(timeout(secs(1), request()).await.is_err(), "it completed into a stalled hub");
    }
    after_seconds(1).await;
    assert_eq!(Arc::strong_count(&live), 1);
    let (completed, _) = tokio::join!(request(), output.expect_element());
    completed.unwrap();
}
