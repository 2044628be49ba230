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
