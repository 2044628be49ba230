//! The clients that read records and offsets, and those that share partitions in a group.

use std::time::Duration;

use millstream_client::{
    Client, ErrorKind, Fetched, FetcherOptions, GroupEvent, GroupMember, GroupOptions,
};
use millstream_history::{Isolation, Process, Record};
use millstream_protocol::{IsolationLevel, Offset, TopicPartition};
use tokio::time::timeout;

use super::load::{Actor, COMMITTER, TRANSACTIONAL_IDS};
use super::plan::{MAIN_TOPIC, partitions};
use crate::world::{any_of, one_in, pause_ms};

pub(super) fn values(fetched: &Fetched) -> impl Iterator<Item = Record> {
    fetched.records().map(Result::unwrap).map(|record| {
        (record.offset.0, u64::from_be_bytes(record.value.unwrap()[..].try_into().unwrap()))
    })
}

pub(super) async fn read(actor: Actor, partition: TopicPartition, level: IsolationLevel) {
    let isolation = match level {
        IsolationLevel::ReadCommitted => Isolation::ReadCommitted,
        IsolationLevel::ReadUncommitted => Isolation::ReadUncommitted,
    };
    let config = FetcherOptions::default().isolation(level).max_wait(Duration::from_secs(1));
    let fetcher = actor.client().fetcher(config.partition_bytes(any_of(&[1000, 1 << 20])));
    let mut from = Offset(0);
    loop {
        actor.process.seek(&partition, from.0);
        let mut reader = fetcher.read(partition.clone(), from);
        while !one_in(100) {
            match reader.next().await {
                Ok(fetched) if fetched.next_offset == fetched.from => {}
                Ok(fetched) => {
                    actor.process.polled(isolation, &partition, values(&fetched));
                    actor.succeeded();
                }
                Err(error) => {
                    assert_ne!(error.kind(), ErrorKind::OutOfRange, "{error}");
                    actor.think().await;
                }
            }
        }
        from = Offset(reader.position().0.saturating_sub(fastrand::u64(..50)));
    }
}

pub(super) fn groups() -> [&'static str; 3] {
    [COMMITTER, TRANSACTIONAL_IDS[0], TRANSACTIONAL_IDS[1]]
}

pub(super) async fn fetch_offsets(actor: Actor) {
    let client = actor.client();
    loop {
        if fetch_offset(&client, &actor.process, any_of(&groups()), any_of(&partitions())).await {
            actor.succeeded();
        }
        pause_ms(fastrand::u64(..500)).await;
    }
}

/// Returns whether it was answered.
pub(super) async fn fetch_offset(
    client: &Client,
    process: &Process,
    group: &str,
    partition: TopicPartition,
) -> bool {
    let pending = process.fetch_stable_offset(group, &partition);
    let fetched = client.stable_committed_offsets(group, &[partition]).await;
    fetched.map(|offsets| pending.returned(offsets.values().next().map(|it| it.offset.0))).is_ok()
}

/// It gets on while it owns one of the two partitions, and the coordinator agrees.
pub(super) async fn take_part_in_group(actor: Actor) {
    loop {
        let config =
            GroupOptions::new("members", [MAIN_TOPIC]).rebalance_timeout(Duration::from_secs(10));
        let mut member = actor.client().join_group(config);
        loop {
            match timeout(Duration::from_secs(1), member.next_event()).await {
                Ok(Ok(GroupEvent::Revoked(handover) | GroupEvent::Lost(handover))) => {
                    handover.acknowledge()
                }
                Ok(Ok(_)) => {}
                Ok(Err(_)) => break,
                Err(_) if commits_its_share(&member).await => actor.succeeded(),
                Err(_) => {}
            }
        }
    }
}

async fn commits_its_share(member: &GroupMember) -> bool {
    let share = member.handle().assignment().map(|it| it.partitions).unwrap_or_default();
    let offsets = share.into_iter().map(|partition| (partition, Offset(0).into())).collect();
    let committed = timeout(Duration::from_secs(1), member.handle().commit(&offsets)).await;
    offsets.len() == 1 && matches!(committed, Ok(Ok(())))
}
