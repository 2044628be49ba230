//! Reading without a group: every selected partition, from a start to an optional end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use millstream_client::{Fetcher, FetcherOptions};
use millstream_core::host::Cx;
use millstream_core::{Error, ErrorKind};
use millstream_protocol::TopicPartition;
use tokio::time::sleep;

use super::bounds;
use super::lane::Lane;
use super::reader::{Assignment, Status};
use super::step::{Step, finish};
use super::{TopicInput, stall};
use crate::Start;
use crate::topic::DISCOVERY_INTERVAL;
use crate::topics::Offsets;

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// What a look at the log found.
struct Survey {
    /// Where the partitions that had no lane begin.
    starts: Offsets,
    /// Where all partitions end, once that is known. No survey follows.
    ends: Option<Offsets>,
}

pub(super) struct Range {
    input: Arc<TopicInput>,
    fetcher: Fetcher,
    surveying: Step<Survey>,
    explaining: Step<()>,
}

impl Range {
    pub(super) fn new(input: Arc<TopicInput>) -> Self {
        Self {
            fetcher: input.log.client().fetcher(FetcherOptions::default()),
            surveying: Some(survey(input.clone(), None).boxed()),
            explaining: None,
            input,
        }
    }

    fn apply(&mut self, Survey { starts, ends }: Survey, lanes: &mut Vec<Lane>) {
        let input = self.input.clone();
        for start in starts {
            let mut lane = bounds::open_lane(&self.fetcher, start, false, &input.options);
            lane.may_vanish = input.selector.is_pattern();
            lanes.push(lane);
        }
        if let Some(ends) = ends {
            bounds::end_lanes(lanes, &ends);
            let explaining = async move { stall::explain_forever(input.log.client(), &ends).await };
            self.explaining = Some(explaining.map(Ok).boxed());
        } else {
            let known = lanes.iter().map(|lane| lane.partition().clone()).collect();
            let wait = sleep(time_to_end(&input).min(DISCOVERY_INTERVAL));
            self.surveying = Some(wait.then(|()| survey(input, Some(known))).boxed());
        }
    }
}

fn time_to_end(input: &TopicInput) -> Duration {
    input.options.until.as_ref().map_or(Duration::MAX, bounds::wait_for_end)
}

/// `known` is `None` the first time.
async fn survey(
    input: Arc<TopicInput>,
    known: Option<BTreeSet<TopicPartition>>,
) -> Result<Survey, Error> {
    loop {
        match try_survey(&input, known.as_ref()).await {
            // A topic was deleted just after it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound && input.selector.is_pattern() => {
                sleep(RETRY_DELAY).await;
            }
            outcome => return outcome,
        }
    }
}

async fn try_survey(
    input: &TopicInput,
    known: Option<&BTreeSet<TopicPartition>>,
) -> Result<Survey, Error> {
    let (client, options) = (input.log.client(), &input.options);
    let until = options.until.as_ref().filter(|_| time_to_end(input).is_zero());
    let (all, start) = match known {
        None => (input.checked_partitions().await?, &options.start),
        // All of a partition that appears later is new.
        Some(_) => (input.partitions().await?, &Start::Beginning),
    };
    let is_new = |at: &&TopicPartition| known.is_none_or(|known| !known.contains(at));
    let new: Vec<_> = all.iter().filter(is_new).cloned().collect();
    let starts = bounds::resolve_start(client, &new, start).await?;
    let ends = match until {
        Some(until) => Some(bounds::resolve_end(client, &all, until).await?),
        None => None,
    };
    Ok(Survey { starts, ends })
}

impl Assignment for Range {
    fn poll(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<Status, Error> {
        lanes.retain(|lane| !lane.has_vanished());
        while let Some(survey) = finish(&mut self.surveying, cx)? {
            self.apply(survey, lanes);
        }
        finish(&mut self.explaining, cx)?;
        let is_finished = self.surveying.is_none() && lanes.iter().all(Lane::is_at_end);
        Ok(if is_finished { Status::Finished } else { Status::Reading })
    }
}
