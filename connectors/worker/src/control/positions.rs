//! Where a source stands, in a topic of its own so that no other's transaction holds it up.

use std::collections::BTreeMap;

use bytes::Bytes;
use millstream_client::{Client, FetcherOptions, NewTopic, OffsetSpec};
use millstream_core::Error;
use millstream_log::topics::{self, Stretch};
use millstream_protocol::Offset;
use serde_json::value::RawValue;

use super::board::{decode, encode};
use crate::Message;

pub(crate) const SUFFIX: &str = millstream_protocol::topic_names::POSITIONS_SUFFIX;
const SEGMENT_BYTES: usize = 4 << 20;

pub(crate) async fn create_topic(client: &Client, connector: &str) -> Result<(), Error> {
    let topic = NewTopic::new(format!("{connector}{SUFFIX}"))
        .partitions(1)
        .config("cleanup.policy", "compact");
    client
        .ensure_topic(topic.config("segment.bytes", SEGMENT_BYTES.to_string()))
        .await
        .map(drop)
        .map_err(Error::from)
}

/// Each as JSON. It waits for the transactions that are open.
pub(crate) async fn read(
    client: &Client,
    connector: &str,
) -> Result<BTreeMap<String, Bytes>, Error> {
    let partitions = topics::partitions(client, &format!("{connector}{SUFFIX}")).await?;
    let mut latest = BTreeMap::new();
    for (at, end) in topics::offsets(client, &partitions, OffsetSpec::Latest).await? {
        let mut records =
            Stretch::new(&client.fetcher(FetcherOptions::default()), &at, Offset(0)..end);
        while let Some(record) = records.next().await? {
            let name = String::from_utf8_lossy(&record.key.unwrap_or_default()).into_owned();
            match record.value {
                Some(value) => {
                    let json: &RawValue = decode(&format!("the position {name}"), &value)?;
                    latest.insert(name, Bytes::copy_from_slice(json.get().as_bytes()))
                }
                None => latest.remove(&name),
            };
        }
    }
    Ok(latest)
}

pub(crate) fn message(connector: &str, name: String, json: Option<Bytes>) -> Message {
    let versioned = |json: Bytes| {
        encode(&serde_json::from_slice::<&RawValue>(&json).expect("it is JSON")).into()
    };
    let message = Message::new(format!("{connector}{SUFFIX}"), "").with_key(name);
    Message { value: json.map(versioned), partition: Some(0), ..message }
}
