//! Cutting bytes, however they were chunked, into frames.

use std::any::Any;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use memchr::memmem::Finder;

use super::json::JsonScanner;
use crate::blueprint::{Chain, Node};
use crate::custom::custom;
use crate::{BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind};

/// What to do with bytes after the last delimiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Truncated {
    /// Fails the stream with [`ErrorKind::Codec`].
    Fail,
    /// Emits them as the last frame.
    Emit,
}

/// The header of a frame that states its payload's length, as an unsigned integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct LengthField {
    width: usize,
    offset: usize,
    little_endian: bool,
    keeps_header: bool,
}

impl LengthField {
    /// A length of `width` bytes, from 1 to 8, with the most significant first.
    pub fn big_endian(width: usize) -> Self {
        Self { width, offset: 0, little_endian: false, keeps_header: false }
    }

    /// A length of `width` bytes, from 1 to 8, with the least significant first.
    pub fn little_endian(width: usize) -> Self {
        Self { little_endian: true, ..Self::big_endian(width) }
    }

    /// The header has `bytes` of other fields before the length.
    pub fn after(self, bytes: u16) -> Self {
        Self { offset: bytes.into(), ..self }
    }

    /// Frames are emitted with their header.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let field = LengthField::big_endian(1).after(1).keep_header();
    /// assert_eq!(testkit::collect(Source::single(b"!\x02hi").length_field(field, 80)), ["!\x02hi"]);
    /// ```
    pub fn keep_header(self) -> Self {
        Self { keeps_header: true, ..self }
    }

    fn check(self, node: Node) -> Node {
        node.require((1..=8).contains(&self.width), "a length field has from 1 to 8 bytes")
    }
}

operators!(
    /// Cuts bytes into the frames that end in `delimiter`, which is dropped.
    ///
    /// - **Fails** at a frame of more than `max_frame_bytes`, without waiting for its end.
    /// - **Barrier:** keeps the partial frame; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let fields = Source::from_iter(["a;b", "c;"]).delimiter(";", 80, Truncated::Fail);
    /// assert_eq!(testkit::collect(fields), ["a", "bc"]);
    /// ```
    pub fn delimiter(
        self,
        delimiter: impl AsRef<[u8]>,
        max_frame_bytes: usize,
        truncated: Truncated,
    ) -> Out![Bytes]
    where
        T: AsRef<[u8]>,
    {
        let scanner = Delimited::new(delimiter.as_ref(), truncated);
        let node = framing::<T, _>("delimiter", max_frame_bytes, scanner);
        self.then(node.require(!delimiter.as_ref().is_empty(), "the delimiter must not be empty"))
    }

    /// Cuts UTF-8 text into lines, which end in `\n`, `\r\n` or the end of the stream. It is
    /// otherwise like [`delimiter`](Self::delimiter).
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single("a\r\nb").lines(80)), ["a", "b"]);
    /// ```
    pub fn lines(self, max_line_bytes: usize) -> Out![String]
    where
        T: AsRef<[u8]>,
    {
        let lines =
            framing::<T, _>("lines", max_line_bytes, Delimited::new(b"\n", Truncated::Emit));
        self.then::<Bytes>(lines).then(custom("lines", || Text).unlisted())
    }

    /// Cuts bytes into frames that each state their length, and emits the payloads.
    ///
    /// - **Fails** at a length over `max_frame_bytes`, and if the last frame is cut short.
    /// - **Barrier:** keeps the partial frame; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let frames = Source::single(b"\0\x02hi\0\0").length_field(LengthField::big_endian(2), 80);
    /// assert_eq!(testkit::collect(frames), ["hi", ""]);
    /// ```
    pub fn length_field(self, field: LengthField, max_frame_bytes: usize) -> Out![Bytes]
    where
        T: AsRef<[u8]>,
    {
        self.then(field.check(framing::<T, _>("length_field", max_frame_bytes, field)))
    }

    /// Puts its length before each element, for [`length_field`](Self::length_field) to read.
    ///
    /// - **Fails** at an element whose length does not fit the field.
    /// - **Barrier:** passes.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let framed = Source::single("hi").length_prefixed(LengthField::little_endian(2));
    /// assert_eq!(testkit::collect(framed), ["\x02\0hi"]);
    /// ```
    pub fn length_prefixed(self, field: LengthField) -> Out![Bytes]
    where
        T: AsRef<[u8]>,
    {
        let node = field.check(custom::<T, _>("length_prefixed", move || Prefixing(field)));
        self.then(node.require(field.offset == 0, "it cannot write the fields before a length"))
    }

    /// Cuts bytes into the JSON objects that they hold, side by side or in an array. It matches
    /// braces, and leaves parsing to the next stage.
    ///
    /// - **Fails** at an object of more than `max_object_bytes`, at anything else between objects,
    ///   and if the last object or the array is cut short.
    /// - **Barrier:** keeps the partial object; in an app, follow it with `stored`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let objects = Source::from_iter([r#"[{"a":"}"},{"#, "}]"]).json_objects(80);
    /// assert_eq!(testkit::collect(objects), [r#"{"a":"}"}"#, "{}"]);
    /// ```
    pub fn json_objects(self, max_object_bytes: usize) -> Out![Bytes]
    where
        T: AsRef<[u8]>,
    {
        self.then(framing::<T, _>("json_objects", max_object_bytes, JsonScanner::default()))
    }
);

/// Finds frames at the start of a buffer.
pub(super) trait Scanner: Clone + Send + Sync + 'static {
    /// Takes the next whole frame out. One over `max` bytes is an error as soon as that is known.
    fn next(&mut self, buffer: &mut BytesMut, max: usize) -> Result<Option<Bytes>, Error>;

    /// The last frame, given what is left when the input ends.
    fn last(&self, rest: Bytes, _max: usize) -> Result<Option<Bytes>, Error> {
        if rest.is_empty() { Ok(None) } else { Err(cut_short()) }
    }

    /// Shows what it could not learn again from the buffer.
    fn visit_state(&mut self, _: &mut dyn FnMut(&mut dyn Any)) {}
}

pub(super) fn cut_short() -> Error {
    Error::new(ErrorKind::Codec, "the stream ended in the middle of a frame")
}

pub(super) fn check_size(bytes: usize, max: usize) -> Result<(), Error> {
    if bytes <= max {
        return Ok(());
    }
    let problem =
        format!("a frame has more than {max} bytes; check the format, or raise the limit");
    Err(Error::new(ErrorKind::LimitExceeded, problem))
}

fn framing<T: AsRef<[u8]> + 'static, S: Scanner>(
    operator: &'static str,
    max: usize,
    scanner: S,
) -> Node {
    custom::<T, _>(operator, move || Framing {
        scanner: scanner.clone(),
        partial: BytesMut::new(),
        max,
    })
    .require(max > 0, "the size limit must be at least 1 byte")
}

struct Framing<S> {
    scanner: S,
    partial: BytesMut,
    max: usize,
}

impl<T: AsRef<[u8]>, S: Scanner> CustomStage<T> for Framing<S> {
    type Out = Bytes;
    const BARRIER: BarrierRule = BarrierRule::State;

    fn on_element(&mut self, chunk: T, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        self.partial.extend_from_slice(chunk.as_ref());
        while let Some(next) = self.scanner.next(&mut self.partial, self.max).transpose() {
            match next {
                Ok(frame) => out.emit(frame),
                // There is no telling where the next frame starts, so supervision cannot resume.
                Err(error) => {
                    out.fail(error);
                    break;
                }
            }
        }
        Ok(())
    }

    fn on_complete(&mut self, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        let last = self.scanner.last(self.partial.split().freeze(), self.max)?;
        last.into_iter().for_each(|frame| out.emit(frame));
        Ok(())
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.partial);
        self.scanner.visit_state(visit);
    }
}

#[derive(Clone)]
struct Delimited {
    finder: Finder<'static>,
    truncated: Truncated,
    /// No delimiter starts before this.
    searched: usize,
}

impl Delimited {
    fn new(delimiter: &[u8], truncated: Truncated) -> Self {
        Self { finder: Finder::new(delimiter).into_owned(), truncated, searched: 0 }
    }
}

impl Scanner for Delimited {
    fn next(&mut self, buffer: &mut BytesMut, max: usize) -> Result<Option<Bytes>, Error> {
        let delimiter_len = self.finder.needle().len();
        let Some(found) = self.finder.find(&buffer[self.searched..]) else {
            self.searched = buffer.len().saturating_sub(delimiter_len - 1);
            return check_size(self.searched, max).map(|()| None);
        };
        let frame = buffer.split_to(std::mem::take(&mut self.searched) + found);
        buffer.advance(delimiter_len);
        check_size(frame.len(), max).map(|()| Some(frame.freeze()))
    }

    fn last(&self, rest: Bytes, max: usize) -> Result<Option<Bytes>, Error> {
        match self.truncated {
            _ if rest.is_empty() => Ok(None),
            Truncated::Emit => check_size(rest.len(), max).map(|()| Some(rest)),
            Truncated::Fail => Err(cut_short()),
        }
    }
}

impl Scanner for LengthField {
    fn next(&mut self, buffer: &mut BytesMut, max: usize) -> Result<Option<Bytes>, Error> {
        let header = self.offset + self.width;
        let Some(mut field) = buffer.get(self.offset..header) else { return Ok(None) };
        let stated = if self.little_endian {
            field.get_uint_le(self.width)
        } else {
            field.get_uint(self.width)
        };
        let payload = usize::try_from(stated).unwrap_or(usize::MAX);
        check_size(payload, max)?;
        if buffer.len() - header < payload {
            return Ok(None);
        }
        let mut frame = buffer.split_to(header + payload);
        frame.advance(if self.keeps_header { 0 } else { header });
        Ok(Some(frame.freeze()))
    }
}

struct Prefixing(LengthField);

impl<T: AsRef<[u8]>> CustomStage<T> for Prefixing {
    type Out = Bytes;
    const BARRIER: BarrierRule = BarrierRule::Pass;

    fn on_element(&mut self, payload: T, out: &mut Emitter<Bytes>) -> Result<(), BoxError> {
        let (payload, width) = (payload.as_ref(), self.0.width);
        check_size(
            payload.len(),
            usize::try_from(u64::MAX >> (64 - 8 * width)).unwrap_or(usize::MAX),
        )?;
        let mut frame = BytesMut::with_capacity(width + payload.len());
        let put = if self.0.little_endian { BytesMut::put_uint_le } else { BytesMut::put_uint };
        put(&mut frame, payload.len() as u64, width);
        frame.put_slice(payload);
        out.emit(frame.freeze());
        Ok(())
    }
}

struct Text;

impl CustomStage<Bytes> for Text {
    type Out = String;
    const BARRIER: BarrierRule = BarrierRule::Pass;

    fn on_element(&mut self, line: Bytes, out: &mut Emitter<String>) -> Result<(), BoxError> {
        let text = str::from_utf8(line.strip_suffix(b"\r").unwrap_or(&line));
        out.emit(text.map_err(|cause| Error::new(ErrorKind::Codec, cause))?.to_owned());
        Ok(())
    }
}
