//! Several instances, and ones that stop halfway.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

use super::*;

/// An app whose clicks pass through an async call and a side sink, and a signal that comes once it
/// has seen `clicks` of them.
fn watched_app(fixture: &Fixture, clicks: usize) -> (App, impl Future<Output = ()> + use<>) {
    let (seen, enough) = (AtomicUsize::new(0), Arc::new(Notify::new()));
    let signal = enough.clone();
    let watch = Sink::for_each(move |_| {
        if seen.fetch_add(1, Ordering::SeqCst) + 1 == clicks {
            signal.notify_one();
        }
    });
    let called = fixture.clicks.values(Start::Beginning).map_async(8, |click| async {
        tokio::task::yield_now().await;
        click
    });
    let mut app = App::new("counter");
    app.add(count(called.also_to(watch)).to(fixture.counts.sink()));
    app.commit_interval(Duration::from_millis(5));
    (app, async move { enough.notified().await })
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_that_join_and_leave_count_every_record_once() {
    let fixture = Fixture::new(4).await;
    let (first, first_has_begun) = watched_app(&fixture, 1);
    let (second, second_has_worked) = watched_app(&fixture, 200);
    let (log, second_left) = (&fixture.log, Notify::new());
    let second = async {
        first_has_begun.await;
        second.run_until(log, second_has_worked).await.unwrap();
        second_left.notify_one();
    };
    // Input keeps coming through both rebalances.
    let feed = async {
        let mut pace = tokio::time::interval(Duration::from_millis(10));
        for from in (0..).step_by(40) {
            pace.tick().await;
            let part = (from..from + 40).map(|time| Click { time, user: time as u32 % 7 });
            fixture.append(&Vec::from_iter(part)).await;
        }
    };
    let rest = async {
        tokio::select! {
            () = second => {}
            () = feed => {}
        }
    };
    tokio::join!(async { first.run_until(log, second_left.notified()).await.unwrap() }, rest);

    // The append that was cut short may still land, so the app's own offsets say what counts.
    first.run_to_end(log).await.unwrap();
    let done = fixture.clicks.cursor(Start::Beginning.group("counter")).await.unwrap();
    let read =
        fixture.clicks.values(Start::Beginning.until(Until::At(done))).run_with(Sink::collect());
    assert!(fixture.results().await == batch_counts(&read.await.unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_dropped_halfway_is_replaced_without_loss() {
    let (fixture, clicks) = (Fixture::new(3).await, clicks(3, 20_000, 20));
    fixture.append(&clicks).await;
    let state = tempfile::tempdir().unwrap();
    for seen in [500, 3000, 1, 5000] {
        let (mut app, halfway) = watched_app(&fixture, seen);
        app.state_directory(state.path()).session_timeout(Duration::from_secs(2));
        tokio::select! {
            ended = app.run(&fixture.log) => panic!("{ended:?}"),
            () = halfway => {}
        }
    }
    let mut app = fixture.app();
    app.state_directory(state.path()).run_to_end(&fixture.log).await.unwrap();
    assert!(fixture.results().await == batch_counts(&clicks));
}

/// More tasks than tokio lets one poll look at before it forces a yield.
#[tokio::test(flavor = "multi_thread")]
async fn one_instance_runs_hundreds_of_tasks() {
    let (fixture, clicks) = (Fixture::new(150).await, clicks(4, 1500, 20));
    fixture.append(&clicks).await;
    fixture.app().run_to_end(&fixture.log).await.unwrap();
    assert!(fixture.results().await == batch_counts(&clicks));
}
