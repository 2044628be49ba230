//! Where the failure of a side sink goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{after_seconds, all, failure, secs};
use crate::*;

fn backoff() -> Backoff {
    Backoff::new(secs(1), secs(1))
}

/// Emits 1, and later fails.
fn flaky() -> Source<u8> {
    Source::single(1).concat(Source::failed("broken").initial_delay(secs(1)))
}

/// Fails a while after it was given an element.
fn failing_late() -> Sink<u8> {
    Sink::try_for_each_async(4, |_| async { Err((after_seconds(5).await, "late").1.into()) })
}

fn attach(sink: Sink<u8>) -> Flow<u8, u8> {
    Flow::new().graph(|graph, input| {
        let [main, side] = graph.broadcast(input);
        graph.attach(side.to(sink));
        main
    })
}

/// The ways to put `sink` beside a stream, of which it may get any share.
fn beside(sink: Sink<u8>) -> [Flow<u8, u8>; 7] {
    let flow = Flow::<u8, u8>::new;
    [
        flow().also_to(sink.clone()),
        flow().map_concat(|n| [0, n]).divert_to(sink.clone(), |&n| n == 0),
        attach(sink.clone()),
        flow().also_to(flow().async_boundary().to(sink.clone())),
        flow().also_to(sink.clone()).async_boundary().also_to(Sink::ignore()),
        flow().also_to(flow().also_to(sink.clone()).to(Sink::ignore())),
        flow().also_to(Sink::broadcast([Sink::ignore(), sink])),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_failure_restarts_and_is_recovered_from_whichever_branch_meets_it() {
    let idle = Source::single(1).concat(Source::never());
    for (source, sink) in [(flaky(), Sink::ignore()), (idle, failing_late())] {
        for side in beside(sink) {
            let (source, chart) = (source.clone().via(side.clone()), side.to_mermaid());
            let nested = source.clone();
            let nested = Source::single(()).flat_map_concat(move |()| nested.clone());
            for source in [source, nested] {
                assert_eq!(all(source.clone().recover(|_| Some(9))).await, [1, 9], "{chart}");
                let mapped = failure(source.clone().map_error(|_| "mapped")).await;
                assert_eq!(mapped.to_string(), "mapped", "{chart}");

                let (restarts, source) = (backoff().max_retries(2), source.clone());
                let restarts = restarts.reset_after(secs(60));
                let restarting = Source::restart_source(restarts, move || source.clone());
                assert_eq!(all(restarting.recover(|_| Some(9))).await, [1, 1, 1, 9], "{chart}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_flow_restarts_when_its_side_sink_fails() {
    let picky = Sink::try_for_each(|_| Err("picky".into()));
    for side in beside(picky) {
        let (made, chart) = (AtomicU8::new(0), side.to_mermaid());
        let flow = Flow::restart_flow(backoff(), move || {
            if made.fetch_add(1, Ordering::Relaxed) == 0 { side.clone() } else { Flow::new() }
        });
        let slowly = Source::from_iter(1..=3).throttle(1, secs(10));
        assert!(all(slowly.via(flow)).await.ends_with(&[2, 3]), "{chart}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_sink_of_a_stopped_flow_takes_no_input_from_the_next() {
    let (made, seen) = (AtomicU8::new(0), Arc::new(Mutex::new(Vec::new())));
    let noted = seen.clone();
    let connection = Flow::restart_flow(backoff(), move || {
        let (number, noted) = (made.fetch_add(1, Ordering::Relaxed), noted.clone());
        let sink = Sink::for_each(move |n| noted.lock().push((number, n)));
        Flow::from_sink_and_source(sink, Source::<u8>::never().take_within(secs(15)))
    });
    all(Source::from_iter(0..6).throttle(1, secs(10)).via(connection)).await;
    assert_eq!(*seen.lock(), [(0, 0), (0, 1), (1, 2), (1, 3), (2, 4), (3, 5)]);
}

#[tokio::test(start_paused = true)]
async fn completion_waits_for_a_side_sink_that_may_yet_fail() {
    let source = Source::single(1).also_to(failing_late());
    assert_eq!(all(source.recover(|_| Some(9))).await, [1, 9]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_nothing_handles_fails_the_stream() {
    let recovering = |source: Source<u8>| source.recover(|_| Some(9));
    let single = || Source::single(1);
    let unhandled = [
        single().also_to(failing_late()).recover(|_| None),
        recovering(single()).also_to(failing_late()),
        recovering(single().also_to(failing_late())).take(1),
        recovering(single().via(attach(failing_late()))),
        single().flat_map_concat(move |_| single().also_to(failing_late())),
        single().also_to(failing_late()).graph(|graph, input| {
            let [left, right] = graph.broadcast(input);
            recovering(left).merge(right)
        }),
    ];
    for source in unhandled {
        let chart = source.to_mermaid();
        assert!(failure(source).await.to_string().ends_with("late"), "{chart}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_sink_passes_on_a_failure_that_the_main_stream_recovers_from() {
    let (sender, mut receiver) = mpsc::channel(4);
    let (hub, merged) = Source::merge_hub(4).to(Sink::ignore()).start().unwrap();
    let source = flaky().also_to(Sink::from_result_sender(sender)).also_to(hub);
    assert_eq!(all(source.recover(|_| Some(9))).await, [1, 9]);
    assert!(matches!((receiver.recv().await, receiver.recv().await), (Some(Ok(1)), Some(Err(_)))));
    assert!(merged.await.unwrap_err().to_string().ends_with("broken"));
}
