//! One task: reads its share of the partitions, and now and then looks at everything else.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use millstream_client::{
    Fetched, Fetcher, FetcherOptions, OffsetSpec, PartitionReader, TopicMetadata, partition_for_key,
};
use millstream_connect::kit::{Template, check_topic_name, matching_topics, outage};
use millstream_connect::{Message, SourceBatch, SourceContext, bad_setting};
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use millstream_log::topics;
use millstream_protocol::{Offset, TopicId, TopicPartition};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::Mirror;
use crate::anchors::Anchors;
use crate::groups::{Copies, Groups};

/// The position that has the id of the log that is read. No topic has such a name.
const SOURCE: &str = "/source";

/// It is kept under `<topic>/<partition>`.
#[derive(Serialize, Deserialize)]
struct Position {
    topic_id: Option<TopicId>,
    offset: u64,
}

struct Lane {
    reader: PartitionReader,
    topic_id: Option<TopicId>,
    /// Where the original ends, and where it did at the start.
    end: u64,
    first_end: u64,
}

impl Lane {
    fn name(&self) -> String {
        let TopicPartition { topic, partition } = self.reader.partition();
        format!("{topic}/{partition}")
    }
}

enum Phase {
    Copying {
        until: Instant,
    },
    /// Waits for all that was read to be committed, when the copies' ends make anchors.
    Settling(oneshot::Receiver<()>),
    Done,
}

pub(crate) struct Copier {
    settings: Mirror,
    renaming: Template,
    context: SourceContext,
    source: Log,
    target: Log,
    is_same_log: bool,
    fetcher: Fetcher,
    lanes: Vec<Lane>,
    turn: usize,
    copies: Copies,
    configs: HashMap<Arc<str>, BTreeMap<String, String>>,
    /// Positions other than offsets, as they were last set.
    noted: HashMap<String, serde_json::Value>,
    source_id: serde_json::Value,
    groups: Groups,
    phase: Phase,
}

impl Copier {
    pub(crate) async fn open(settings: Mirror, context: SourceContext) -> Result<Self, Error> {
        let logs = context.logs().cloned().ok_or_else(|| {
            bad_setting("type", "a mirror needs a worker; in a pipeline, read a `Topic`")
        })?;
        let (source, target) = (settings.open_source().await?.unwrap_or(logs.0), logs.1);
        let id = async |log: &Log| {
            log.client().describe_cluster().await.map(|it| it.id).map_err(Error::from)
        };
        let source_id = id(&source).await?;
        if context
            .position::<serde_json::Value>(SOURCE)?
            .is_some_and(|it| it != serde_json::json!(source_id))
        {
            let problem = "in the log that it writes to, a mirror of another log has this name; choose another";
            return Err(bad_setting("name", problem));
        }
        let is_same_log = source_id == id(&target).await?;
        if is_same_log && settings.rename == "{topic}" {
            return Err(bad_setting(
                "rename",
                "both logs are the same one, so the copies need other names",
            ));
        }
        let (settled, is_settled) = oneshot::channel();
        _ = settled.send(());
        let mut copier = Self {
            renaming: settings.renaming()?,
            fetcher: source.client().fetcher(FetcherOptions::default()),
            groups: Groups::new(source.client(), target.client(), &settings.groups),
            phase: Phase::Settling(is_settled),
            lanes: Vec::new(),
            turn: 0,
            copies: Copies::new(),
            configs: HashMap::new(),
            noted: HashMap::new(),
            source_id: serde_json::json!(source_id),
            settings,
            context,
            source,
            target,
            is_same_log,
        };
        copier.discover().await.map(|()| copier)
    }

    fn is_at_end(&self, lane: &Lane) -> bool {
        self.context.stops_at_end() && lane.reader.position().0 >= lane.first_end
    }

    pub(crate) async fn next(&mut self) -> Result<Option<SourceBatch>, Error> {
        let is_at_end =
            self.context.stops_at_end() && self.lanes.iter().all(|lane| self.is_at_end(lane));
        match &mut self.phase {
            Phase::Done => return Ok(None),
            Phase::Settling(is_settled) => {
                is_settled.await.map_err(|_| outage("the task is stopping"))?;
                let batch = self.look_around().await?;
                self.phase = if is_at_end {
                    Phase::Done
                } else {
                    Phase::Copying { until: Instant::now() + self.settings.poll.0 }
                };
                return Ok(Some(batch));
            }
            &mut Phase::Copying { until } if !is_at_end => tokio::select! {
                biased;
                () = sleep_until(until) => {}
                (lane, fetched) = self.next_fetch() => return self.copy(lane, fetched).map(Some),
            },
            Phase::Copying { .. } => {}
        }
        let (settled, is_settled) = oneshot::channel();
        self.phase = Phase::Settling(is_settled);
        Ok(Some(SourceBatch::default().on_commit(move || _ = settled.send(()))))
    }

    async fn next_fetch(&mut self) -> (usize, millstream_client::Result<Fetched>) {
        poll_fn(|cx| {
            for index in (self.turn..self.lanes.len()).chain(0..self.turn) {
                if !self.is_at_end(&self.lanes[index])
                    && let Poll::Ready(fetched) = self.lanes[index].reader.poll_next(cx)
                {
                    self.turn = index + 1;
                    return Poll::Ready((index, fetched));
                }
            }
            Poll::Pending
        })
        .await
    }

    fn copy(
        &mut self,
        index: usize,
        fetched: millstream_client::Result<Fetched>,
    ) -> Result<SourceBatch, Error> {
        let lane = &mut self.lanes[index];
        let fetched = fetched.map_err(Error::from).map_err(|error| match error.kind() {
            ErrorKind::NotFound => outage(error.to_string()),
            ErrorKind::OutOfRange => {
                let advice = format!("to go on without those records, delete its position {} with `millstream connect offsets`", lane.name());
                Error::new(ErrorKind::OutOfRange, format!("{error}; {advice}"))
            }
            _ => error,
        })?;
        lane.end = fetched.high_watermark.0;
        let (at, mut messages) = (lane.reader.partition(), Vec::new());
        for record in fetched.records() {
            let mut message = Message::from_fetched(at, record?);
            (message.topic, message.origin) = (self.copies[at].0.topic.clone(), None);
            messages.push(message);
        }
        let mut batch =
            SourceBatch::new(messages).from_place(format!("{at} from offset {}", fetched.from));
        if fetched.next_offset > fetched.from {
            batch = batch.position(
                &lane.name(),
                &Position { topic_id: lane.topic_id, offset: fetched.next_offset.0 },
            );
        }
        self.context
            .reporter()
            .lag(self.lanes.iter().map(|it| it.end.saturating_sub(it.reader.position().0)).sum());
        Ok(batch)
    }

    /// With nothing on its way, takes anchors and carries the groups over.
    async fn look_around(&mut self) -> Result<SourceBatch, Error> {
        if !self.context.stops_at_end() {
            self.discover().await?;
        }
        let copies = Vec::from_iter(self.copies.values().map(|(copy, _)| copy.clone()));
        let (ends, mut batch) = (
            topics::offsets(self.target.client(), &copies, OffsetSpec::Latest).await?,
            SourceBatch::default(),
        );
        let configs = self
            .configs
            .iter()
            .map(|(copy, it)| (format!("{copy}/configs"), serde_json::json!(it)));
        for (name, value) in configs.chain([(SOURCE.into(), self.source_id.clone())]) {
            if self.noted.insert(name.clone(), value.clone()).as_ref() != Some(&value) {
                batch = batch.position(&name, &value);
            }
        }
        for lane in &self.lanes {
            let (copy, anchors) =
                self.copies.get_mut(lane.reader.partition()).expect("each lane has one");
            let read = lane.reader.position().0;
            if anchors.last().is_none_or(|(original, _)| original != read) {
                anchors.add((read, ends[copy].0));
                batch = batch.position(&format!("{}/anchors", lane.name()), anchors);
            }
        }
        self.groups.carry_over(&self.copies).await.map(|()| batch)
    }

    async fn discover(&mut self) -> Result<(), Error> {
        let (prefix, suffix) = self
            .settings
            .rename
            .split_once("{topic}")
            .map(|(a, b)| (a.to_owned(), b.to_owned()))
            .unwrap_or_default();
        // Within one log, a copy can match the pattern too.
        let is_copy =
            |name: &str| self.is_same_log && name.starts_with(&prefix) && name.ends_with(&suffix);
        let mut found = matching_topics(self.source.client(), &self.settings.include).await?;
        found.retain(|topic| !is_copy(&topic.name));
        for topic in found {
            self.follow(&topic).await?;
        }
        Ok(())
    }

    async fn follow(&mut self, topic: &TopicMetadata) -> Result<(), Error> {
        let (task, tasks) = (self.context.task(), self.context.task_count());
        let first = partition_for_key(topic.name.as_bytes(), tasks).0;
        let own = Vec::from_iter(
            topic.topic_partitions().filter(|at| (first + at.partition.0) % tasks == task),
        );
        let name: Arc<str> = self.renaming.fill(|_| Ok::<_, Error>(topic.name.to_string()))?.into();
        check_topic_name(&name).map_err(|problem| bad_setting("rename", problem))?;
        let earlier = self.context.position(&format!("{name}/configs"))?.unwrap_or_default();
        let (source, applied) = (
            self.source.client(),
            (first == task).then(|| self.configs.entry(name.clone()).or_insert(earlier)),
        );
        if !own.is_empty() {
            crate::topics::align((source, topic), (self.target.client(), &name), applied).await?;
        }
        let new = Vec::from_iter(own.into_iter().filter(|at| !self.copies.contains_key(at)));
        let firsts = topics::offsets(source, &new, OffsetSpec::Earliest).await?;
        for (at, Offset(end)) in topics::offsets(source, &new, OffsetSpec::Latest).await? {
            let key = format!("{}/{}", at.topic, at.partition);
            let position =
                self.context.position::<Position>(&key)?.filter(|it| it.topic_id == topic.id);
            let anchors: Option<Anchors> =
                self.context.position(&format!("{key}/anchors"))?.filter(|_| position.is_some());
            let reader =
                self.fetcher.read(at.clone(), position.map_or(firsts[&at], |it| Offset(it.offset)));
            self.lanes.push(Lane { reader, topic_id: topic.id, end, first_end: end });
            self.copies.insert(
                at.clone(),
                (
                    TopicPartition { topic: name.clone(), partition: at.partition },
                    anchors.unwrap_or_default(),
                ),
            );
        }
        Ok(())
    }
}
