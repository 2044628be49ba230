//! The produce requests in flight to one broker.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use millstream_protocol::ApiKey;
use millstream_protocol::messages::{ProduceRequest, ProduceResponse};

use super::window::MAX_BATCHES_IN_FLIGHT;
use crate::cluster::{Address, Link};
use crate::{Client, Result};

enum Dial {
    Connecting(BoxFuture<'static, Result<Link>>),
    Connected { link: Link, version: i16 },
}

/// After any error it is of no further use.
pub(super) struct Pipeline {
    dial: Dial,
    /// Partitions that have a batch for this broker, in the order of their turns.
    pub(super) waiting: VecDeque<usize>,
    /// The partitions in each request that awaits its response.
    pub(super) sent: VecDeque<Vec<usize>>,
    responses: FuturesOrdered<BoxFuture<'static, Result<ProduceResponse>>>,
}

impl Pipeline {
    pub(super) fn new(client: &Client, address: Address) -> Self {
        Self {
            dial: Dial::Connecting(Link::open(client, Some(address))),
            waiting: VecDeque::new(),
            sent: VecDeque::new(),
            responses: FuturesOrdered::new(),
        }
    }

    /// Ready when there is something to send and [`Self::send`] may be called. When there is
    /// nothing, or no room, the caller polls again after changing that.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            match &mut self.dial {
                Dial::Connecting(connecting) => {
                    let link = ready!(connecting.poll_unpin(cx))?;
                    self.dial = Dial::Connected { version: link.version(ApiKey::Produce)?, link };
                }
                _ if self.waiting.is_empty() || self.sent.len() >= MAX_BATCHES_IN_FLIGHT => {
                    return Poll::Pending;
                }
                Dial::Connected { link, .. } => return link.poll_ready(cx),
            }
        }
    }

    pub(super) fn send(&mut self, request: ProduceRequest, partitions: Vec<usize>) {
        let Dial::Connected { link, version } = &mut self.dial else {
            unreachable!("sending before the pipeline is ready");
        };
        self.responses.push_back(link.start(request, *version, Duration::ZERO).boxed());
        self.sent.push_back(partitions);
    }

    /// The next response with the partitions of its request. On an error those stay in `sent`.
    pub(super) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(Vec<usize>, ProduceResponse)>> {
        let Some(response) = ready!(self.responses.poll_next_unpin(cx)) else {
            return Poll::Pending;
        };
        Poll::Ready(response.map(|response| (self.sent.pop_front().unwrap_or_default(), response)))
    }
}
