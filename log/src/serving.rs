//! What the `millstream` command needs beyond the public API.

use std::io;

use futures::future::BoxFuture;
use millstream_broker::{Broker, ConnectionInfo, Route};
use millstream_client::{Client, ClientOptions, Connection, Transport, connection_over};
use millstream_core::Error;

use crate::Log;
pub use crate::directory::{MARKER, Owner, Stopped, recover_quorum};

/// Creates a missing topic if the log lets writers do that, and says whether it did.
pub async fn auto_create_topic(log: &Log, name: &str) -> Result<bool, Error> {
    log.auto_create_topic(name).await
}

/// The log as `user` sees it, if the password is right.
pub async fn log_in_as(log: &Log, user: &str, password: &str) -> Result<Log, Error> {
    log.log_in_as(user, password).await
}

/// A broker's whole cluster, for a client that the broker's own process has admitted.
pub fn log_through(broker: &Broker, info: ConnectionInfo, config: ClientOptions) -> Log {
    Log::of_cluster(Client::new(Through(broker.clone(), info), config))
}

struct Through(Broker, ConnectionInfo);

impl Transport for Through {
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move {
            Ok(match self.0.route(address, self.1.clone()).await? {
                Route::Here(connection) => Connection::new(connection),
                Route::Relayed(stream) => connection_over(stream),
            })
        })
    }

    fn describe(&self) -> String {
        "this cluster".into()
    }
}
