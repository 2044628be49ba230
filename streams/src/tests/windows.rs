//! Results, lateness and state.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn windows_match_a_batch_computation_however_the_input_is_split_and_cached() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (fixture, clicks) = (Fixture::new(random.u32(1..6)).await, clicks(seed, 6000, 700));
        let state = tempfile::tempdir().unwrap();
        let mut app = fixture.app();
        app.memory_budget(1 << 20).commit_interval(Duration::from_millis(random.u64(1..20)));
        if seed % 2 == 0 {
            app.state_directory(state.path());
        }
        for part in clicks.chunks(random.usize(1500..4000)) {
            fixture.append(part).await;
            assert_eq!(app.run_to_end(&fixture.log).await.unwrap().late, 0, "seed {seed}");
        }
        assert!(fixture.results().await == batch_counts(&clicks), "seed {seed}");
    }
}

#[tokio::test]
async fn the_same_operators_run_in_a_plain_stream() {
    let (fixture, clicks) = (Fixture::new(3).await, clicks(1, 3000, 5));
    fixture.append(&clicks).await;
    let counts = latest(count(fixture.clicks.values(Start::Beginning.until(Until::End)))).await;
    assert_eq!(counts, batch_counts(&clicks));
}

#[tokio::test]
async fn a_record_is_late_by_its_own_partition_and_a_restart_reopens_no_window() {
    let fixture = Fixture::new(2).await;
    // 1299 leaves the first window open and 1300 closes it, but only for partition 0.
    fixture.append_to(0, &[1299, 1, 1300, 2]).await;
    assert_eq!(fixture.app().run_to_end(&fixture.log).await.unwrap().late, 1);
    fixture.append_to(0, &[3]).await;
    fixture.append_to(1, &[4]).await;
    assert_eq!(fixture.app().run_to_end(&fixture.log).await.unwrap().late, 1);
    assert_eq!(fixture.results().await, Counts::from([((0, 0), 2), ((1000, 0), 2)]));
}

#[tokio::test]
async fn local_state_is_reused_and_closed_windows_leave_the_changelog() {
    let (fixture, state) = (Fixture::new(1).await, tempfile::tempdir().unwrap());
    let mut app = fixture.app();
    app.state_directory(state.path());
    for times in [[10, 20], [30, 5000]] {
        fixture.append_to(0, &times).await;
        assert_eq!(app.run_to_end(&fixture.log).await.unwrap().restored, 0);
    }
    assert_eq!(fixture.results().await, Counts::from([((0, 0), 3), ((5000, 0), 1)]));

    assert_eq!(live_entries(&fixture.log, "counter-clicks-changelog").await, 1);

    let repartition = fixture.log.describe_topic("counter-by-user-repartition").await.unwrap();
    let kept = repartition.partitions[0].offsets.clone().unwrap();
    assert!(kept.start > 0 && kept.is_empty(), "{kept:?}");
}

#[tokio::test]
async fn state_from_another_log_is_not_trusted() {
    let state = tempfile::tempdir().unwrap();
    for times in [&[1, 2, 3][..], &[4]] {
        let fixture = Fixture::new(1).await;
        fixture.append_to(0, times).await;
        fixture.app().state_directory(state.path()).run_to_end(&fixture.log).await.unwrap();
        assert_eq!(fixture.results().await, Counts::from([((0, 0), times.len() as u64)]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_record_can_have_more_outputs_than_a_task_may_hold() {
    let fixture = Fixture::new(1).await;
    fixture.append_to(0, &[1, 2]).await;
    let blobs: Topic<(), Vec<u8>> = fixture.log.topic("blobs", Raw);
    let inflated =
        fixture.clicks.values(Start::Beginning).map_concat(|_| (0..300).map(|_| vec![0; 100_000]));
    App::new("inflater")
        .add(inflated.to(blobs.value_sink()))
        .run_to_end(&fixture.log)
        .await
        .unwrap();
    let written = blobs.values(Start::Beginning.until(Until::End)).run_with(Sink::count());
    assert_eq!(written.await.unwrap(), 600);
}

#[tokio::test]
async fn starting_at_the_end_is_remembered_even_if_nothing_was_read() {
    let fixture = Fixture::new(1).await;
    let mut app = App::new("counter");
    app.add(count(fixture.clicks.values(Start::End)).to(fixture.counts.sink()));
    for time in [1, 2] {
        fixture.append_to(0, &[time]).await;
        app.run_to_end(&fixture.log).await.unwrap();
    }
    assert_eq!(fixture.results().await, Counts::from([((0, 0), 1)]));
}
