//! Instances that have been replaced while they still run.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use millstream_core::ErrorKind;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_froze_and_lost_its_tasks_commits_nothing_stale_and_carries_on() {
    const PARTITIONS: u32 = 2;
    for freeze_at in [1, 700, 2500] {
        let directory = tempfile::tempdir().unwrap();
        let fixture = Fixture::on(Log::open(directory.path()).await.unwrap(), PARTITIONS).await;
        let clicks = clicks(5, 4000, 20);
        fixture.append(&clicks[..3000]).await;

        // It has one thread, so a closure that blocks stops its heartbeats and commits too.
        let (frozen, (thaw, thawed)) = (Arc::new(Notify::new()), std::sync::mpsc::sync_channel(1));
        let (seen, has_frozen, thawed) = (AtomicUsize::new(0), frozen.clone(), Mutex::new(thawed));
        let freeze = move |click| {
            if seen.fetch_add(1, Ordering::SeqCst) + 1 == freeze_at {
                has_frozen.notify_one();
                thawed.lock().recv().unwrap()
            }
            click
        };
        let (path, (stop, stopped)) = (directory.path().to_owned(), oneshot::channel::<()>());
        let zombie = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let Fixture { log, clicks, counts } =
                    Fixture::on(Log::open(path).await.unwrap(), PARTITIONS).await;
                let mut app = App::new("counter");
                app.add(count(clicks.values(Start::Beginning).map(freeze)).to(counts.sink()));
                app.session_timeout(Duration::from_secs(1))
                    .commit_interval(Duration::from_millis(1));
                app.run_until(&log, stopped).await
            })
        });
        frozen.notified().await;
        fixture.app().run_to_end(&fixture.log).await.unwrap();
        assert!(fixture.results().await == batch_counts(&clicks[..3000]));

        // Only the thawed instance is left to count these.
        thaw.send(()).unwrap();
        fixture.append(&clicks[3000..]).await;
        while fixture.results().await.values().sum::<u64>() < 4000 && !zombie.is_finished() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        drop(stop);
        zombie.await.unwrap().unwrap();
        fixture.app().run_to_end(&fixture.log).await.unwrap();
        assert!(fixture.results().await == batch_counts(&clicks), "frozen at {freeze_at}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_stops_when_a_copy_of_it_takes_its_place() {
    let (fixture, clicks) = (Fixture::new(2).await, clicks(6, 1000, 20));
    fixture.append(&clicks).await;
    let states = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [original, copy] = states.each_ref().map(|state| {
        let mut app = fixture.app();
        app.state_directory(state.path()).session_timeout(Duration::from_secs(2));
        app
    });
    let displaced = Notify::new();
    let original = async {
        let ended = original.run(&fixture.log).await;
        displaced.notify_one();
        ended
    };
    let copy = async {
        let first_update = fixture.counts.values(Start::Beginning).take(1);
        first_update.run_with(Sink::ignore()).await.unwrap();
        let [from, to] = states.each_ref().map(|state| state.path().join("counter/0"));
        fs::create_dir_all(&to).unwrap();
        fs::copy(from.join("instance.json"), to.join("instance.json")).unwrap();
        copy.run_until(&fixture.log, displaced.notified()).await.unwrap();
        copy.run_to_end(&fixture.log).await.unwrap();
    };
    fixture.log.create_topic(NewTopic::new("counts")).await.unwrap();
    let error = tokio::join!(original, copy).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced);
    assert!(error.to_string().contains("delete instance.json"), "{error}");
    assert!(fixture.results().await == batch_counts(&clicks));
}
