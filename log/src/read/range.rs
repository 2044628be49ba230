//! Reading without a group: every selected partition, from a start to an optional end.

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use millstream_client::FetcherConfig;
use millstream_core::Error;
use millstream_core::host::Cx;
use millstream_protocol::TopicPartition;

use super::bounds::{self, Offsets};
use super::lane::Lane;
use super::reader::{Assignment, Status};
use super::selector::Selector;
use super::stall;
use crate::{Log, ReadOptions, Start};

/// How often a source that follows looks for new partitions and topics.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

enum Change {
    /// New lanes, and the ends of all lanes once those are known.
    Lanes(Vec<Lane>, Option<Offsets>),
    /// Nothing changes from here on.
    Final,
}

pub(super) struct Range {
    changes: BoxStream<'static, Result<Change, Error>>,
    is_final: bool,
}

impl Range {
    pub(super) fn new(log: Log, selector: Selector, options: ReadOptions) -> Self {
        Self { changes: changes(log, selector, options), is_final: false }
    }
}

fn changes(
    log: Log,
    selector: Selector,
    options: ReadOptions,
) -> BoxStream<'static, Result<Change, Error>> {
    Box::pin(async_stream::try_stream! {
        let client = log.client();
        let fetcher = client.fetcher(FetcherConfig::default());
        let mut known = BTreeSet::new();
        let mut start = &options.start;
        let ends = loop {
            let wait = options.until.as_ref().map_or(Duration::MAX, bounds::wait_for_end);
            let all = selector.partitions(client, options.partitions.as_deref()).await?;
            if known.is_empty() {
                bounds::check(client, &all, &options).await?;
            }
            let new: Vec<_> = all.iter().filter(|&at| known.insert(at.clone())).cloned().collect();
            let starts = bounds::resolve_start(client, &new, start).await?;
            let lanes = starts.into_iter().map(|at| bounds::open_lane(&fetcher, at, &options));
            let ends = match &options.until {
                Some(until) if wait.is_zero() => Some(bounds::resolve_end(client, &all, until).await?),
                _ => None,
            };
            yield Change::Lanes(lanes.collect(), ends.clone());
            if let Some(ends) = ends {
                break ends;
            }
            // All of a partition that appears later is new.
            start = &Start::Beginning;
            tokio::time::sleep(wait.min(DISCOVERY_INTERVAL)).await;
        };
        yield Change::Final;
        stall::explain_forever(client, &ends).await;
    })
}

impl Assignment for Range {
    fn poll(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<Status, Error> {
        while let Poll::Ready(Some(change)) = self.changes.poll_next_unpin(&mut cx.task()) {
            cx.pull_again();
            match change? {
                Change::Lanes(new, ends) => {
                    lanes.extend(new);
                    if let Some(ends) = ends {
                        // A partition that is not listed belongs to a topic since deleted.
                        let end = |at: &TopicPartition| ends.get(at).copied().unwrap_or_default();
                        lanes.iter_mut().for_each(|lane| lane.lower_end(end(lane.partition())));
                    }
                }
                Change::Final => self.is_final = true,
            }
        }
        let is_finished = self.is_final && lanes.iter().all(Lane::is_at_end);
        Ok(if is_finished { Status::Finished } else { Status::Reading })
    }
}
