//! Inputs that go quiet, on a paused clock.

use tokio::time::sleep;

use super::*;

const IDLE: Duration = Duration::from_secs(2);

fn closing_app(fixture: &Fixture) -> App {
    let by_user = fixture.clicks.values(Start::Beginning).key_by("by-user", |click| click.user);
    let mut app = App::new("counter");
    app.add(by_user.window(Tumbling::seconds(1)).on_close().count("n").to(fixture.counts.sink()));
    app
}

async fn run_for(fixture: &Fixture, app: &App, time: Duration) -> Counts {
    assert_eq!(app.run_until(&fixture.log, sleep(time)).await.unwrap().late, 0);
    fixture.results().await
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_holds_windows_open_until_it_counts_as_idle() {
    let fixture = Fixture::new(2).await;
    fixture.append_to(0, &[1, 1500]).await;
    let mut app = closing_app(&fixture);
    assert_eq!(run_for(&fixture, &app, 5 * IDLE).await, Counts::new());
    app.idle_after(IDLE).run_to_end(&fixture.log).await.unwrap();
    assert_eq!(run_for(&fixture, &app, IDLE / 2).await, Counts::new());
    assert_eq!(run_for(&fixture, &app, 5 * IDLE).await, Counts::from([((0, 0), 1)]));

    let all = Counts::from([((0, 0), 1), ((1000, 0), 1)]);
    assert_eq!(run_for(&fixture, app.advance_when_idle(), 5 * IDLE).await, all);
}

#[tokio::test(start_paused = true)]
async fn idleness_does_not_survive_a_restart() {
    let fixture = Fixture::new(2).await;
    fixture.append_to(0, &[1]).await;
    let mut app = closing_app(&fixture);
    run_for(&fixture, app.idle_after(IDLE), 3 * IDLE).await;
    fixture.append_to(0, &[5000]).await;
    run_for(&fixture, &app, IDLE / 2).await;
    fixture.append_to(1, &[2, 5000]).await;
    assert_eq!(run_for(&fixture, &app, IDLE / 2).await, Counts::from([((0, 0), 2)]));
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_backpressure_holds_up_is_not_idle() {
    let fixture = Fixture::new(2).await;
    fixture.append_to(0, &[1, 5000]).await;
    fixture.append_to(1, &[2, 3, 4, 5000]).await;
    let slow = fixture.clicks.values(Start::Beginning).map_async(1, |click| async {
        sleep(if (2..=4).contains(&click.time) { 2 * IDLE } else { Duration::ZERO }).await;
        click
    });
    let counts = slow.key_by("by-user", |click| click.user).window(Tumbling::seconds(1)).on_close();
    let mut app = App::new("counter");
    app.add(counts.count("n").to(fixture.counts.sink())).idle_after(IDLE);
    assert_eq!(run_for(&fixture, &app, 10 * IDLE).await, Counts::from([((0, 0), 4)]));
}

/// Counts the results of a foreign-key join by window.
async fn foreign_key_app(log: &Log) -> (App, Topic<u32, u32>) {
    let [left, right] = ["left", "right"].map(|name| log.topic::<u32>(name, Json).keys(Json));
    for topic in [&left, &right] {
        log.create_topic(NewTopic::new(topic.name()).partitions(1)).await.unwrap();
        append_rows(topic, &[1]).await;
    }
    let join =
        left.table(Start::Beginning).join_foreign(right.table(Start::Beginning), |_| Some(1));
    let results = join.left("j", |_, _| ()).filter_map(Update::into_keyed);
    let mut app = App::new("joiner");
    app.add(results.window(Tumbling::seconds(1)).count("n").to(Sink::ignore())).idle_after(IDLE);
    (app, left)
}

async fn append_rows(topic: &Topic<u32, u32>, times: &[u32]) {
    let row = |&time| NewRecord::new(time, 0).timestamp(Timestamp::from_millis(i64::from(time)));
    Source::from_iter(Vec::from_iter(times.iter().map(row))).run_with(topic.sink()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn tasks_that_feed_each_other_do_not_commit_all_the_time_to_say_they_are_idle() {
    let log = Log::in_memory().await.unwrap();
    let (app, _) = foreign_key_app(&log).await;
    let commits = app.run_until(&log, sleep(4 * IDLE)).await.unwrap().commits;
    assert!(commits < 50, "{commits}");
}

#[tokio::test(start_paused = true)]
async fn answers_are_not_idle_once_their_task_asks_again() {
    let log = Log::in_memory().await.unwrap();
    let (app, left) = foreign_key_app(&log).await;
    let resumed = async {
        sleep(2 * IDLE).await;
        append_rows(&left, &[5000, 7000, 9000]).await;
        sleep(IDLE).await;
    };
    assert_eq!(app.run_until(&log, resumed).await.unwrap().late, 0);
}

#[tokio::test(start_paused = true)]
async fn a_tasks_own_repartition_is_not_idle_once_its_input_resumes() {
    let log = Log::in_memory().await.unwrap();
    let events = log.topic::<u32>("events", Json).keys(Json);
    log.create_topic(NewTopic::new("events").partitions(1)).await.unwrap();
    append_rows(&events, &[1]).await;
    let pairs = events.keyed(Start::Beginning).graph(|graph, events| {
        let [left, right] = graph.broadcast(events);
        let join = left.join_stream(right.repartition("again"), Duration::ZERO, Duration::ZERO);
        join.inner("both", |_, _| ())
    });
    let mut app = App::new("joiner");
    app.add(pairs.to(Sink::ignore())).idle_after(IDLE);
    let resumed = async {
        sleep(2 * IDLE).await;
        append_rows(&events, &[5000, 7000, 9000]).await;
        sleep(IDLE).await;
    };
    assert_eq!(app.run_until(&log, resumed).await.unwrap().late, 0);
}
