//! Starts, crashes and calls brokers.

use std::io;
use std::sync::Arc;

use bytes::Buf;
use millstream_broker::{Broker, BrokerConfig, Clock, Connection, ConnectionInfo, SessionId};
use millstream_protocol::{ApiRequest, Call, Response};
use millstream_storage::MemoryDisk;
use tower::Service;

pub(crate) const DIR: &str = "/data";
pub(crate) const START_MS: i64 = 1_700_000_000_000;

pub(crate) fn config() -> BrokerConfig {
    BrokerConfig { clock: Clock::starting_at(START_MS), ..BrokerConfig::default() }
}

pub(crate) struct Harness {
    pub broker: Broker,
    pub disk: MemoryDisk,
    config: BrokerConfig,
}

impl Harness {
    pub(crate) async fn start() -> Self {
        Self::open(config(), MemoryDisk::new()).await
    }

    /// A broker with a topic `t` of two partitions, and a client of it.
    pub(crate) async fn with_topic(configs: &[(&str, &str)]) -> (Self, Client) {
        let harness = Self::start().await;
        let mut client = harness.client();
        assert!(client.create_topic("t", 2, configs).await.error_code.is_ok());
        (harness, client)
    }

    pub(crate) async fn open(config: BrokerConfig, disk: MemoryDisk) -> Self {
        let broker = Broker::open(config.clone(), Arc::new(disk.clone()), DIR).await.unwrap();
        Self { broker, disk, config }
    }

    /// Cuts the power, and opens what is left.
    pub(crate) async fn crash(self, seed: u64) -> Self {
        let disk = self.disk.crash(seed);
        drop(self.broker);
        Self::open(self.config, disk).await
    }

    pub(crate) async fn restart(self) -> Self {
        self.broker.shutdown().await.unwrap();
        Self::open(self.config, self.disk).await
    }

    pub(crate) fn client(&self) -> Client {
        Client::of(&self.broker)
    }

    pub(crate) fn client_in(&self, session: SessionId) -> Client {
        Client(self.broker.connect(info().with_session(session)))
    }
}

pub(crate) fn info() -> ConnectionInfo {
    ConnectionInfo::new("test", "a test")
}

pub(crate) struct Client(pub Connection);

impl Client {
    pub(crate) fn of(broker: &Broker) -> Self {
        Self(broker.connect(info()))
    }

    /// Makes the call at once. The response passes through the codec, as it would over TCP.
    pub(crate) fn try_call<R: ApiRequest>(
        &mut self,
        version: i16,
        request: R,
    ) -> impl Future<Output = io::Result<Option<R::Response>>> + use<R> {
        let answer =
            self.0.call(Call { version, client_id: "test".into(), request: request.into() });
        async move {
            let Some(response) = answer.await? else { return Ok(None) };
            let mut frame = response.encode(version, 0).unwrap();
            frame.advance(4);
            let (_, response) =
                Response::decode(R::KEY, version, frame.copy_to_bytes(frame.remaining())).unwrap();
            Ok(Some(response.try_into().expect("a response of the request's kind")))
        }
    }

    pub(crate) fn call_at<R: ApiRequest>(
        &mut self,
        version: i16,
        request: R,
    ) -> impl Future<Output = R::Response> + use<R> {
        let answer = self.try_call(version, request);
        async move { answer.await.unwrap().unwrap() }
    }

    pub(crate) fn call<R: ApiRequest>(
        &mut self,
        request: R,
    ) -> impl Future<Output = R::Response> + use<R> {
        self.call_at(*R::KEY.versions().end(), request)
    }
}
