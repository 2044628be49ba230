//! Sending a request to the broker that can serve it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use millstream_protocol::messages::FindCoordinatorRequest;
use millstream_protocol::{ApiRequest, ErrorCode, NodeId, TopicPartition};

use super::metadata::MAX_CACHED_ROUTES;
use super::{Address, Client, Retry, address};
use crate::error::check;
use crate::{Error, ErrorKind, Result};

/// Who can serve a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Any,
    Controller,
    Broker(NodeId),
    GroupCoordinator(Arc<str>),
    TransactionCoordinator(Arc<str>),
}

impl Client {
    /// Sends `request` until `read` accepts the response or fails for good.
    pub(crate) async fn request<R: ApiRequest, T>(
        &self,
        target: &Target,
        request: R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.retry(|| async {
            let response = match target {
                Target::Any => self.exchange_with_any(request.clone()).await,
                _ => self.exchange(Some(self.locate(target).await?), request.clone()).await,
            };
            response.and_then(&read).inspect_err(|error| _ = self.has_moved(target, error))
        })
        .await
    }

    /// Sends `request` to every broker, and gathers what `read` makes of the responses.
    pub(crate) async fn request_of_all<R: ApiRequest, T>(
        &self,
        request: R,
        read: impl Fn(R::Response) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for broker in self.brokers().await? {
            all.extend(self.request(&Target::Broker(broker.id), request.clone(), &read).await?);
        }
        Ok(all)
    }

    /// Asks the leaders of `partitions`, with one request each, until all have an answer.
    pub(crate) async fn request_of_leaders<R: ApiRequest, V, T>(
        &self,
        mut partitions: BTreeMap<TopicPartition, V>,
        build: impl Fn(Vec<(&TopicPartition, &V)>) -> R,
        read: impl Fn(R::Response) -> Vec<(TopicPartition, ErrorCode, T)>,
    ) -> Result<BTreeMap<TopicPartition, T>> {
        let rounds = async {
            let (mut answers, mut retry) = (BTreeMap::new(), Retry::new());
            while !partitions.is_empty() {
                let (requests, mut errors) = self.split_by_leader(&partitions, &build).await;
                let exchanges =
                    requests.into_iter().map(|(to, sent)| self.exchange(Some(to), sent));
                for response in join_all(exchanges).await {
                    let entries = response.map(&read).map_err(|error| errors.push(error));
                    for (partition, code, answer) in entries.unwrap_or_default() {
                        match check(code, None, &partition) {
                            Ok(()) if partitions.remove(&partition).is_some() => {
                                answers.insert(partition, answer);
                            }
                            Ok(()) => {}
                            Err(error) => errors.push(error),
                        }
                    }
                }
                let Some(left) = partitions.keys().next() else { break };
                partitions.keys().for_each(|partition| self.forget_topic(&partition.topic));
                let gravest = errors.into_iter().min_by_key(Error::is_retriable);
                retry.pause(self, gravest.unwrap_or_else(|| Error::unanswered(left))).await?;
            }
            Ok(answers)
        };
        self.unless_silent(rounds).await
    }

    async fn split_by_leader<R, V>(
        &self,
        partitions: &BTreeMap<TopicPartition, V>,
        build: impl Fn(Vec<(&TopicPartition, &V)>) -> R,
    ) -> (Vec<(Address, R)>, Vec<Error>) {
        let lookups: Vec<_> = partitions.keys().map(|partition| self.leader(partition)).collect();
        let leaders = join_all(lookups).await;
        let (mut shares, mut errors) = (BTreeMap::<Address, Vec<_>>::new(), Vec::new());
        for (entry, leader) in partitions.iter().zip(leaders) {
            match leader {
                Ok(leader) => shares.entry(leader.address).or_default().push(entry),
                Err(error) => errors.push(error),
            }
        }
        (shares.into_iter().map(|(leader, share)| (leader, build(share))).collect(), errors)
    }

    /// One attempt on the broker that last worked. A failure moves on to the next known broker,
    /// and after the last of them back to the transport's own choice.
    pub(super) async fn exchange_with_any<R: ApiRequest>(&self, request: R) -> Result<R::Response> {
        let tried = self.0.metadata.lock().any_broker.clone();
        let response = self.exchange(tried.clone(), request).await;
        let mut cache = self.0.metadata.lock();
        if response.is_err() && cache.any_broker == tried {
            let addresses = cache.brokers.values().map(|broker| Some(broker.address.clone()));
            cache.any_broker = addresses.filter(|address| *address > tried).min().flatten();
        }
        response
    }

    /// One attempt at finding where `target` is.
    pub(crate) async fn locate(&self, target: &Target) -> Result<Address> {
        let broker = match target {
            Target::GroupCoordinator(group) => return self.coordinator(target, group, 0).await,
            Target::TransactionCoordinator(id) => return self.coordinator(target, id, 1).await,
            Target::Broker(id) => Some(*id),
            Target::Any | Target::Controller => None,
        };
        self.fetch_metadata(Some(&[])).await?;
        let cache = self.0.metadata.lock();
        let found = match broker {
            Some(id) => cache.brokers.get(&id),
            // Brokers forward to a controller that is not one of them.
            None => (cache.controller.and_then(|id| cache.brokers.get(&id)))
                .or(cache.brokers.values().next()),
        };
        found.map(|found| found.address.clone()).ok_or_else(|| {
            let message = format!("broker {} is not in the cluster", broker.unwrap_or_default());
            Error::new(ErrorKind::NotFound, message)
        })
    }

    async fn coordinator(&self, target: &Target, key: &str, key_type: i8) -> Result<Address> {
        if let Some(address) = self.0.metadata.lock().coordinators.get(target) {
            return Ok(address.clone());
        }
        let request = FindCoordinatorRequest { key: key.into(), key_type, ..Default::default() };
        let found = self.exchange_with_any(request).await?;
        let subject = format!("the coordinator of {key}");
        check(found.error_code, found.error_message.as_deref(), subject)?;
        let address = address(&found.host, found.port);
        let coordinators = &mut self.0.metadata.lock().coordinators;
        if coordinators.len() >= MAX_CACHED_ROUTES {
            coordinators.clear();
        }
        coordinators.insert(target.clone(), address.clone());
        Ok(address)
    }

    /// Forgets where `target` is if `error` suggests that it has moved, and says whether it does.
    pub(crate) fn has_moved(&self, target: &Target, error: &Error) -> bool {
        let moved = error.code().is_none_or(|code| {
            matches!(code, ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE)
        });
        if moved {
            self.0.metadata.lock().coordinators.remove(target);
        }
        moved
    }
}
