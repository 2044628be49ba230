//! Reads objects back into a topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::TryStreamExt;
use millstream_connect::kit::{blocking, check_topic_name, json};
use millstream_connect::{
    Connector, Guarantee, Message, Period, Settings, Size, SourceBatch, SourceConnector,
    SourceContext, bad_setting,
};
use millstream_core::{Error, ErrorKind, Source};
use object_store::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::parquet_reader::{self, Rows};
use crate::store::{self, S3, Store, failure};

const BATCH_BYTES: usize = 256 << 10;
const MAX_OBJECTS: usize = 1_000_000;

/// The source `object-store`: JSON Lines and Parquet objects, exactly once.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct ObjectStoreSource {
    /// As `s3://BUCKET/PREFIX`, or a folder. Objects under it named `*.jsonl` or `*.parquet` are read.
    url: String,
    /// The topic to write to.
    topic: String,
    /// How often to look for new objects.
    #[serde(default = "default_poll")]
    poll: Period,
    /// The largest object. Each is held in memory while it is read.
    #[serde(default = "default_max_object")]
    max_object: Size,
    #[serde(default)]
    s3: S3,
}

fn default_poll() -> Period {
    Period::seconds(30)
}

fn default_max_object() -> Size {
    Size(512 << 20)
}

/// It is kept under the object's path.
#[derive(Clone, Serialize, Deserialize)]
struct Position {
    size: u64,
    /// Lines or rows.
    rows: u64,
    is_done: bool,
}

impl Connector for ObjectStoreSource {
    const TYPE: &str = "object-store";
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn settings() -> Settings {
        Settings::from_json_schema(schemars::schema_for!(Self))
    }

    fn validate(&self) -> Result<(), Error> {
        check_topic_name(&self.topic).map_err(|problem| bad_setting("topic", problem))?;
        if self.poll.0.as_millis() < 100 {
            return Err(bad_setting("poll", "it takes 100ms or more"));
        }
        store::check_url(&self.url)
    }

    async fn check(&self) -> Result<(), Error> {
        store::open(&self.url, &self.s3)?.list(None).try_next().await.map(drop).map_err(failure)
    }
}

/// In order of their paths, which for a sink's objects in one folder is that of their offsets.
async fn objects(store: &Store) -> Result<Vec<ObjectMeta>, Error> {
    let (mut listing, mut objects) = (store.list(None), Vec::new());
    while let Some(object) = listing.try_next().await.map_err(failure)? {
        let is_hidden = object.location.parts().any(|part| part.as_ref().starts_with(['_', '.']));
        if !is_hidden && matches!(object.location.extension(), Some("jsonl" | "parquet")) {
            objects.push(object);
        }
        if objects.len() > MAX_OBJECTS {
            return Err(bad_setting("url", "there are over a million objects under it; narrow it"));
        }
    }
    objects.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(objects)
}

impl SourceConnector for ObjectStoreSource {
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error> {
        let settings = Self::clone(&self);
        let batches = try_stream! {
            let (store, mut positions) = (store::open(&settings.url, &settings.s3)?, BTreeMap::new());
            loop {
                for ObjectMeta { location, size, .. } in objects(&store).await? {
                    let path = location.to_string();
                    let known: Option<Position> = positions.get(&path).cloned().or(context.position(&path)?);
                    if known.as_ref().is_some_and(|it| it.size != size) {
                        tracing::warn!("{path} has been replaced, and is read from its start");
                    }
                    let position = known.filter(|it| it.size == size).unwrap_or(Position { size, rows: 0, is_done: false });
                    if position.is_done {
                        continue;
                    } else if size > settings.max_object.0 as u64 {
                        Err(bad_setting("max_object", format!("{path} has {size} bytes")))?;
                    }
                    let Some(content) = store::read(&store, &location).await? else { continue };
                    let mut object = Object::new(path, content, position, settings.topic.as_str().into())?;
                    while !object.position.is_done {
                        let batch;
                        (batch, object) = blocking(move || (object.next_batch(), object)).await?;
                        yield batch?;
                    }
                    positions.insert(object.path, object.position);
                }
                if context.stops_at_end() {
                    break;
                }
                tokio::time::sleep(settings.poll.0).await;
            }
        };
        Ok(Source::try_from_stream::<Error>(batches))
    }
}

struct Object {
    path: String,
    rows: Rows,
    position: Position,
    topic: Arc<str>,
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Codec, format!("cannot read {path}: {cause}"))
}

impl Object {
    fn new(
        path: String,
        content: Bytes,
        position: Position,
        topic: Arc<str>,
    ) -> Result<Self, Error> {
        let rows = if path.ends_with(".parquet") {
            parquet_reader::rows(content).map_err(|it| unreadable(&path, it))?
        } else {
            lines(content)
        };
        Ok(Self { rows: Box::new(rows.skip(position.rows as usize)), path, position, topic })
    }

    /// It ends at an unfit row, so that little is held back with that.
    fn next_batch(&mut self) -> Result<SourceBatch, Error> {
        let (mut messages, mut bytes, mut unfit) = (Vec::new(), 0, None);
        while bytes < BATCH_BYTES && unfit.is_none() && !self.position.is_done {
            let Some(row) =
                self.rows.next().transpose().map_err(|cause| unreadable(&self.path, cause))?
            else {
                self.position.is_done = true;
                break;
            };
            (bytes, self.position.rows) = (bytes + row.len(), self.position.rows + 1);
            match json::check(&row).map(drop) {
                Ok(()) => messages.push(Message::for_shared(self.topic.clone(), row)),
                Err(_) if row.is_empty() => {}
                Err(problem) => {
                    unfit = Some((
                        row,
                        format!("{}: line {}: {problem}", self.path, self.position.rows),
                    ))
                }
            }
        }
        let batch =
            SourceBatch::new(messages).from_place(&self.path).position(&self.path, &self.position);
        Ok(unfit.into_iter().fold(batch, |it, (row, problem)| {
            it.reject(Message::for_shared(self.topic.clone(), row), problem)
        }))
    }
}

fn lines(content: Bytes) -> Rows {
    let mut rest = content.slice_ref(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content));
    Box::new(std::iter::from_fn(move || {
        let length = rest.iter().position(|&byte| byte == b'\n').map_or(rest.len(), |end| end + 1);
        let line = Some(rest.split_to(length)).filter(|line| !line.is_empty())?;
        Some(Ok(line.slice_ref(line.trim_ascii())))
    }))
}

impl std::fmt::Debug for ObjectStoreSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ObjectStoreSource").field("url", &self.url).finish_non_exhaustive()
    }
}
