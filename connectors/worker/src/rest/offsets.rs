//! The routes of offsets.

use axum::Json;
use axum::extract::{Path, State};
use millstream_core::Error;
use millstream_log::Start;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Body, Reply, Shared};
use crate::{StoredOffset, invalid};

#[derive(Serialize, Deserialize)]
pub(super) struct Offsets {
    offsets: Vec<Pair>,
}

#[derive(Serialize, Deserialize)]
struct Pair {
    partition: Value,
    offset: Option<Box<RawValue>>,
}

impl From<StoredOffset> for Pair {
    fn from(stored: StoredOffset) -> Self {
        match stored {
            StoredOffset::Source { name, position } => Self {
                partition: json!({ "name": name }),
                offset: position.and_then(|json| RawValue::from_string(json).ok()),
            },
            StoredOffset::Sink { topic, partition, offset } => Self {
                partition: json!({ "kafka_topic": topic, "kafka_partition": partition }),
                offset: to_raw_value(&json!({ "kafka_offset": offset })).ok(),
            },
        }
    }
}

#[doc(hidden)]
impl TryFrom<Pair> for StoredOffset {
    type Error = Error;

    fn try_from(Pair { partition, offset }: Pair) -> Result<Self, Error> {
        if let Some(name) = partition["name"].as_str() {
            return Ok(Self::Source {
                name: name.into(),
                position: offset.map(|it| it.get().into()),
            });
        }
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        let read = || {
            let offset = match offset {
                Some(json) => {
                    Some(number(&serde_json::from_str::<Value>(json.get()).ok()?["kafka_offset"])?)
                }
                None => None,
            };
            let (topic, partition) =
                (partition["kafka_topic"].as_str()?, number(&partition["kafka_partition"])?);
            Some(Self::Sink { topic: topic.into(), partition: partition.try_into().ok()?, offset })
        };
        read().ok_or_else(|| invalid("give each partition and offset in the shape that GET shows"))
    }
}

pub(super) async fn read(State(api): Shared, Path(name): Path<String>) -> Reply<Json<Offsets>> {
    api.entry(&name).await?;
    Ok(Json(Offsets {
        offsets: api.connectors.offsets(&name).await?.into_iter().map(Into::into).collect(),
    }))
}

pub(super) async fn alter(
    State(api): Shared,
    Path(name): Path<String>,
    Body(body): Body<Offsets>,
) -> Reply {
    api.entry(&name).await?;
    let changes = body.offsets.into_iter().map(TryInto::try_into).collect::<Result<Vec<_>, _>>()?;
    api.connectors.set_offsets(&name, &changes).await?;
    Ok(Json(json!({ "message": "The offsets have been changed" })))
}

pub(super) async fn reset(State(api): Shared, Path(name): Path<String>) -> Reply {
    api.entry(&name).await?;
    let changes = api.connectors.offsets_at(&name, &Start::Beginning, &[]).await?;
    api.connectors.set_offsets(&name, &changes).await?;
    Ok(Json(json!({ "message": "The offsets have been reset" })))
}
