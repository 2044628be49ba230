//! One broker, as a script sees it.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use millstream_protocol::messages::*;
use millstream_protocol::{ApiKey, ApiRequest, Response};
use uuid::Uuid;

use super::answer::{Answer, Normalizer};
use super::fetching;
use crate::socket::{Socket, frame};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Kafka's ways to say "ask again", where Millstream waits instead.
const TRANSIENT_ERRORS: [&str; 2] = ["CONCURRENT_TRANSACTIONS", "COORDINATOR_LOAD_IN_PROGRESS"];

pub(super) fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A request and what came of it.
pub(super) struct Step {
    pub api: ApiKey,
    pub version: i16,
    pub label: String,
    pub answer: Answer,
}

#[derive(Clone)]
pub(super) struct Topic {
    pub name: String,
    pub id: Uuid,
}

/// A request that waits for another.
pub(super) struct Pending<R>(Socket, PhantomData<R>);

pub(super) struct Peer {
    address: String,
    socket: Socket,
    /// How far above its lowest version each request is sent.
    rank: i16,
    prefix: String,
    /// The same for both brokers.
    pub started_ms: i64,
    normalizer: Normalizer,
    steps: Vec<Step>,
    /// The frames of the requests whose answers are compared.
    pub asked: Vec<Vec<u8>>,
}

impl Peer {
    pub(super) async fn connect(address: &str, rank: i16, prefix: &str, started_ms: i64) -> Self {
        Self {
            address: address.into(),
            socket: Socket::connect(address).await,
            rank,
            prefix: prefix.into(),
            started_ms,
            normalizer: Normalizer::new(prefix, address, started_ms),
            steps: Vec::new(),
            asked: Vec::new(),
        }
    }

    /// A name for a topic, group or transaction that no other script uses.
    pub(super) fn name(&self, short: &str) -> String {
        format!("{}{short}", self.prefix)
    }

    pub(super) fn version(&self, api: ApiKey) -> i16 {
        (api.versions().start() + self.rank).min(*api.versions().end())
    }

    pub(super) fn last_label(&self) -> Option<&str> {
        self.steps.last().map(|step| &*step.label)
    }

    /// Sends a request whose answer is compared.
    pub(super) async fn ask<R>(&mut self, label: &str, request: R) -> R::Response
    where
        R: ApiRequest<Response: Clone + Debug>,
    {
        self.ask_in_part(label, request, |_| ()).await
    }

    /// Compares only what `trim` leaves of the answer.
    pub(super) async fn ask_in_part<R>(
        &mut self,
        label: &str,
        request: R,
        trim: impl FnOnce(&mut R::Response),
    ) -> R::Response
    where
        R: ApiRequest<Response: Clone + Debug>,
    {
        let version = self.version(R::KEY);
        self.asked.push(frame(1, version, request.clone()));
        let mut response = self.call(version, request).await;
        response.as_mut().map(trim);
        self.record(R::KEY, version, label, response.clone().map(Into::into));
        response.unwrap_or_default()
    }

    /// Sends bytes on a new connection, and compares the first answer, taken as one to an `R`.
    pub(super) async fn ask_raw<R: ApiRequest>(&mut self, label: &str, version: i16, bytes: &[u8]) {
        let mut socket = Socket::connect(&self.address).await;
        socket.write(bytes).await;
        let response = socket.receive::<R>(version).await;
        self.record(R::KEY, version, label, response.map(Into::into));
    }

    /// Sends a request on a new connection, without waiting for its answer.
    pub(super) async fn begin<R: ApiRequest>(&mut self, request: R) -> Pending<R> {
        let mut socket = Socket::connect(&self.address).await;
        socket.write(&frame(1, self.version(R::KEY), request)).await;
        Pending(socket, PhantomData)
    }

    pub(super) async fn finish<R>(&mut self, label: &str, mut pending: Pending<R>) -> R::Response
    where
        R: ApiRequest<Response: Clone>,
    {
        let version = self.version(R::KEY);
        let response = pending.0.receive::<R>(version).await;
        self.record(R::KEY, version, label, response.clone().map(Into::into));
        response.unwrap_or_default()
    }

    /// Sends a request in its highest version, and does not compare the answer.
    pub(super) async fn quietly<R: ApiRequest<Response: Debug>>(
        &mut self,
        request: R,
    ) -> R::Response {
        self.call(*R::KEY.versions().end(), request).await.expect("an open connection")
    }

    /// Polls for something that Kafka does after it has answered.
    pub(super) async fn until<R: ApiRequest<Response: Debug>>(
        &mut self,
        request: R,
        is_done: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        loop {
            let response = self.quietly(request.clone()).await;
            if is_done(&response) {
                return response;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Deletes the script's topics.
    pub(super) async fn clean_up(mut self) -> Vec<Step> {
        let all = self.quietly(with!(MetadataRequest { topics: None })).await.topics;
        let names = all.into_iter().filter_map(|topic| topic.name);
        let own = names.filter(|name| name.starts_with(&self.prefix));
        let topics = own.map(|name| with!(DeleteTopicState { name: Some(name) })).collect();
        self.quietly(with!(DeleteTopicsRequest { topics, timeout_ms: 60_000 })).await;
        self.steps
    }

    async fn call<R>(&mut self, version: i16, request: R) -> Option<R::Response>
    where
        R: ApiRequest<Response: Debug>,
    {
        loop {
            let response = self.socket.call(version, request.clone()).await;
            if response.is_none() {
                self.socket = Socket::connect(&self.address).await;
            }
            let text = format!("{response:?}");
            if !TRANSIENT_ERRORS.iter().any(|error| text.contains(error)) {
                return response;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn record(&mut self, api: ApiKey, version: i16, label: &str, response: Option<Response>) {
        let answer = match response {
            None => Answer::Value("a closed connection".into()),
            Some(Response::Fetch(fetched)) => self.normalizer.read(&fetching::decoded(fetched)),
            Some(response) => self.normalizer.read(&response),
        };
        self.steps.push(Step { api, version, label: label.into(), answer });
    }
}
