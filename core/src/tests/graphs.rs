//! Building blueprints: arguments, branches, diagrams, spans and custom stages.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::scripted::Seen::{Barrier, Element, Watermark};
use super::scripted::{play, record};
use super::{after_seconds, all, failure, secs};
use crate::testkit::probe;
use crate::*;

#[tokio::test(start_paused = true)]
async fn nonsense_arguments_are_refused_before_anything_runs() {
    let (one, zero) = (|| Source::single(1).inspect(|_| unreachable!()), Duration::ZERO);
    let restarting = |backoff| Source::restart_source(backoff, one);
    let refused = [
        one().grouped(0).map(|_| 0),
        one().grouped_within(1, zero).map(|_| 0),
        one().sliding(1, 0).map(|_| 0),
        one().buffer(0, Overflow::DropHead),
        one().batch(0, |n| n, |_, _| {}),
        one().throttle(0, secs(1)),
        one().throttle(1, zero),
        one().throttle_with(Throttle::new(1, secs(1)).burst(0).enforcing(), |_| 1),
        one().idle_timeout(zero),
        one().flat_map_merge(0, Source::single),
        one().group_by(0, |&n| n).map(|(key, _)| key),
        one().interleave(one(), 0),
        one().merge_prioritized(one(), 0, 1),
        one().map(|_| "").delimiter("", 9, Truncated::Fail).map(|_| 0),
        one().map(|_| "").length_field(LengthField::big_endian(9), 9).map(|_| 0),
        one().also_to(Sink::balance(Vec::<Sink<_>>::new())),
        one().wire_tap(Sink::queue(0)),
        Source::tick(zero).map(|_| 0),
        restarting(Backoff::new(secs(2), secs(1))),
        restarting(Backoff::new(secs(1), secs(1)).jitter(f64::NAN)),
    ];
    for source in refused {
        let chart = source.to_mermaid();
        assert_eq!(failure(source).await.kind(), ErrorKind::Invalid, "{chart}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_arguments_neither_overflow_nor_allocate() {
    let huge = Source::from_iter(0..3)
        .buffer(usize::MAX, Overflow::Backpressure)
        .map_async(usize::MAX, after_seconds)
        .throttle(u64::MAX, Duration::from_nanos(1))
        .idle_timeout(Duration::MAX)
        .grouped_within(usize::MAX, Duration::MAX)
        .grouped(usize::MAX);
    assert_eq!(all(huge).await, [[[0, 1, 2]]]);
}

#[tokio::test]
async fn a_branch_must_be_used_exactly_once_and_in_its_own_graph() {
    let mut escaped = None;
    let unused = Source::single(1).graph(|graph, input| {
        let [used, forgotten] = graph.broadcast(input);
        escaped = Some(forgotten);
        used
    });
    assert!(failure(unused).await.to_string().contains("is not used"));
    assert!(failure(escaped.unwrap()).await.to_string().contains("only in the graph that made it"));
    let twice = Source::single(1).graph(|_, input| input.clone().merge(input));
    assert!(failure(twice).await.to_string().contains("used twice"));
}

#[tokio::test]
async fn a_graph_can_be_nested_and_used_many_times() {
    let doubling = Flow::<u8, u8>::new().graph(|graph, input| {
        let [left, right] = graph.broadcast(input);
        left.zip_with(right, |a, b| a + b)
    });
    let nested = Source::single(1).via(doubling.clone()).graph(|graph, input| {
        let [left, right] = graph.broadcast(input);
        left.via(doubling.clone()).graph(|_, left| left.via(doubling)).zip(right)
    });
    assert_eq!(all(nested.clone().concat(nested)).await, [(8, 2); 2]);
}

#[test]
fn a_diagram_shows_what_was_written_and_keeps_names_as_text() {
    let flow = Flow::<u8, u8>::new().graph(|graph, input| {
        let [left, right] = graph.broadcast(input);
        left.map(|n| n).named("\"]; <b>\n").merge(right)
    });
    let chart = "flowchart LR\n    inlet((in))\n    n1[\"broadcast\"]\n    \
                 n3[\"#34;#93;#59; #60;b#62;#10; (map)\"]\n    n5[\"merge\"]\n    outlet((out))\n    \
                 inlet --> n1\n    n1 --> n3\n    n3 --> n5\n    n1 --> n5\n    n5 --> outlet\n";
    assert_eq!(flow.to_mermaid(), chart);
}

#[tokio::test]
async fn a_named_stage_runs_in_a_span() {
    let spans = Arc::new(Mutex::new(Vec::new()));
    let seen = spans.clone();
    let note =
        move |_: &u8| seen.lock().push(tracing::Span::current().metadata().map(|span| span.name()));
    let source = Source::single(1).inspect(note.clone()).named("first").inspect(note);
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).finish();
    // With only one subscriber, `tracing` caches what another test's thread, which has none, says.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _subscribed = tracing::subscriber::set_default(subscriber);
    all(source).await;
    assert_eq!(*spans.lock(), [Some("stage"), None]);
}

/// Holds every element, and forgets to let go.
struct Hoarder(Vec<Hold>);

impl CustomStage<u8> for Hoarder {
    type Out = u8;
    const BARRIER: BarrierRule = BarrierRule::Flush;

    fn on_element(&mut self, _: u8, out: &mut Emitter<u8>) -> Result<(), BoxError> {
        self.0.push(out.hold());
        Ok(())
    }
}

#[tokio::test]
async fn a_custom_stage_that_breaks_its_barrier_rule_fails_instead_of_committing() {
    let (sink, seen) = record();
    let hoarding =
        play(vec![Element(1, 0), Watermark(1), Barrier(1)]).via_stage("hoard", || Hoarder(vec![]));
    assert_eq!(hoarding.run_with(sink).await.unwrap_err().stage(), Some("hoard"));
    assert_eq!(*seen.lock(), []);
}

#[tokio::test(start_paused = true)]
async fn a_barrier_is_not_activity() {
    let (mut input, mut output, _running) = probe(Flow::<u8, u8>::new().idle_timeout(secs(5)));
    let start = tokio::time::Instant::now();
    output.request(1);
    after_seconds(3).await;
    input.send_barrier().await;
    output.expect_barrier().await;
    assert_eq!(
        (output.expect_failure().await.kind(), start.elapsed()),
        (ErrorKind::TimedOut, secs(5))
    );
}

#[tokio::test(start_paused = true)]
async fn substreams_outlive_their_stream_only_if_they_are_run() {
    let runs = Source::from_iter(0..200).split_when(|n| n % 50 == 0).take(2);
    assert_eq!(all(runs.flat_map_concat(|run| run)).await, Vec::from_iter(0..100));
    let head = Source::from_iter(0..).prefix_and_tail(1).run_with(Sink::head());
    let (_, tail) = head.await.unwrap().unwrap();
    assert_eq!(failure(tail).await.kind(), ErrorKind::TimedOut);
}
