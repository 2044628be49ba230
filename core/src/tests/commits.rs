//! Pipelines that commit offsets: what they refuse, and how they stop.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::{after_seconds, failure, secs};
use crate::host::*;
use crate::*;

type Offset = Arc<Mutex<u64>>;

/// An endless source of offsets. It commits each barrier a second after the barrier is reached.
fn committing(committed: &Offset) -> Source<u64> {
    let committed = committed.clone();
    let node = Node::new("committing", move |build| {
        let committer = Arc::new(Committer::new(build));
        let (injector, commits) = (build.barrier_injector(), VecDeque::new());
        build.output(Committing {
            next: 0,
            injector,
            commits,
            committer,
            committed: committed.clone(),
        });
        Ok(())
    });
    source_from_node(node.commits_offsets())
}

struct Committing {
    next: u64,
    injector: BarrierInjector,
    commits: VecDeque<BoxFuture<'static, ()>>,
    committer: Arc<Committer>,
    committed: Offset,
}

impl Stage for Committing {
    type Out = u64;

    fn pull(&mut self, cx: &mut Cx) -> Event<u64> {
        if let Some(barrier) = self.injector.next(cx) {
            let (run, offset) = (cx.run().clone(), self.next);
            let (committer, committed) = (self.committer.clone(), self.committed.clone());
            self.commits.push_back(Box::pin(async move {
                run.barriers().reached(barrier).await;
                after_seconds(1).await;
                *committed.lock() = offset;
                committer.committed(barrier);
            }));
            return Event::Barrier(barrier);
        }
        if self.injector.is_stopping(cx) || !cx.spend() {
            return Event::Pending;
        }
        self.next += 1;
        Event::Element(self.next - 1)
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while self
            .commits
            .pop_front_if(|commit| commit.poll_unpin(&mut cx.task()).is_ready())
            .is_some()
        {}
        Ok(())
    }
}

/// A slow sink, and how many elements it has processed.
fn processing() -> (Sink<u64>, Offset) {
    let processed = Offset::default();
    let count = processed.clone();
    let slow = Flow::new()
        .map_async_unordered(3, |n| after_seconds(n % 3 + 1))
        .grouped_within(7, secs(60));
    (slow.to(Sink::for_each(move |group: Vec<u64>| *count.lock() += group.len() as u64)), processed)
}

#[tokio::test(start_paused = true)]
async fn shutdown_commits_exactly_what_was_processed() {
    let (buffer, boundary) =
        (Flow::new().buffer(9, Overflow::Backpressure), Flow::new().async_boundary());
    for (before, after) in
        [(Flow::new(), Flow::new()), (buffer.clone(), boundary.clone()), (boundary, buffer)]
    {
        let (committed, (sink, processed)) = (Offset::default(), processing());
        let (switch, running) =
            committing(&committed).via(before).kill_switch().via(after).to(sink).start().unwrap();
        after_seconds(20).await;
        switch.shutdown();
        running.await.unwrap();
        assert!(*processed.lock() > 20);
        assert_eq!(*committed.lock(), *processed.lock());
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_switch_stops_every_branch_at_the_same_barrier() {
    let (committed, switch) = (Offset::default(), KillSwitch::new());
    let ((near, near_count), (far, far_count)) = (processing(), processing());
    let switched = Flow::new().shared_kill_switch(&switch);
    let far = Flow::new().async_boundary().via(switched.clone()).to(far);
    let running = committing(&committed).run_with(Sink::broadcast([switched.to(near), far]));
    after_seconds(20).await;
    switch.shutdown();
    running.await.unwrap();
    assert_eq!([*near_count.lock(), *far_count.lock()], [*committed.lock(); 2]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_every_source_of_a_merge() {
    let (left, right, (sink, processed)) = (Offset::default(), Offset::default(), processing());
    let merged = committing(&left).merge(committing(&right).async_boundary());
    let (switch, running) = merged.kill_switch().to(sink).start().unwrap();
    after_seconds(20).await;
    switch.shutdown();
    running.await.unwrap();
    assert_eq!(*left.lock() + *right.lock(), *processed.lock());
}

#[tokio::test(start_paused = true)]
async fn abort_commits_nothing_and_cuts_a_stuck_shutdown_short() {
    let committed = Offset::default();
    let stuck = Sink::for_each_async(4, |_| std::future::pending());
    let (switch, running) = committing(&committed).kill_switch().to(stuck).start().unwrap();
    after_seconds(1).await;
    switch.shutdown();
    after_seconds(60).await;
    switch.abort("enough");
    assert_eq!(running.await.unwrap_err().to_string(), "in kill_switch: enough");
    assert_eq!(*committed.lock(), 0);
}

#[tokio::test(start_paused = true)]
async fn operators_that_could_commit_a_lost_element_are_refused_by_name() {
    let (source, backoff) = (|| committing(&Offset::default()), Backoff::new(secs(1), secs(1)));
    let refused = [
        ("take", source().take(1)),
        ("take_within", source().take_within(secs(1))),
        ("limit", source().limit(1)),
        ("drop", source().drop(1)),
        ("scan", source().scan(0, |a, b| a + b)),
        ("try_scan_async", source().try_scan_async(0, |_, n| async move { Ok(n) })),
        ("reduce", source().reduce(u64::max)),
        ("sliding", source().sliding(2, 1).map(|_| 0)),
        ("buffer", source().buffer(1, Overflow::DropNew)),
        ("expand", source().expand(Some)),
        ("keep_alive", source().keep_alive(secs(1), || 0)),
        ("group_by", source().group_by(1, |_| 0).map(|(key, _)| key)),
        ("zip_with", source().zip_with(source(), u64::max)),
        ("concat", source().concat(source())),
        ("single", source().merge(Source::single(1))),
        ("recover", source().recover(|_| None)),
        ("restart_flow", source().via(Flow::restart_flow(backoff, Flow::new))),
        ("lines", source().map(|_| "").lines(9).map(|_| 0)),
        ("gzip", source().map(|_| "").gzip().map(|_| 0)),
        ("queue", source().also_to(Sink::queue(1))),
        ("head", source().also_to(Sink::head())),
        ("committing", Source::restart_source(backoff, source)),
    ];
    for (operator, source) in refused {
        let error = failure(source).await;
        assert_eq!((error.kind(), error.stage()), (ErrorKind::Invalid, Some(operator)));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_committed_past_a_side_sink_whose_failure_is_mapped() {
    let (committed, switch) = (Offset::default(), KillSwitch::new());
    let side =
        Sink::try_for_each_async(4, |_| async { Err((after_seconds(5).await, "").1.into()) });
    let source = committing(&committed).shared_kill_switch(&switch).also_to(side);
    let running = source.map_error(|_| "mapped").async_boundary().run_with(Sink::ignore());
    after_seconds(1).await;
    switch.shutdown();
    assert_eq!(running.await.unwrap_err().to_string(), "mapped");
    assert_eq!(*committed.lock(), 0);
}
