//! Readers, writers, files and sockets as sources, flows and sinks.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::task::Poll;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, SinkExt, Stream, TryFutureExt, TryStreamExt, stream};
use tokio::fs::File;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::codec::{BytesCodec, FramedWrite};
use tokio_util::io::{CopyToBytes, ReaderStream, SinkWriter, StreamReader};

use super::{CHUNK_BYTES, NOT_DURABLE};
use crate::blueprint::{Chain, Node, Once, TimeEffect, sink_from_node};
use crate::bridges::{Polled, Sending, polled, polled_once};
use crate::runtime::{Cx, Event, Guard, Stage, Upstream};
use crate::{BoxError, Error, ErrorKind, Flow, Sink, Source};

impl Source<Bytes> {
    /// Emits what `reader` reads, in chunks of up to 64 KiB. It runs once.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::from_reader(&b"abc"[..])), ["abc"]);
    /// ```
    pub fn from_reader(reader: impl AsyncRead + Send + 'static) -> Self {
        polled_once("from_reader", chunks(reader))
    }

    /// Emits a file's contents, in chunks of up to 64 KiB. Each run opens it anew.
    ///
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let error = testkit::try_collect(Source::from_path("no/such.log").lines(1024)).unwrap_err();
    /// assert!(error.to_string().starts_with("in from_path: cannot open no/such.log"));
    /// ```
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        polled("from_path", move || {
            let path = path.clone();
            let file = async move { Ok(File::open(&path).await.map_err(cannot_open(&path))?) };
            Ok(file.map_ok(chunks).try_flatten_stream())
        })
    }
}

impl<M: Send + 'static> Source<Bytes, M> {
    /// Turns this source into a tokio reader, as [`into_stream`](Self::into_stream) turns it into
    /// a stream. A failure is a read error.
    ///
    /// ```
    /// # use {millstream_core::*, tokio::io::AsyncReadExt};
    /// let (mut reader, mut text) = (Source::single("abc".into()).into_reader(), String::new());
    /// testkit::run(reader.read_to_string(&mut text)).unwrap();
    /// assert_eq!(text, "abc");
    /// ```
    pub fn into_reader(self) -> impl AsyncBufRead + Send + Unpin {
        StreamReader::new(self.into_stream().map_err(io::Error::other))
    }
}

impl Source<(TcpStream, SocketAddr)> {
    /// Emits the connections that `listener` accepts, each with its peer's address. It runs once.
    ///
    /// - **Emits** on demand, so the parallelism downstream bounds the open connections.
    /// - **Barrier:** refused as the input of a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let client = Flow::tcp(listener.local_addr()?.to_string());
    /// let _server = Source::tcp_listen(listener).run_with(Sink::for_each_async(100, |(socket, _)| {
    ///     let (input, output) = tokio::net::TcpStream::into_split(socket);
    ///     let echo = Source::from_reader(input).run_with(Sink::from_writer(output));
    ///     async { echo.await.unwrap_or_else(|error| eprintln!("{error}")) }
    /// }));
    /// let replies = Source::single("hi\n".into()).via(client).lines(80);
    /// assert_eq!(replies.run_with(Sink::collect()).await?, ["hi"]);
    /// # Ok(()) }
    /// ```
    pub fn tcp_listen(listener: TcpListener) -> Self {
        let accepted = stream::poll_fn(move |task| {
            loop {
                match std::task::ready!(listener.poll_accept(task)) {
                    // One client that gave up is no reason to stop listening.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    result => return Poll::Ready(Some(result.map_err(io_error))),
                }
            }
        });
        polled_once("tcp_listen", accepted)
    }
}

impl Sink<Bytes> {
    /// Writes the bytes to `writer`, flushing whenever upstream has nothing more for now, and
    /// shuts it down when the stream completes. It runs once.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sink = Sink::from_writer(tokio::io::sink());
    /// testkit::run(async { Source::single("abc".into()).run_with(sink).await }).unwrap();
    /// ```
    pub fn from_writer(writer: impl AsyncWrite + Send + 'static) -> Self {
        let writer = Once::new(writer);
        let node = Node::new("from_writer", move |build| {
            let stage = writing(build.input(), writer.take()?, build.guard());
            build.sink(stage);
            Ok(())
        });
        sink_from_node(node.refused_when_durable(NOT_DURABLE))
    }

    /// Writes the bytes to a file, which each run creates or empties. It does not sync the file.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = directory.path().join("out");
    /// testkit::run(async { Source::single("abc".into()).run_with(Sink::to_path(&path)).await }).unwrap();
    /// assert_eq!(std::fs::read(path).unwrap(), b"abc");
    /// ```
    pub fn to_path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let node = Node::sink("to_path", move |input, guard: Guard| {
            let path = path.clone();
            Opening::new(guard.clone(), async move {
                let file = File::create(&path).await.map_err(cannot_open(&path))?;
                Ok(Upstream::new(writing(input, file, guard)))
            })
        });
        sink_from_node(node.refused_when_durable(NOT_DURABLE))
    }
}

impl<R: Send + 'static, M: Send + 'static> Sink<Bytes, R, M> {
    /// Starts this sink, and gives a tokio writer that feeds it, as [`into_sink`](Self::into_sink)
    /// gives a `futures` sink. Shutting the writer down waits for the sink.
    ///
    /// ```
    /// # use {millstream_core::*, tokio::io::AsyncWriteExt};
    /// # testkit::run(async {
    /// let print = Flow::<bytes::Bytes, _>::new().lines(80).to(Sink::for_each(|line| println!("{line}")));
    /// let mut writer = print.into_writer().unwrap();
    /// writer.write_all(b"hello\n").await.unwrap();
    /// writer.shutdown().await.unwrap();
    /// # });
    /// ```
    pub fn into_writer(self) -> Result<impl AsyncWrite + Send + Unpin, Error> {
        Ok(SinkWriter::new(CopyToBytes::new(self.into_sink()?.sink_map_err(io::Error::other))))
    }
}

impl Flow<Bytes, Bytes> {
    /// Writes its input to a two-way connection, and emits what it reads from it. It runs once.
    ///
    /// - **Completes** once its input is written and the peer has closed its side.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let connection = tokio::io::join(&b"pong"[..], tokio::io::sink());
    /// assert_eq!(testkit::collect(Source::single("ping".into()).via(Flow::from_io(connection))), ["pong"]);
    /// ```
    pub fn from_io(connection: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let connection = Once::new(connection);
        Self::connected("from_io", move || std::future::ready(connection.take()))
    }

    /// Like [`from_io`](Self::from_io), over a TCP connection to `address` (`host:port`) that each
    /// run makes.
    ///
    /// ```
    /// # use {millstream_core::*, tokio::io::AsyncWriteExt};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let client = Flow::tcp(server.local_addr()?.to_string());
    /// let greeting = Source::empty().via(client).lines(80).run_with(Sink::collect());
    /// server.accept().await?.0.write_all(b"hello\n").await?;
    /// assert_eq!(greeting.await?, ["hello"]);
    /// # Ok(()) }
    /// ```
    pub fn tcp(address: impl Into<String>) -> Self {
        let address = address.into();
        Self::connected("tcp", move || {
            let address = address.clone();
            async move {
                let socket = TcpStream::connect(&address).await.map_err(|cause| {
                    Error::new(
                        ErrorKind::Unavailable,
                        format!("cannot connect to {address}: {cause}"),
                    )
                })?;
                socket.set_nodelay(true)?;
                Ok(socket)
            }
        })
    }

    fn connected<C: AsyncRead + AsyncWrite + Send + 'static, Fut>(
        operator: &'static str,
        connect: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<C, Error>> + Send + 'static,
    {
        let node = Node::flow(operator, move |input, guard: Guard| {
            Opening::new(
                guard.clone(),
                connect().map_ok(move |connection| {
                    let (reader, writer) = tokio::io::split(connection);
                    let writing = Some(Upstream::new(writing(input, writer, guard.clone())));
                    let reading = Upstream::new(Polled::new(chunks(reader), guard));
                    Upstream::new(Duplex { writing, reading })
                }),
            )
        });
        Self::new().then(node.refused_when_durable(NOT_DURABLE).with_time(TimeEffect::Clears))
    }
}

fn io_error(cause: io::Error) -> BoxError {
    Error::from(cause).into()
}

fn cannot_open(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        io::Error::new(cause.kind(), format!("cannot open {}: {cause}", path.display())).into()
    }
}

fn chunks(reader: impl AsyncRead) -> impl Stream<Item = Result<Bytes, BoxError>> {
    ReaderStream::with_capacity(reader, CHUNK_BYTES).map_err(io_error)
}

fn writing(
    input: Upstream<Bytes>,
    writer: impl AsyncWrite + Send + 'static,
    guard: Guard,
) -> impl Stage<Out = ()> {
    let mut framed = FramedWrite::new(writer, BytesCodec::new());
    framed.set_backpressure_boundary(CHUNK_BYTES);
    Sending::new(input, SinkExt::<Bytes>::sink_map_err(framed, io_error), guard)
}

/// A stage that exists only once a file or connection is open.
struct Opening<T> {
    opening: Option<BoxFuture<'static, Result<Upstream<T>, Error>>>,
    opened: Upstream<T>,
    guard: Guard,
}

impl<T: 'static> Opening<T> {
    fn new(
        guard: Guard,
        open: impl Future<Output = Result<Upstream<T>, Error>> + Send + 'static,
    ) -> Self {
        Self { opening: Some(open.boxed()), opened: Upstream::finished(), guard }
    }
}

impl<T: 'static> Stage for Opening<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        if self.opening.is_some() { Event::Pending } else { self.opened.pull(cx) }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if let Some(opening) = &mut self.opening
            && let Poll::Ready(opened) = opening.poll_unpin(&mut cx.task())
        {
            self.opening = None;
            self.opened = opened.map_err(|error| self.guard.blame(error))?;
            cx.pull_again();
        }
        self.opened.progress(cx)
    }
}

/// Writes whether or not anyone is asking for what it reads.
struct Duplex {
    writing: Option<Upstream<()>>,
    reading: Upstream<Bytes>,
}

impl Stage for Duplex {
    type Out = Bytes;

    fn pull(&mut self, cx: &mut Cx) -> Event<Bytes> {
        match self.reading.pull(cx) {
            Event::Done if self.writing.is_some() => {
                self.reading.cancel();
                Event::Pending
            }
            event => event,
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while let Some(writing) = &mut self.writing {
            match writing.pull(cx) {
                Event::Pending => return writing.progress(cx),
                Event::Failed(error) => return Err(error),
                Event::Done => {
                    self.writing = None;
                    cx.pull_again();
                }
                _ => {}
            }
        }
        Ok(())
    }
}
