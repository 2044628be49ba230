//! What only an instance itself can see of its group.

use std::sync::Arc;

use millstream_control::group::Decision;
use millstream_control::{AppControl, Reset};
use millstream_core::Sink;
use millstream_core::host::pipeline_graph;
use millstream_log::{Log, NewTopic, Start, Text};
use millstream_protocol::PartitionId;
use tokio_util::sync::CancellationToken;

use super::{Setback, Shared, member};
use crate::App;
use crate::task::TaskId;

use crate::plan::Plan;

async fn prepare(log: &Log, address: &str) -> Arc<Shared> {
    let pipeline = log.topic::<String>("in", Text).values(Start::Beginning).to(Sink::ignore());
    let plan = Arc::new(Plan::new("app", &[pipeline_graph(pipeline)]).unwrap());
    let settings = App::new("app").advertise(address).settings.clone();
    Arc::new(Shared::prepare(log, plan, settings, false).await.unwrap())
}

#[tokio::test]
async fn every_instance_learns_who_has_each_task() {
    let log = Log::in_memory().await.unwrap();
    log.create_topic(NewTopic::new("in").partitions(2)).await.unwrap();
    let [a, b] = [prepare(&log, "a:1").await, prepare(&log, "b:2").await];
    let tasks = [0, 1].map(|id| TaskId { section: 0, partition: PartitionId(id) });
    assert_eq!(a.owner_of(tasks[0]), None);

    let stop = CancellationToken::new();
    let look = async {
        for (shared, own, other) in [(&a, "a:1", "b:2"), (&b, "b:2", "a:1")] {
            let has_both = |it: &Option<Arc<Decision>>| it.iter().any(|it| it.instances.len() == 2);
            shared.seat.decision.subscribe().wait_for(has_both).await.unwrap();
            let both = [(Some(own.to_owned()), true), (Some(other.to_owned()), false)];
            let owners = tasks.map(|task| shared.owner_of(task).unwrap());
            assert!(both.iter().all(|it| owners.contains(it) && shared.instances().contains(it)));
        }
        stop.cancel();
    };
    let (a, b, ()) = tokio::join!(member::work(&a, &stop), member::work(&b, &stop), look);
    assert!(a.is_ok() && b.is_ok());
}

#[tokio::test]
async fn an_instance_that_missed_a_reset_or_a_deletion_starts_no_task() {
    let log = Log::in_memory().await.unwrap();
    log.create_topic(NewTopic::new("in")).await.unwrap();
    let control = AppControl::new(&log, "app");
    let refusal = async |shared| match member::work(&shared, &CancellationToken::new()).await {
        Err(Setback::Final(error)) => error.to_string(),
        _ => panic!("it was not refused"),
    };
    let shared = prepare(&log, "a:1").await;
    control.reset(Reset::to(Start::End)).await.unwrap();
    assert!(refusal(shared).await.contains("was rewound or reset after this instance started"));

    let shared = prepare(&log, "a:1").await;
    control.delete().await.unwrap();
    assert!(refusal(shared).await.contains("has been deleted"));
}
