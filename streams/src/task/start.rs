//! Starts a task from what the log has committed for it.

use std::collections::HashMap;
use std::sync::Arc;

use millstream_control::format::Progress;
use millstream_core::host::{Hosts, start_hosted};
use millstream_core::{Error, ErrorKind};
use millstream_log::host::{Hosted, Lane, from_client, resolve_start};
use millstream_protocol::TopicPartition;

use super::input::OpenedInput;
use super::{Task, TaskHost, TaskId};
use crate::instance::{Shared, would_count_twice};

pub(crate) async fn start(shared: Arc<Shared>, id: TaskId) -> Result<Task, Error> {
    let section = &shared.plan.sections[id.section];
    let at = |topic: &Arc<str>| TopicPartition::new(topic.clone(), id.partition);
    let (client, app) = (shared.client(), &shared.settings.name);

    // The offsets come first: waiting for them settles the previous owner's last commit.
    let partitions: Vec<_> = section.inputs.iter().map(|input| at(&input.topic)).collect();
    let committed = client.stable_committed_offsets(app, &partitions).await.map_err(from_client)?;

    let stores = shared.restore(id).await?;
    for store in stores.values() {
        if committed.is_empty() && !store.is_empty()? {
            return Err(would_count_twice(app, &partitions[0]));
        }
    }

    let mut inputs = HashMap::new();
    for (input, partition) in section.inputs.iter().zip(partitions) {
        let (position, metadata) = match committed.get(&partition) {
            Some(committed) => (committed.offset, committed.metadata.as_str()),
            None => {
                let only = std::slice::from_ref(&partition);
                (resolve_start(client, only, &input.start).await?[&partition], "")
            }
        };
        let Progress { watermarks, .. } =
            Progress::decode(metadata, shared.topics.senders(&input.topic))
                .map_err(|cause| Error::new(ErrorKind::Codec, format!("{partition}: {cause}")))?;
        let skips = shared.skips_in(&partition);
        let opened = OpenedInput {
            committed: committed.contains_key(&partition).then_some(position),
            lane: Lane::new(&shared.fetcher, partition, position)
                .skipping(skips)
                .with_watermarks(watermarks),
            allows_dead_letters: !input.is_repartition,
        };
        inputs.insert(input.topic.clone(), opened);
    }

    let host = Arc::new(TaskHost::new(id, shared.clone(), inputs, stores));
    let hosts = Hosts::default().with(host.clone()).with(Arc::new(Hosted(host.clone())));
    let span = tracing::info_span!("task", %app, section = id.section, partition = id.partition.0);
    let (run, running) = span.in_scope(|| start_hosted(&section.graph, hosts))?;
    Ok(Task { host, run, running, barrier: None })
}
