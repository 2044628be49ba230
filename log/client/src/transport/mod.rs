//! How the client reaches brokers.

mod stream;
mod tcp;

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use millstream_protocol::{Call, Response};

pub use stream::connection_over;
pub use tcp::Tcp;

/// A connection to one broker. Calls take effect in the order they are made; an error closes it.
pub type Connection = tower::util::BoxService<Call, Option<Response>, io::Error>;

/// Opens connections to a cluster.
///
/// The client keeps several per broker, and opens another whenever one fails.
pub trait Transport: Send + Sync + 'static {
    /// Connects to the broker that advertises `address` (`host:port`), or for `None` to any.
    ///
    /// The client drops the future after a few seconds and calls again, so longer work must carry
    /// on without it. Errors are retried, except `InvalidInput` and `PermissionDenied`.
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>>;

    /// Further addresses that lead to the cluster, for when `None` does not.
    fn alternatives(&self) -> &[Arc<str>] {
        &[]
    }

    /// Names the cluster in errors such as "cannot reach ...".
    fn describe(&self) -> String;

    /// Whether fetched batches need their checksums checked: not if this process just did so.
    fn needs_checksums(&self) -> bool {
        true
    }
}

impl<T: Transport + ?Sized> Transport for Arc<T> {
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        T::connect(self, address)
    }

    fn alternatives(&self) -> &[Arc<str>] {
        T::alternatives(self)
    }

    fn describe(&self) -> String {
        T::describe(self)
    }

    fn needs_checksums(&self) -> bool {
        T::needs_checksums(self)
    }
}
