//! One fetch, from the readers' positions to what each of them gets.

use std::collections::HashMap;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use millstream_protocol::messages::{FetchPartition, FetchRequest, FetchResponse, FetchTopic};
use millstream_protocol::{ApiKey, Offset, TopicId, TopicPartition};

use super::{Fetched, FetcherOptions};
use crate::cluster::{Address, Leader, Link};
use crate::error::check;
use crate::{Client, Error, ErrorKind, OffsetSpec, Result, wire};

const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// From this version on, topics go by id alone.
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// Records keep their whole response in memory. Those that are less than this fraction of it are
/// copied out, so that what a slow reader holds stays in proportion to what it is charged.
const MAX_PINNED_RATIO: usize = 16;

/// What one reader needs from a fetch.
pub(super) struct Ask {
    pub(super) partition: TopicPartition,
    pub(super) position: Offset,
    pub(super) leader: Leader,
}

/// A reader's stretch with the memory that it takes.
pub(super) type Share = Result<(Fetched, usize)>;

/// The link back, with one share for each ask.
pub(super) type Outcome = Result<(Link, Vec<Share>)>;

pub(super) struct Fetch {
    pub(super) client: Client,
    pub(super) options: FetcherOptions,
    pub(super) address: Address,
    /// For distinct partitions, the most deserving first.
    pub(super) asks: Vec<Ask>,
    pub(super) wait: Duration,
}

impl Fetch {
    pub(super) async fn run(self, link: Option<Link>) -> Outcome {
        let mut link = match link {
            Some(link) => link,
            None => Link::open(&self.client, Some(self.address.clone())).await?,
        };
        let mut version = link.version(ApiKey::Fetch)?;
        if self.asks.iter().any(|ask| ask.leader.topic_id.is_none()) {
            version = version.min(FIRST_VERSION_WITH_IDS - 1);
        }
        poll_fn(|cx| link.poll_ready(cx)).await?;
        let response = link.start(self.request(), version, self.wait).await?;
        check(response.error_code, None, "cannot fetch")?;
        Ok((link, self.split(response, version >= FIRST_VERSION_WITH_IDS)))
    }

    fn request(&self) -> FetchRequest {
        // Brokers fill the response in request order, so topics keep the order of their first asks.
        let (mut topics, mut places) = (Vec::<FetchTopic>::new(), HashMap::new());
        for Ask { partition, position, leader } in &self.asks {
            let place = *places.entry((&partition.topic, leader.topic_id)).or_insert_with(|| {
                let topic_id = leader.topic_id.map(|id| id.0).unwrap_or_default();
                topics.push(FetchTopic {
                    topic: partition.topic.to_string(),
                    topic_id,
                    partitions: vec![],
                });
                topics.len() - 1
            });
            topics[place].partitions.push(FetchPartition {
                partition: partition.partition.0 as i32,
                current_leader_epoch: leader.epoch.map_or(-1, |epoch| epoch.0 as i32),
                fetch_offset: wire::from_offset(*position),
                partition_max_bytes: wire::saturating(self.options.partition_bytes, i32::MAX),
                ..Default::default()
            });
        }
        FetchRequest {
            max_wait_ms: wire::millis(self.wait),
            min_bytes: 1,
            max_bytes: self.options.buffer_bytes.min(MAX_RESPONSE_BYTES) as i32,
            isolation_level: wire::isolation(self.options.isolation),
            topics,
            ..Default::default()
        }
    }

    fn split(&self, mut response: FetchResponse, is_by_id: bool) -> Vec<Share> {
        let (mut answers, mut response_bytes) = (HashMap::new(), 0);
        for topic in &mut response.responses {
            let name =
                if is_by_id { Ok(Some(TopicId(topic.topic_id))) } else { Err(&*topic.topic) };
            for data in topic.partitions.drain(..) {
                response_bytes += data.records.len();
                answers.insert((name, data.partition_index as u32), data);
            }
        }
        let is_one_buffer = self.client.transport().needs_checksums();
        let mut shares = Vec::with_capacity(self.asks.len());
        for Ask { partition, position, leader } in &self.asks {
            let name = if is_by_id { Ok(leader.topic_id) } else { Err(&*partition.topic) };
            let data = answers.remove(&(name, partition.partition.0));
            shares.push(data.ok_or_else(|| Error::unanswered(partition)).and_then(|mut data| {
                check(data.error_code, None, format_args!("{partition} at offset {position}"))?;
                let size = data.records.len();
                if is_one_buffer && size * MAX_PINNED_RATIO < response_bytes {
                    data.records = Bytes::copy_from_slice(&data.records);
                }
                let fetched = Fetched::read(data, *position, self.options.isolation, is_one_buffer);
                fetched.map(|fetched| (fetched, size)).map_err(|error| {
                    Error::new(
                        ErrorKind::Corrupt,
                        format!("{partition} at offset {position}: {error}"),
                    )
                })
            }));
        }
        shares
    }
}

/// Says which offsets a partition has, given that `position` is not among them.
pub(super) async fn explain_out_of_range(
    client: Client,
    partition: TopicPartition,
    position: Offset,
) -> Error {
    let partitions = [partition.clone()];
    let ends = futures::try_join!(
        client.list_offsets(&partitions, OffsetSpec::Earliest),
        client.list_offsets(&partitions, OffsetSpec::Latest),
    );
    let (earliest, latest) = match ends {
        Ok((earliest, latest)) => (earliest[&partition], latest[&partition]),
        Err(error) => return error.context(format_args!("offset {position} is out of range")),
    };
    let problem = if position < earliest { "has been deleted" } else { "is past the end" };
    let message = format!(
        "{partition}: offset {position} {problem}; the earliest is {earliest}, the latest {latest}"
    );
    Error::out_of_range(message, earliest..latest)
}
