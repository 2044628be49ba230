//! A service that is down for minutes, on a paused clock.

use millstream_control::{AppControl, AppState};
use millstream_core::Supervision;
use tokio::time::{Instant, sleep};

use super::*;

const OUTAGE: Duration = Duration::from_mins(5);

#[tokio::test(start_paused = true)]
async fn a_service_that_is_down_for_five_minutes_loses_nothing_and_holds_no_transaction_open() {
    let (fixture, clicks) = (Fixture::new(2).await, clicks(5, 2000, 9));
    fixture.append(&clicks).await;
    let is_up_at = Instant::now() + OUTAGE;
    let call = move |click: Click| async move {
        match click.time {
            _ if Instant::now() >= is_up_at => Ok(click),
            ..900 => Ok(click),
            time if time % 2 == 0 => Err("connection refused".into()),
            _ => std::future::pending().await,
        }
    };
    let called = fixture.clicks.values(Start::Beginning).call(8, Duration::from_secs(20), call);
    let mut app = App::new("counter");
    app.add(count(called.supervise(Supervision::DeadLetter)).to(fixture.counts.sink()));
    app.dead_letters("dead");

    let meanwhile = async {
        sleep(Duration::from_secs(5)).await;
        for _ in 0..4 {
            let app = AppControl::new(&fixture.log, "counter").describe().await.unwrap();
            assert_eq!(app.state, AppState::Stalled);
            // Reading to the end would wait for an open transaction, until it timed out.
            let began = Instant::now();
            for topic in ["counts", "counter-by-user-repartition"] {
                let records = fixture
                    .log
                    .topic::<Vec<u8>>(topic, Raw)
                    .records(Start::Beginning.until(Until::End));
                records.run_with(Sink::ignore()).await.unwrap();
            }
            assert!(began.elapsed() < Duration::from_secs(1));
            sleep(Duration::from_mins(1)).await;
        }
    };
    let (summary, ()) = tokio::join!(app.run_to_end(&fixture.log), meanwhile);
    let summary = summary.unwrap();
    assert!(Instant::now() >= is_up_at);
    assert_eq!((summary.dead_letters, summary.late), (0, 0));
    assert!(fixture.results().await == batch_counts(&clicks));
}
