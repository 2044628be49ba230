//! Starts a task from what the log has committed for it.

use std::collections::HashMap;
use std::sync::Arc;

use millstream_client::OffsetSpec;
use millstream_control::format::Progress;
use millstream_core::host::{Hosts, Supervised, start_hosted};
use millstream_core::{Error, ErrorKind};
use millstream_log::host::{Hosted, Lane, Times, resolve_start};
use millstream_log::topics::{Offsets, offsets};
use millstream_protocol::TopicPartition;

use super::input::OpenedInput;
use super::{Task, TaskHost, TaskId};
use crate::instance::{Shared, would_count_twice};

pub(crate) async fn start(shared: Arc<Shared>, id: TaskId) -> Result<Task, Error> {
    let section = &shared.plan.sections[id.section];
    let at = |topic: &Arc<str>| TopicPartition { topic: topic.clone(), partition: id.partition };
    let (client, app) = (shared.client(), &shared.settings.name);

    // The offsets come first: waiting for them settles the previous owner's last commit.
    let partitions: Vec<_> = section.inputs.iter().map(|input| at(&input.topic)).collect();
    let committed = client.stable_committed_offsets(app, &partitions).await?;

    let stores = shared.restore(id).await?;
    for store in stores.values() {
        if committed.is_empty() && !store.is_empty()? {
            return Err(would_count_twice(app, &partitions[0]));
        }
    }

    // Until its first fetch, an input would look empty to the others.
    let is_watched = section.takes_turns() || shared.settings.idle_after.is_some();
    let ends = match is_watched {
        true => offsets(client, &partitions, OffsetSpec::LatestStable).await?,
        false => Offsets::new(),
    };

    let mut inputs = HashMap::new();
    for (index, (input, partition)) in section.inputs.iter().zip(partitions).enumerate() {
        let (position, metadata) = match committed.get(&partition) {
            Some(committed) => (committed.offset, committed.metadata.as_str()),
            None => {
                let only = std::slice::from_ref(&partition);
                (resolve_start(client, only, &input.start).await?[&partition], "")
            }
        };
        let Progress { watermarks, leap, is_busy } =
            Progress::decode(metadata, shared.topics.senders(&input.topic))
                .map_err(|cause| Error::new(ErrorKind::Codec, format!("{partition}: {cause}")))?;
        let skips = shared.skips_in(&partition);
        let known_end = ends.get(&partition).copied().unwrap_or(position);
        // Only a commit says that it is no longer busy, and an upgrade may have left it no work.
        let committed = (committed.contains_key(&partition) && !is_busy).then_some(position);
        let mut lane = Lane::new(&shared.fetcher, partition, position).skipping(skips);
        *lane.times_mut() = Times::new(watermarks, leap);
        let opened = OpenedInput { index, lane, committed, known_end };
        inputs.insert(input.topic.clone(), opened);
    }

    let host = Arc::new(TaskHost::new(id, shared.clone(), inputs, stores));
    let backpressure = shared.settings.counters.backpressure(id.section);
    let hosts = backpressure
        .into_iter()
        .fold(Hosts::default(), Hosts::with)
        .with(host.clone())
        .with(Arc::new(Hosted(host.clone())))
        .with(Arc::new(Supervised(host.clone())));
    let span = tracing::info_span!("task", %app, section = id.section, partition = id.partition.0);
    let (run, running) = span.in_scope(|| start_hosted(&section.graph, hosts))?;
    shared.running.add(&host);
    Ok(Task { host, run, running, barrier: None })
}
