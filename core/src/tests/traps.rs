//! The behaviour that stream libraries most often get wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::scripted::Seen::{Element, Watermark};
use super::scripted::{play, record};
use super::{after_seconds, all, failure, secs};
use crate::testkit::{probe, sink_probe};
use crate::*;

/// The milliseconds from now at which the elements of `source` come.
async fn arrivals<T: Send + 'static>(source: Source<T>) -> Vec<u128> {
    let start = Instant::now();
    all(source.map(move |_| start.elapsed().as_millis())).await
}

#[tokio::test(start_paused = true)]
async fn cancellation_goes_upstream_at_once() {
    let (mut input, mut output, _running) = probe(Flow::new().take(1));
    output.request(1);
    input.send(1).await;
    input.expect_cancel().await;
    assert_eq!(output.expect_element().await, 1);

    let pulled = Arc::new(AtomicU64::new(0));
    let counter = pulled.clone();
    all(Source::repeat(()).map(move |()| counter.fetch_add(1, Relaxed)).take(3)).await;
    assert_eq!(pulled.load(Relaxed), 3);

    let calls = Source::from_iter([1, 999, 999]).map_async(3, after_seconds).async_boundary();
    let start = Instant::now();
    assert_eq!((all(calls.take(1)).await, start.elapsed()), (vec![1], secs(1)));

    let take = |n| Flow::new().take(n).to(Sink::count());
    let counts = Source::repeat(()).run_with(Sink::broadcast([take(1), take(5)]));
    assert_eq!(counts.await.unwrap(), [1, 5]);
}

#[tokio::test(start_paused = true)]
async fn completion_flushes_and_failure_does_not() {
    let holding =
        || Flow::new().map_async(2, after_seconds).buffer(8, Overflow::Backpressure).grouped(3);
    assert_eq!(all(Source::from_iter([2, 1]).via(holding())).await, [[2, 1]]);
    assert_eq!(all(Source::from_iter([1, 1, 1]).via(holding())).await.len(), 1);
    let idle = Source::<u8>::never().take_within(secs(9)).grouped_within(3, secs(1));
    assert!(all(idle).await.is_empty());

    let (mut input, mut output, _running) = probe(holding());
    input.send(1).await;
    input.fail("broken");
    assert_eq!(output.expect_failure().await.to_string(), "broken");

    let cut = |truncated| Source::single("a;b").delimiter(";", 9, truncated);
    assert_eq!(failure(cut(Truncated::Fail)).await.kind(), ErrorKind::Codec);
    assert_eq!(all(cut(Truncated::Emit)).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn tick_drops_the_ticks_that_nobody_asked_for() {
    let stalling = Source::tick(secs(2))
        .zip(Source::from_iter([7, 0, 0]))
        .map_async(1, |(_, s)| after_seconds(s));
    assert_eq!(arrivals(Source::tick(secs(2)).take(3)).await, [0, 2000, 4000]);
    assert_eq!(arrivals(stalling).await, [7000, 8000, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn finished_calls_keep_their_slots_and_unordered_ones_their_side_of_a_watermark() {
    let start = Instant::now();
    let began = Source::from_iter([9, 1, 1]).map_async(2, move |seconds| async move {
        let began = start.elapsed().as_secs();
        after_seconds(seconds).await;
        began
    });
    assert_eq!(all(began).await, [0, 0, 9]);

    let (sink, seen) = record();
    let script = vec![Element(5, 0), Element(3, 1), Watermark(7), Element(1, 2)];
    play(script).map_async_unordered(3, after_seconds).run_with(sink).await.unwrap();
    assert_eq!(*seen.lock(), [Element(3, 1), Element(5, 0), Watermark(7), Element(1, 2)]);
}

#[tokio::test(start_paused = true)]
async fn partitioned_calls_take_turns_for_each_key_and_forget_idle_keys() {
    let start = Instant::now();
    let began = |parallelism| {
        Source::from_iter("aaab".chars()).map_async_partitioned(
            parallelism,
            |&key| key,
            move |_| async move {
                let began = start.elapsed().as_secs();
                after_seconds(1).await;
                began
            },
        )
    };
    assert_eq!(all(began(4)).await, [0, 1, 2, 0]);
    assert_eq!(all(began(3)).await, [3, 4, 5, 4]);

    let live = Arc::new(());
    let token = Arc::downgrade(&live);
    let keyed = Source::from_iter(0..100).map_async_partitioned(
        4,
        move |&n| (n, live.clone()),
        after_seconds,
    );
    let live_keys = all(keyed.map(move |_| token.strong_count() - 1)).await;
    // Each of the four calls in flight has its key twice.
    assert!(live_keys.iter().all(|&keys| keys <= 8), "{live_keys:?}");
}

#[tokio::test(start_paused = true)]
async fn broadcast_into_zip_needs_a_buffer_only_for_an_imbalance() {
    let diamond = |left: Flow<u64, u64>, right: Flow<u64, u64>| {
        let zipped = Source::from_iter(0..20).graph(|graph, numbers| {
            let [a, b] = graph.broadcast(numbers);
            a.via(left).zip(b.via(right))
        });
        timeout(secs(3600), zipped.run_with(Sink::count()))
    };
    let (slow, lagging) = (Flow::new().map_async(1, after_seconds), Flow::new().drop(5));
    assert_eq!(diamond(slow.clone(), Flow::new()).await.unwrap().unwrap(), 20);
    assert_eq!(diamond(Flow::new(), slow).await.unwrap().unwrap(), 20);
    assert!(diamond(Flow::new(), lagging.clone()).await.is_err());
    let buffered = Flow::new().buffer(5, Overflow::Backpressure);
    assert_eq!(diamond(buffered, lagging).await.unwrap().unwrap(), 15);
}

#[tokio::test(start_paused = true)]
async fn group_by_has_a_hard_limit_and_remembers_closed_keys() {
    let groups = |max| Source::from_iter(0..300).group_by(max, |n| n % 3);
    let firsts = |max| groups(max).map(|(_, numbers)| numbers.take(1)).merge_substreams();
    assert_eq!(all(firsts(3)).await, [0, 1, 2]);
    assert_eq!(failure(firsts(2)).await.kind(), ErrorKind::LimitExceeded);

    let too_narrow = groups(3).flat_map_merge(2, |(_, numbers)| numbers);
    assert!(timeout(secs(3600), all(too_narrow)).await.is_err());
    let one_stalls =
        groups(3).map(|(key, numbers)| numbers.initial_delay(secs(60 * u64::from(key == 0))));
    let early = arrivals(one_stalls.merge_substreams()).await.into_iter().filter(|&at| at == 0);
    assert!((1..100).contains(&early.count()));
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_the_stream_wherever_it_happens() {
    fn boom<T>(_: T) -> u8 {
        panic!("boom")
    }
    let backoff = Backoff::new(secs(1), secs(1));
    let flows: [Flow<u8, u8>; 7] = [
        Flow::new().map(boom).async_boundary(),
        Flow::new().map_async_unordered(2, |n| async move { boom(after_seconds(1).await) + n }),
        Flow::new().map_concat(|_| std::iter::repeat_with(|| boom(()))),
        Flow::new().fold(0, |_, n| boom(n)).supervise(Supervision::Resume),
        Flow::new().flat_map_concat(|n| Source::try_from_future(async move { Ok(boom(n)) })),
        Flow::new().group_by(1, |&n| boom(n)).flat_map_concat(|(_, sub)| sub),
        Flow::new().retry_with_backoff(1, backoff, |n| async move { Ok(boom(n)) }),
    ];
    for flow in flows {
        let (mut input, mut output, running) = probe(flow);
        output.request(1);
        input.send(1).await;
        assert_eq!(output.expect_failure().await.kind(), ErrorKind::Panicked);
        assert_eq!(running.await.unwrap_err().kind(), ErrorKind::Panicked);
        input.expect_cancel().await;
    }
}

#[tokio::test(start_paused = true)]
async fn throttle_is_a_bucket_that_starts_full_and_refills_only_to_its_burst() {
    let pausing = Source::from_iter([0, 0, 0, 60, 0, 0]).map_async(1, after_seconds);
    assert_eq!(arrivals(pausing.throttle(20, secs(1))).await, [0, 0, 50, 60_000, 60_000, 60_050]);
    let fast = arrivals(Source::repeat(()).take(55_000).throttle(50_000, secs(1))).await;
    assert_eq!((fast[4999], fast[54_999]), (0, 1000));

    let costing = |bucket| Source::from_iter([5, 1]).throttle_with(bucket, |&cost| cost);
    let bucket = Throttle::new(1, secs(1)).burst(2);
    assert_eq!(arrivals(costing(bucket)).await, [3000, 4000]);
    assert_eq!(failure(costing(bucket.enforcing())).await.kind(), ErrorKind::LimitExceeded);
}

#[tokio::test(start_paused = true)]
async fn restart_backoff_doubles_and_resets_with_time_but_not_with_elements() {
    let backoff = Backoff::new(secs(1), secs(4)).jitter(0.0);
    let lifetimes = Mutex::new([0, 0, 0, 0, 2, 0, 0].into_iter());
    let flaky = Source::restart_source_on_failure(backoff, move || {
        let lifetime = lifetimes.lock().next().unwrap();
        Source::single(()).concat(Source::failed("down").initial_delay(secs(lifetime)))
    });
    assert_eq!(arrivals(flaky.take(7)).await, [0, 1000, 3000, 7000, 11_000, 14_000, 16_000]);

    assert_eq!(all(Source::restart_source_on_failure(backoff, || Source::single(1))).await, [1]);
    let hopeless = Source::restart_source(backoff.max_retries(2), || Source::<u8>::failed("down"));
    assert_eq!(failure(hopeless).await.to_string(), "in failed: down");
    let jittery = Source::restart_source(Backoff::new(secs(10), secs(10)), || Source::single(()));
    let gaps: Vec<_> =
        arrivals(jittery.take(20)).await.windows(2).map(|at| at[1] - at[0]).collect();
    assert!(
        gaps.iter().all(|gap| (10_000..=12_001).contains(gap))
            && gaps.iter().any(|gap| *gap != gaps[0])
    );
}

#[tokio::test]
async fn an_always_ready_chain_starves_neither_timers_nor_its_neighbours() {
    let busy: [Source<u8>; 4] = [
        Source::repeat(0).filter(|_| false),
        Source::single(0).map_concat(std::iter::repeat).filter(|_| false),
        Source::repeat(0).flat_map_concat(|_| Source::empty()),
        Source::repeat(0).async_boundary().conflate(|a, _| a).filter(|_| false),
    ];
    for busy in busy {
        assert!(all(busy.clone().take_within(Duration::from_millis(1))).await.is_empty());
        assert_eq!(all(busy.clone().merge(Source::single(1)).take(1)).await, [1]);
        assert_eq!(all(Source::single(1).merge_preferred(busy.clone()).take(1)).await, [1]);
        let both = Source::from_iter([busy.clone(), Source::single(1)]);
        assert_eq!(all(both.flat_map_merge(2, |source| source).take(1)).await, [1]);
        let (switch, running) = busy.kill_switch().to(Sink::ignore()).start().unwrap();
        tokio::task::yield_now().await;
        switch.shutdown();
        running.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn each_overflow_strategy_loses_its_own_elements() {
    let stalled = |overflow| Source::from_iter(1..=5).buffer(3, overflow).initial_delay(secs(1));
    for (overflow, kept, accepted) in [
        (Overflow::DropHead, &[3, 4, 5][..], 5),
        (Overflow::DropTail, &[1, 2, 5], 5),
        (Overflow::DropNew, &[1, 2, 3], 3),
        (Overflow::DropBuffer, &[4, 5], 5),
    ] {
        assert_eq!(all(stalled(overflow)).await, kept, "{overflow:?}");
        let (queue, running) = Source::queue(3, overflow).to(Sink::collect()).start().unwrap();
        assert_eq!((1..=5).filter(|&n| queue.try_offer(n).is_accepted()).count(), accepted);
        queue.complete();
        assert!(matches!(queue.offer(6).await, Offer::Closed));
        assert_eq!(running.await.unwrap(), kept, "{overflow:?}");
    }
    assert_eq!(all(stalled(Overflow::Backpressure)).await, [1, 2, 3, 4, 5]);
    assert_eq!(failure(stalled(Overflow::Fail)).await.kind(), ErrorKind::LimitExceeded);

    let source = Source::queue(1, Overflow::Backpressure);
    let ((queue, mut output), _running) =
        source.to_with(sink_probe(), |q, p| (q, p)).start().unwrap();
    assert!(queue.offer(1).await.is_accepted());
    assert!(matches!(queue.try_offer(2), Offer::Dropped));
    assert!(timeout(secs(60), queue.offer(3)).await.is_err());
    assert!(matches!(tokio::join!(queue.offer(4), output.expect_element()), (Offer::Accepted, 1)));
}

#[tokio::test]
async fn a_blocking_call_on_a_blocking_thread_stalls_no_timer_and_outlives_cancellation() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let (report, mut finished) = tokio::sync::mpsc::channel(1);
    let released = Arc::new(Mutex::new(released));
    let blocked = Source::single(()).map_async(1, move |()| {
        let (released, report) = (released.clone(), report.clone());
        tokio::task::spawn_blocking(move || report.blocking_send(released.lock().recv()))
    });
    let error = failure(blocked.idle_timeout(Duration::from_millis(1))).await;
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    release.send(()).unwrap();
    assert_eq!(finished.recv().await, Some(Ok(())));
}
