//! Kafka's framing, from the client's side.

use std::net::SocketAddr;

use bytes::{Buf, Bytes};
use millstream_broker::Broker;
use millstream_protocol::{ApiRequest, Call, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};

pub(crate) fn frame(correlation_id: i32, version: i16, request: impl ApiRequest) -> Vec<u8> {
    let call = Call { version, client_id: "test".into(), request: request.into() };
    let mut frame = call.encode(correlation_id).unwrap();
    frame.copy_to_bytes(frame.remaining()).to_vec()
}

/// The next correlation id and response, or `None` if the broker closes the stream instead.
pub(crate) async fn receive<R: ApiRequest>(
    stream: &mut (impl AsyncRead + Unpin),
    version: i16,
) -> Option<(i32, R::Response)> {
    let mut frame = vec![0; stream.read_i32().await.ok()? as usize];
    stream.read_exact(&mut frame).await.ok()?;
    let (correlation_id, response) = Response::decode(R::KEY, version, Bytes::from(frame)).unwrap();
    Some((correlation_id, response.try_into().expect("it was decoded as one")))
}

/// Has `broker` listen on a free loopback port.
pub(crate) async fn listen(broker: &Broker) -> SocketAddr {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    broker.serve_tcp("PLAINTEXT", socket);
    address
}

pub(crate) struct Socket(pub TcpStream);

impl Socket {
    pub(crate) async fn connect(address: impl ToSocketAddrs) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// A broker that has closed the connection shows in the next read.
    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes).await;
    }

    pub(crate) async fn receive<R: ApiRequest>(&mut self, version: i16) -> Option<R::Response> {
        receive::<R>(&mut self.0, version).await.map(|(_, response)| response)
    }

    pub(crate) async fn call<R: ApiRequest>(
        &mut self,
        version: i16,
        request: R,
    ) -> Option<R::Response> {
        self.write(&frame(1, version, request)).await;
        self.receive::<R>(version).await
    }

    /// Waits for the broker's next move, and says whether that is to close the connection.
    pub(crate) async fn closes(&mut self) -> bool {
        self.0.read_u8().await.is_err()
    }
}
