//! Running, failing and cancelling, and what travels beside the elements.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::after_seconds;
use super::scripted::Seen::{Barrier, Element, Watermark};
use super::scripted::{play, record};
use crate::host::{self, Hosts};
use crate::{ErrorKind, Flow, Origin, Sink, Source, Supervision};

#[tokio::test(start_paused = true)]
async fn barriers_watermarks_and_stamps_keep_their_place_through_calls_and_broadcast() {
    let script = vec![
        Element(9, 0),
        Watermark(5),
        Element(1, 1),
        Barrier(1),
        Element(3, 2),
        Element(2, 3),
        Barrier(2),
    ];
    let ((fast, seen_fast), (slow, seen_slow)) = (record(), record());
    let slow = Flow::new().map_async(2, after_seconds).to(slow);
    let source = play(script.clone()).map_async(8, after_seconds);
    source.run_with(Sink::broadcast([fast, slow])).await.unwrap();
    assert_eq!(*seen_fast.lock(), script);
    assert_eq!(*seen_slow.lock(), script);
}

#[tokio::test(start_paused = true)]
async fn a_barrier_is_reached_only_when_the_slowest_sink_has_seen_it() {
    let slow = Flow::new().map_async(1, after_seconds).to(Sink::ignore());
    let source = play(vec![Element(7, 0), Barrier(1), Element(100, 1)]);
    let graph = host::pipeline_graph(source.also_to(slow).to(Sink::ignore()));
    let started = Instant::now();
    let (run, _running) = host::start_hosted(&graph, Hosts::default()).unwrap();
    run.barriers().reached(host::Barrier(1)).await;
    assert_eq!(started.elapsed().as_secs(), 7);
}

#[tokio::test(start_paused = true)]
async fn calls_keep_running_while_downstream_is_busy() {
    let started = Instant::now();
    let finished_at = Source::from_iter([1, 2, 3])
        .map_async(3, move |seconds| async move {
            after_seconds(seconds).await;
            started.elapsed().as_secs()
        })
        .map_async(1, |finished_at| async move {
            after_seconds(100).await;
            finished_at
        });
    assert_eq!(finished_at.run_with(Sink::collect()).await.unwrap(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_fails_the_stream_at_once_and_names_its_record() {
    let started = Instant::now();
    let error = play(vec![Element(60, 40), Element(1, 41), Element(60, 42)])
        .try_map_async(3, |seconds| async move {
            if after_seconds(seconds).await == 1 { Err("refused".into()) } else { Ok(()) }
        })
        .run_with(Sink::ignore())
        .await
        .unwrap_err();
    assert_eq!(started.elapsed().as_secs(), 1);
    assert_eq!(error.origin(), Some(&Origin::new("script", 0, 41)));
    assert_eq!(
        error.to_string(),
        "in try_map_async, at topic script partition 0 offset 41: refused"
    );
}

#[tokio::test]
async fn a_panic_fails_its_stream_and_names_the_stage() {
    let halves = Source::from_iter([2, 0]).map(|n: u32| 10 / n).named("divide");
    let error = halves.run_with(Sink::ignore()).await.unwrap_err();
    assert_eq!((error.kind(), error.stage()), (ErrorKind::Panicked, Some("divide (map)")));
}

#[tokio::test]
async fn a_large_element_that_fails_in_its_slot_is_dropped_alone() {
    let picky = |[left, _, _, right]: &[u64; 4]| match left {
        2 => Err("two".into()),
        3 => panic!("three"),
        _ => Ok(*right != 4),
    };
    let large = Source::from_iter(1..=7).map(|n| [n; 4]).inspect(|_| {});
    let error = large.clone().try_filter(picky).named("picky").run_with(Sink::ignore()).await;
    assert_eq!(error.unwrap_err().stage(), Some("picky (try_filter)"));

    let kept = large.via(Flow::new().try_filter(picky).supervise(Supervision::Resume));
    let diamond = kept.graph(|graph, input| {
        let [left, right] = graph.broadcast(input);
        left.map(|element| element.map(|n| n * 10)).merge(right)
    });
    let mut output = diamond.run_with(Sink::collect()).await.unwrap();
    output.sort();
    assert_eq!(output, [1, 5, 6, 7, 10, 50, 60, 70].map(|n| [n; 4]));
}

#[tokio::test]
async fn an_endless_chain_yields_and_stops_when_dropped() {
    let (held, mut released) = tokio::sync::mpsc::channel::<()>(1);
    let held = Arc::new(held);
    let endless = Source::from_iter(std::iter::repeat(held)).filter(|_| false);
    let running = endless.run_with(Sink::ignore());
    assert!(timeout(Duration::from_millis(1), running).await.is_err());
    assert_eq!(released.recv().await, None);
}

#[tokio::test]
async fn nonsense_arguments_and_operators_that_break_the_commit_are_refused_by_name() {
    let error = Source::from_iter([1]).map_async(0, after_seconds).run_with(Sink::ignore()).await;
    assert_eq!(error.unwrap_err().to_string(), "in map_async: parallelism must be at least 1");

    let graph = host::pipeline_graph(play::<u8>(vec![]).to(Sink::collect()));
    let error = host::start_hosted(&graph, Hosts::default()).err().unwrap();
    assert_eq!((error.kind(), error.stage()), (ErrorKind::Invalid, Some("collect")));
}

#[tokio::test]
async fn handles_are_made_for_each_run_and_survive_composition() {
    let flow = Flow::new().map(|n: u8| n + 1).map_handle(|()| "flow");
    let source = Source::from_iter([1]).map_handle(|()| 7).via_with(flow, |a, b| (a, b));
    let pipeline = source.to(Flow::new().map(|n| n * 2).to(Sink::collect()));
    for _ in 0..2 {
        let (handle, running) = pipeline.start().unwrap();
        assert_eq!((handle, running.await.unwrap()), ((7, "flow"), vec![4]));
    }
}
