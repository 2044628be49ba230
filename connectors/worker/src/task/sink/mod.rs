//! Feeds a sink from its share of the partitions.

mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use millstream_client::{FetcherOptions, OffsetSpec, partition_for_key};
use millstream_core::Error;
use millstream_log::topics::{self, Offsets};
use millstream_protocol::{Offset, TopicPartition};
use uuid::Uuid;

use self::session::Session;
use super::lane::Lane;
use super::output::Output;
use super::{Task, matching_topics};
use crate::control::sink_offsets::{group_of, read_metadata};
use crate::prepared::{AnySink, AnyTask};
use crate::schemas::Decoder;
use crate::{Claim, Mark, SinkContext};

const FETCH_AHEAD_BYTES: usize = 16 << 20;

pub(crate) type Ends = Offsets;

/// A task's partitions, with the ids of their topics.
type Share = BTreeMap<TopicPartition, Uuid>;

pub(super) async fn run(
    task: &Task,
    connector: &Arc<dyn AnySink>,
    ends: &mut Option<Ends>,
) -> Result<(), Error> {
    let mut output = Output::open(task, task.log.client()).await?;
    let mut decoder = Decoder::new(&task.connector.common.registry, &task.log)?;
    loop {
        let context = SinkContext { name: task.name().into(), reporter: task.reporter.clone() };
        let (share, mut sink) = (share_of(task).await?, connector.clone().open(context).await?);
        let lanes = claim(task, &share, &mut *sink).await?;
        let (batching, output) = (connector.batching(), &mut output);
        let mut session = Session { task, sink, output, lanes, batching, turn: 0 };
        // The pass must be in the log before the target has it.
        session.commit().await?;
        task.reporter.0.lock().failure.take_if(|(_, is_outage)| *is_outage);
        let outcome = session.run(&share, ends, &mut decoder).await;
        let committed = session.commit().await;
        if outcome.and_then(|is_done| committed.map(|()| is_done))? {
            return Ok(());
        }
    }
}

async fn share_of(task: &Task) -> Result<Share, Error> {
    let (common, tasks, mut share) = (&task.connector.common, task.connector.tasks, Share::new());
    for topic in matching_topics(task.log.client(), &common.topics).await? {
        let first = partition_for_key(topic.name.as_bytes(), tasks).0;
        let is_own = |at: &TopicPartition| (first + at.partition.0) % tasks == task.number;
        if common.dead_letters.as_deref() != Some(&topic.name) {
            let id = topic.id.map_or(Uuid::nil(), |id| id.0);
            share.extend(topic.topic_partitions().filter(is_own).map(|at| (at, id)));
        }
    }
    Ok(share)
}

async fn claim(task: &Task, share: &Share, sink: &mut dyn AnyTask) -> Result<Vec<Lane>, Error> {
    let (client, partitions) = (task.log.client(), Vec::from_iter(share.keys().cloned()));
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let committed = client.stable_committed_offsets(&group_of(task.name()), &partitions).await?;
    let earliest = topics::offsets(client, &partitions, OffsetSpec::Earliest).await?;
    let claim_of = |(at, &topic_id): (&TopicPartition, _)| {
        let (committed, Offset(earliest)) = (committed.get(at), earliest[at]);
        // Offsets that another tool has set have no pass, and begin a new one.
        let known = committed.map_or(Ok(None), |it| read_metadata(&it.metadata))?;
        let (pass, written) = known.unwrap_or_else(|| (Uuid::new_v4(), 0));
        let start = Mark { topic_id, pass, offset: committed.map_or(earliest, |it| it.offset.0) };
        Ok(Claim {
            topic: at.topic.clone(),
            partition: at.partition.0,
            start,
            earliest,
            written,
            is_open: committed.is_none(),
        })
    };
    let mut claims = share.iter().map(claim_of).collect::<Result<Vec<_>, Error>>()?;
    sink.claim(&mut claims).await?;
    let fetcher = client.fetcher(FetcherOptions::default().buffer_bytes(FETCH_AHEAD_BYTES));
    let lane = |(at, claim): (TopicPartition, Claim)| {
        Lane::new(fetcher.read(at, Offset(claim.start.offset)), &claim)
    };
    Ok(partitions.into_iter().zip(claims).map(lane).collect())
}

/// Whether, since the last look, the other tasks have got nearer to where their partitions ended
/// at the first.
async fn have_others_advanced(
    task: &Task,
    last: &mut Option<(Offsets, u64)>,
) -> Result<bool, Error> {
    let client = task.log.client();
    let (ends, before) = match last {
        Some(last) => last,
        None => {
            let (own, all) = (
                share_of(task).await?,
                matching_topics(client, &task.connector.common.topics).await?,
            );
            let others =
                all.iter().flat_map(|it| it.topic_partitions()).filter(|it| !own.contains_key(it));
            last.insert((
                topics::offsets(client, &Vec::from_iter(others), OffsetSpec::Latest).await?,
                0,
            ))
        }
    };
    let (group, partitions) = (group_of(task.name()), Vec::from_iter(ends.keys().cloned()));
    if partitions.is_empty() {
        return Ok(false);
    }
    let committed = client.stable_committed_offsets(&group, &partitions).await?;
    let reached =
        ends.iter().filter_map(|(at, end)| Some(committed.get(at)?.offset.0.min(end.0))).sum();
    Ok(std::mem::replace(before, reached) < reached)
}
