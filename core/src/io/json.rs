//! Finds where JSON objects end, without parsing them.

use std::any::Any;

use bytes::{Buf, Bytes, BytesMut};

use super::framing::{Scanner, check_size, cut_short};
use crate::{Error, ErrorKind};

#[derive(Clone, Default)]
pub(super) struct JsonScanner {
    /// Bytes of the present object that have been looked at.
    scanned: usize,
    open_braces: usize,
    /// The arrays around the objects.
    open_brackets: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonScanner {
    fn skip_to_object(&mut self, buffer: &mut BytesMut) -> Result<(), Error> {
        while let Some(&byte) = buffer.first() {
            match byte {
                b'{' => break,
                b'[' => self.open_brackets += 1,
                b']' if self.open_brackets > 0 => self.open_brackets -= 1,
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => {
                    let problem =
                        format!("expected a JSON object, found `{}`", byte.escape_ascii());
                    return Err(Error::new(ErrorKind::Codec, problem));
                }
            }
            buffer.advance(1);
        }
        Ok(())
    }

    /// Returns whether `byte` ends the object.
    fn step(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b'{' => self.open_braces += 1,
            b'}' => self.open_braces -= 1,
            _ => {}
        }
        self.open_braces == 0
    }
}

impl Scanner for JsonScanner {
    fn next(&mut self, buffer: &mut BytesMut, max: usize) -> Result<Option<Bytes>, Error> {
        if self.scanned == 0 {
            self.skip_to_object(buffer)?;
        }
        let end = buffer[self.scanned..].iter().position(|&byte| self.step(byte));
        self.scanned = end.map_or(buffer.len(), |end| self.scanned + end + 1);
        check_size(self.scanned, max)?;
        Ok(end.map(|_| buffer.split_to(std::mem::take(&mut self.scanned)).freeze()))
    }

    fn last(&self, rest: Bytes, _: usize) -> Result<Option<Bytes>, Error> {
        if rest.is_empty() && self.open_brackets == 0 { Ok(None) } else { Err(cut_short()) }
    }

    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {
        visit(&mut self.open_brackets);
    }
}
