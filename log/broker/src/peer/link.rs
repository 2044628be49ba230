//! One connection between two nodes: its handshake and its frames.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use millstream_cluster::{DiskId, RunId};
use millstream_protocol::NodeId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

use super::{PeerStream, Request};
use crate::net::within;
use crate::quorum::Lineage;

const MAGIC: &[u8; 8] = b"MILLPEER";
/// The versions of the messages that this build speaks. Two nodes use the highest that they share,
/// so a release that adds one must keep the one before, for nodes to be upgraded in turn.
const VERSIONS: RangeInclusive<u16> = 1..=1;
/// Above a snapshot of the most partitions, and the largest batch.
const MAX_FRAME_BYTES: usize = 1 << 30;
const MAX_HELLO_BYTES: usize = 4096;
/// Memory beyond this is claimed only as a frame's bytes arrive.
const MAX_ADVANCE_ALLOCATION_BYTES: usize = 16 << 20;
/// Smaller pieces of a frame are copied together, to be written with one call.
const MAX_COPIED_BYTES: usize = 64 << 10;

/// Who is at one end of a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub node: NodeId,
    pub disk: DiskId,
    pub run: RunId,
    pub address: String,
    /// `None` until it is part of a cluster.
    pub lineage: Option<Lineage>,
}

pub(crate) struct Link {
    pub peer: Hello,
    pub reader: Reader,
    pub writer: Writer,
}

pub(crate) struct Reader(BufReader<ReadHalf<Box<dyn PeerStream>>>);
pub(crate) struct Writer(WriteHalf<Box<dyn PeerStream>>);

impl Link {
    /// Both ends do the same, and neither waits for the other to begin.
    pub(super) async fn open(
        stream: Box<dyn PeerStream>,
        own: &Hello,
        patience: Duration,
    ) -> io::Result<Self> {
        let (reader, writer) = tokio::io::split(stream);
        let (mut reader, mut writer) = (Reader(BufReader::new(reader)), Writer(writer));
        let (lowest, highest) = (VERSIONS.start().to_be_bytes(), VERSIONS.end().to_be_bytes());
        writer.0.write_all(&[&MAGIC[..], &lowest, &highest].concat()).await?;
        writer.send(own, &[]).await?;
        let mut preamble = [0; MAGIC.len() + 4];
        within(Some(patience), reader.0.read_exact(&mut preamble)).await??;
        check_preamble(&preamble)?;
        let (peer, _) = reader.receive_up_to(MAX_HELLO_BYTES, patience).await?;
        Ok(Self { peer, reader, writer })
    }

    /// The connection without its frames.
    pub(crate) fn into_stream(self) -> Box<dyn PeerStream> {
        Box::new(tokio::io::join(self.reader.0, self.writer.0))
    }

    pub(crate) async fn call<R: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Duration,
    ) -> io::Result<R> {
        within(Some(patience), self.writer.send(request, &[])).await??;
        let (answer, _): (Result<R, String>, _) = self.reader.receive(patience).await?;
        answer.map_err(io::Error::other)
    }
}

fn check_preamble(preamble: &[u8]) -> io::Result<()> {
    let Some(mut versions) = preamble.strip_prefix(MAGIC) else {
        return Err(invalid(
            "the other end is not a Millstream node's port for other nodes".into(),
        ));
    };
    let theirs = versions.get_u16()..=versions.get_u16();
    if theirs.start() > VERSIONS.end() || theirs.end() < VERSIONS.start() {
        return Err(invalid(format!(
            "the other node speaks versions {theirs:?} between nodes and this one {VERSIONS:?}; \
             upgrade the older one, a release at a time"
        )));
    }
    Ok(())
}

impl Reader {
    /// The next message and the bytes that follow it. It fails if none arrive for `patience`.
    pub(crate) async fn receive<T: DeserializeOwned>(
        &mut self,
        patience: Duration,
    ) -> io::Result<(T, Bytes)> {
        self.receive_up_to(MAX_FRAME_BYTES, patience).await
    }

    async fn receive_up_to<T: DeserializeOwned>(
        &mut self,
        max_bytes: usize,
        patience: Duration,
    ) -> io::Result<(T, Bytes)> {
        let size = within(Some(patience), self.0.read_u32()).await?? as usize;
        if size > max_bytes {
            return Err(invalid(format!("a message has {size} bytes; the limit is {max_bytes}")));
        }
        let mut frame = Vec::with_capacity(size.min(MAX_ADVANCE_ALLOCATION_BYTES));
        while let missing @ 1.. = size - frame.len() {
            let mut room = (&mut frame).limit(missing);
            if within(Some(patience), self.0.read_buf(&mut room)).await?? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        let frame = Bytes::from(frame);
        let (message, rest) = postcard::take_from_bytes(&frame).map_err(|error| {
            invalid(format!(
                "a message does not decode: {error}; if the other node is newer, upgrade this one"
            ))
        })?;
        Ok((message, frame.slice(size - rest.len()..)))
    }
}

impl Writer {
    /// Sends `message`, followed by `payload` as it is.
    pub(crate) async fn send(
        &mut self,
        message: &impl Serialize,
        payload: &[Bytes],
    ) -> io::Result<()> {
        let mut buffer = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let size = buffer.len() - 4 + payload.iter().map(Bytes::len).sum::<usize>();
        buffer[..4].copy_from_slice(&u32::try_from(size).map_err(io::Error::other)?.to_be_bytes());
        for piece in payload {
            if piece.len() <= MAX_COPIED_BYTES {
                buffer.extend_from_slice(piece);
            } else {
                self.0.write_all_buf(&mut Buf::chain(&buffer[..], &piece[..])).await?;
                buffer.clear();
            }
        }
        self.0.write_all(&buffer).await?;
        self.0.flush().await
    }
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_talk_if_they_share_a_version() {
        let check =
            |lowest, highest| check_preamble(&[&MAGIC[..], &[0, lowest, 0, highest]].concat());
        assert!(check(1, 1).is_ok() && check(1, 2).is_ok());
        assert!(check(2, 3).unwrap_err().to_string().contains("upgrade the older one"));
        assert!(check_preamble(b"GET / HTTP/1").unwrap_err().to_string().contains("not a Mill"));
    }
}
