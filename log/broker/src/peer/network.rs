//! The network between nodes, so that tests can cut and slow it.

use std::fmt::Debug;
use std::io;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// A reliable byte stream to another node.
pub trait PeerStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> PeerStream for S {}

/// One node's way to the others.
pub trait Network: Debug + Send + Sync {
    /// Connects to the node at `address`. `ConnectionRefused` means that none is running there.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn PeerStream>>>;

    /// Waits for another node to connect.
    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn PeerStream>>>;
}

/// TCP, with addresses written `HOST:PORT` and resolved for each connection.
#[derive(Debug)]
pub struct TcpNetwork(pub TcpListener);

impl Network for TcpNetwork {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn PeerStream>>> {
        async move { undelayed(TcpStream::connect(address).await?) }.boxed()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn PeerStream>>> {
        async move { undelayed(self.0.accept().await?.0) }.boxed()
    }
}

fn undelayed(stream: TcpStream) -> io::Result<Box<dyn PeerStream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
