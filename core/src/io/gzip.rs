//! Compression of a stream of bytes as a whole.

use std::io::Write;
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::Compression;
use flate2::write::{GzEncoder, MultiGzDecoder};

use super::{CHUNK_BYTES, NOT_DURABLE};
use crate::blueprint::Chain;
use crate::custom::custom;
use crate::{BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind};

operators!(
    /// Compresses the bytes into one gzip stream. Output comes as the compressor's window fills,
    /// and at the end.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let compressed = testkit::collect(Source::repeat("abc").take(1000).gzip());
    /// assert!(compressed.concat().len() < 100);
    /// ```
    pub fn gzip(self) -> Out![Bytes]
    where
        T: AsRef<[u8]>,
    {
        self.then(custom::<T, _>("gzip", || {
            Gzip(GzEncoder::new(Vec::new(), Compression::default()))
        }))
    }

    /// Decompresses a gzip stream, or several in a row. It works on demand, in chunks of at most
    /// 128 KiB, so a small input that expands enormously takes no more memory.
    ///
    /// - **Fails** with [`ErrorKind::Codec`] if the input is damaged or cut short.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single("abc").gzip().gunzip()).concat(), b"abc");
    /// ```
    pub fn gunzip(self) -> Out![Bytes]
    where
        T: Into<Bytes>,
    {
        let stage = || Gunzip { decoder: MultiGzDecoder::new(Vec::new()), unread: Bytes::new() };
        self.then(custom::<T, _>("gunzip", stage))
    }
);

fn emit_written(written: &mut Vec<u8>, out: &mut Emitter<Bytes>) {
    if !written.is_empty() {
        out.emit(std::mem::take(written).into());
    }
}

struct Gzip(GzEncoder<Vec<u8>>);

impl<T: AsRef<[u8]>> CustomStage<T> for Gzip {
    type Out = Bytes;
    const BARRIER: BarrierRule = BarrierRule::Refuse(NOT_DURABLE);
    const KEEPS_TIME: bool = false;

    fn on_element(&mut self, chunk: T, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        self.0.write_all(chunk.as_ref())?;
        emit_written(self.0.get_mut(), out);
        Ok(())
    }

    fn on_complete(&mut self, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        self.0.try_finish()?;
        emit_written(self.0.get_mut(), out);
        Ok(())
    }
}

struct Gunzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    unread: Bytes,
}

fn damaged(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Codec, format!("the gzip stream is damaged or cut short: {cause}"))
}

impl Gunzip {
    fn decode_some(&mut self) -> std::io::Result<()> {
        while !self.unread.is_empty() && self.decoder.get_ref().len() < CHUNK_BYTES / 2 {
            match self.decoder.write(&self.unread)? {
                0 => return Err(std::io::ErrorKind::InvalidData.into()),
                read => self.unread.advance(read),
            }
        }
        if self.unread.is_empty() { self.decoder.flush() } else { Ok(()) }
    }

    fn go_on(&mut self, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        if let Err(cause) = self.decode_some() {
            out.fail(damaged(cause));
        }
        emit_written(self.decoder.get_mut(), out);
        if self.unread.is_empty() {
            out.resume();
        } else {
            // The timer fires as soon as downstream has taken this chunk.
            out.pause();
            out.set_timer(Duration::ZERO);
        }
        Ok(())
    }
}

impl<T: Into<Bytes>> CustomStage<T> for Gunzip {
    type Out = Bytes;
    const BARRIER: BarrierRule = BarrierRule::Refuse(NOT_DURABLE);
    const KEEPS_TIME: bool = false;

    fn on_element(&mut self, chunk: T, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        self.unread = chunk.into();
        self.go_on(out)
    }

    fn on_timer(&mut self, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        self.go_on(out)
    }

    fn on_complete(&mut self, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        self.decoder.try_finish().map_err(damaged)?;
        emit_written(self.decoder.get_mut(), out);
        Ok(())
    }
}
