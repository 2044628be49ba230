//! Connectors as the ends of a Rust pipeline, with no worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_core::{BoxError, Error, Flow, Origin, Sink, Source};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::{
    Change, Claim, Mark, Message, Reporter, SinkBatch, SinkContext, SinkPart, SourceContext,
};
use crate::prepared::{AnyTask, Role};
use crate::{Config, ConnectorTypes, invalid};

const MIN_LINGER: Duration = Duration::from_millis(10);

/// What the source connector of `config` has, from its beginning to its current end.
///
/// Input that it cannot read fails the stream. Its transforms apply.
pub fn source_to_end(types: &ConnectorTypes, config: &Config) -> Result<Source<Message>, Error> {
    read(types, config, true)
}

/// Like [`source_to_end`], but it goes on with whatever comes. An outage fails the stream.
pub fn source(types: &ConnectorTypes, config: &Config) -> Result<Source<Message>, Error> {
    read(types, config, false)
}

/// The rows of the tables that `config` captures, and then their changes, with no log.
///
/// Nothing keeps its place, so each run begins with a copy. It leaves no replication slot behind.
pub fn changes<T: DeserializeOwned + Send + 'static>(
    types: &ConnectorTypes,
    config: &Config,
) -> Result<Source<Change<T>>, Error> {
    let events = source(types, config)?.filter_map(|message| message.value);
    Ok(events.try_map(|event| Ok(serde_json::from_slice(&event)?)))
}

fn read(
    types: &ConnectorTypes,
    config: &Config,
    stops_at_end: bool,
) -> Result<Source<Message>, Error> {
    let prepared = types.prepare(config)?;
    let Role::Source(connector) = prepared.role.clone() else {
        return Err(invalid(format!("{} is a sink", config.name())));
    };
    let context = SourceContext {
        name: config.name().into(),
        task: 0,
        tasks: 1,
        stops_at_end,
        positions: Default::default(),
        logs: None,
        reporter: Reporter::of(config),
    };
    let batches = Source::lazy_source(move || {
        connector.clone().source(context.clone()).unwrap_or_else(Source::failed)
    });
    let messages = batches.try_map(move |mut batch| {
        if let Some((_, cause)) = batch.rejected.pop() {
            return Err(cause.into());
        }
        let mut messages = Vec::new();
        batch.unpack();
        batch.messages.iter().try_for_each(|it| prepared.transforms.apply(it, &mut messages))?;
        batch.on_commit.into_iter().for_each(|then| then());
        Ok(messages)
    });
    Ok(messages.map_concat(|messages| messages))
}

/// Writes messages through the sink connector of `config`, at least once. It needs no `topics`.
///
/// A message that the target rejects fails the stream. Its transforms apply.
pub fn sink(types: &ConnectorTypes, config: &Config) -> Result<Sink<Message>, Error> {
    let prepared = types.prepare(&config.clone().set("topics", "*"))?;
    let Role::Sink(connector) = prepared.role.clone() else {
        return Err(invalid(format!("{} is a source", config.name())));
    };
    let (batching, name) = (connector.batching(), config.name().to_owned());
    let transformed = Flow::new().try_map(move |message| {
        let mut messages = Vec::new();
        Ok(prepared.transforms.apply(&message, &mut messages).map(|()| messages)?)
    });
    let batches = transformed.map_concat(|messages| messages).grouped_weighted_within(
        batching.max_bytes as u64,
        batching.linger.max(MIN_LINGER),
        move |message| message.bytes().max(batching.max_bytes / batching.max_records) as u64,
    );
    let (shared, reporter) = (Arc::new(Mutex::new(None)), Reporter::of(config));
    let written = batches.try_map_async(1, move |messages| {
        let (shared, connector) = (shared.clone(), connector.clone());
        let context = SinkContext { name: name.clone(), reporter: reporter.clone() };
        async move {
            let mut shared = shared.lock().await;
            let mut writer = match shared.take() {
                Some(writer) => writer,
                None => Writer { task: connector.open(context).await?, marks: HashMap::new() },
            };
            writer.write(messages).await?;
            *shared = Some(writer);
            Ok::<_, BoxError>(())
        }
    });
    Ok(written.to(Sink::ignore()))
}

/// Numbers each topic's messages as if they were one partition, on from what the target holds.
struct Writer {
    task: Box<dyn AnyTask>,
    marks: HashMap<Arc<str>, Mark>,
}

impl Writer {
    async fn write(&mut self, mut messages: Vec<Message>) -> Result<(), Error> {
        for run in messages.chunk_by_mut(|a, b| a.topic == b.topic) {
            let topic = run[0].topic.clone();
            if !self.marks.contains_key(&topic) {
                let start = Mark { topic_id: Uuid::nil(), pass: Uuid::nil(), offset: 0 };
                let mut claims = [Claim {
                    topic: topic.clone(),
                    partition: 0,
                    start,
                    earliest: 0,
                    written: 0,
                    is_open: true,
                }];
                self.task.claim(&mut claims).await?;
                self.marks.insert(topic.clone(), claims[0].start);
            }
            let mark = self.marks.get_mut(&topic).expect("it has been claimed");
            let first_offset = mark.offset;
            for message in &mut *run {
                message
                    .origin
                    .get_or_insert_with(|| Origin::sharing(topic.clone(), 0, mark.offset));
                mark.offset += 1;
            }
            let part = SinkPart { topic, partition: 0, first_offset, mark: *mark, messages: run };
            self.task.write(&SinkBatch(vec![part])).await?;
        }
        Ok(())
    }
}
