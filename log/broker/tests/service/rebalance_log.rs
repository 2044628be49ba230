//! Each rebalance is logged with its cause.

use std::cell::RefCell;
use std::io;
use std::sync::Once;
use std::time::Duration;

use millstream_protocol::messages::*;
use tokio::time::sleep;

use crate::consumer_groups::Member;
use crate::harness::Harness;
use crate::requests::*;

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Each test's broker runs on the test's own thread.
struct ThreadsLog;

impl io::Write for ThreadsLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_logging() {
    // With a subscriber for one thread, another test could switch a log statement off for all.
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        tracing_subscriber::fmt().with_ansi(false).with_writer(|| ThreadsLog).init();
        tracing::callsite::rebuild_interest_cache();
    });
    LOG.take();
}

/// The causes logged for group `g` since the last call.
fn causes() -> Vec<String> {
    let log = String::from_utf8(LOG.take()).unwrap();
    let rebalances = log.lines().filter(|line| line.contains(r#"rebalancing group="g""#));
    rebalances.map(|line| line.split_once("cause=").unwrap().1.replace(['"', '\\'], "")).collect()
}

#[tokio::test(start_paused = true)]
async fn under_the_classic_protocol() {
    start_logging();
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let id = client.join_alone("a").await.member_id;
    assert_eq!(causes(), [format!("member {id} joined")]);

    let reason = Some("metadata changed".into());
    client.call(JoinGroupRequest { reason, ..join_request(&id, Some("a")) }).await;
    assert_eq!(causes(), [format!("member {id} asked for a rebalance (metadata changed)")]);

    let mut changed = join_request(&id, Some("a"));
    changed.protocols[0].metadata = "other".into();
    client.call(changed).await;
    assert_eq!(causes(), [format!("member {id} changed its subscription")]);

    let id = client.join_alone("a").await.member_id;
    assert_eq!(causes(), [format!("static member {id} restarted")]);

    sleep(Duration::from_secs(11)).await;
    assert_eq!(causes(), [format!("member {id} sent no heartbeat within the session timeout")]);

    let member_id = client.join_alone("b").await.member_id;
    let expected = ["joined", "left"].map(|event| format!("member {member_id} {event}"));
    let leave = LeaveGroupRequest { group_id: "g".into(), member_id, members: Vec::new() };
    client.call_at(0, leave).await;
    assert_eq!(causes(), expected);
}

#[tokio::test(start_paused = true)]
async fn under_the_consumer_protocol() {
    start_logging();
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let (mut a, mut b) = (Member::new("a"), Member::new("b"));
    a.beat(&mut client).await.unwrap();
    a.beat(&mut client).await.unwrap();
    a.0.subscribed_topic_names = Some(vec!["t".into(), "u".into()]);
    a.beat(&mut client).await.unwrap();
    client.create_topic("u", 1, &[]).await;
    a.beat(&mut client).await.unwrap();
    b.beat(&mut client).await.unwrap();
    a.beat_at(&mut client, -1).await.unwrap();
    sleep(Duration::from_secs(46)).await;
    let expected = [
        "member a joined",
        "member a changed its subscription",
        "the subscribed topics changed",
        "member b joined",
        "member a left",
        "member b sent no heartbeat within the session timeout",
    ];
    assert_eq!(causes(), expected);
}
