//! The file or pipe that `produce` reads, as lines of text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::failure::{Failure, Outcome};

const READ_BYTES: usize = 256 * 1024;
const SIGNATURE_BYTES: u64 = 4;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UNREADABLE: [(&[u8], &str); 6] = [
    (b"\xff\xfe\0\0", "UTF-32 text: convert it with iconv -f UTF-32 -t UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text: convert it with iconv -f UTF-32 -t UTF-8"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet: unpack it, or export it as text"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: pipe it through zstd -dc"),
    (b"\xfd7zX", "compressed with xz: pipe it through xz -dc"),
    (b"\x1f\x8b", "compressed with gzip twice: pipe it through gzip -dc"),
];

pub(super) struct Input {
    pub(super) name: String,
    pub(super) file: File,
    /// Known only for a regular file, which never keeps its reader waiting.
    pub(super) size: Option<u64>,
}

impl Input {
    /// Opens `path`. None, or `-`, is standard input.
    pub(super) fn open(path: Option<&Path>) -> Outcome<Self> {
        let (name, file) = match path.filter(|path| *path != "-") {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
        };
        let opened = file.and_then(|file| match file.metadata()? {
            metadata if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            metadata => Ok((file, metadata.is_file().then_some(metadata.len()))),
        });
        let (file, size) =
            opened.map_err(|error| Failure::Failed(format!("cannot read {name}: {error}")))?;
        Ok(Self { name, file, size })
    }

    pub(super) fn is_typed(&self) -> bool {
        self.file.is_terminal()
    }
}

/// Undoes gzip, and UTF-16 that starts with a byte-order mark. Other bytes pass as they are.
pub(super) fn decoded(input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let (signature, input) = peek(input)?;
    let (signature, input) = match signature[..] {
        [0x1f, 0x8b, ..] => peek(MultiGzDecoder::new(input))?,
        _ => (signature, input),
    };
    if let Some((_, what)) = UNREADABLE.iter().find(|(start, _)| signature.starts_with(start)) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("it is {what}")));
    }
    Ok(match signature[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Box::new(DecodeReaderBytesBuilder::new().build(input))
        }
        _ => input,
    })
}

/// The first few bytes, and all of them again. It never waits for more than one line.
fn peek(input: impl Read + 'static) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut input = BufReader::new(input);
    let mut signature = Vec::new();
    input.by_ref().take(SIGNATURE_BYTES).read_until(b'\n', &mut signature)?;
    Ok((signature.clone(), Box::new(Cursor::new(signature).chain(input))))
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next<'a> {
    /// A line that is not blank, without its line ending.
    Line(&'a [u8]),
    /// Every line read so far has been handed out, and the next call may wait for input.
    Drained,
    /// The line is longer than the limit. The rest of it has not been read.
    TooLong,
    End,
}

/// Splits input into lines within one buffer.
pub(super) struct Lines<R> {
    input: R,
    max_line_bytes: usize,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is unread, and has no line feed before `searched`.
    start: usize,
    searched: usize,
    end: usize,
    number: u64,
    must_read: bool,
    has_ended: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R, max_line_bytes: usize) -> Self {
        Self {
            input,
            max_line_bytes,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            end: 0,
            number: 0,
            must_read: true,
            has_ended: false,
        }
    }

    /// The number of the latest line, counting from 1, blank ones included.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn next(&mut self) -> io::Result<Next<'_>> {
        if std::mem::take(&mut self.must_read) {
            self.read()?;
        }
        loop {
            let line_end = match memchr::memchr(b'\n', &self.buffer[self.searched..self.end]) {
                Some(found) => self.searched + found,
                None if self.has_ended && self.start == self.end => return Ok(Next::End),
                None if self.has_ended => self.end,
                None if self.end - self.start > self.max_line_bytes + UTF8_MARK.len() + 1 => {
                    self.end
                }
                None => {
                    (self.searched, self.must_read) = (self.end, true);
                    return Ok(Next::Drained);
                }
            };
            let mut line = self.start..line_end;
            self.number += 1;
            self.start = self.end.min(line_end + 1);
            self.searched = self.start;
            // Files joined with `cat` have marks on later lines too.
            if self.buffer[line.clone()].starts_with(UTF8_MARK) {
                line.start += UTF8_MARK.len();
            }
            line.end -= usize::from(self.buffer[line.clone()].ends_with(b"\r"));
            let is_whole_input = self.number == 1 && line_end == self.end;
            if is_whole_input && self.buffer[line.clone()].contains(&b'\r') {
                let problem = r"its lines end in CR alone: pipe it through tr '\r' '\n'";
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            if line.len() > self.max_line_bytes {
                return Ok(Next::TooLong);
            }
            if !self.buffer[line.clone()].trim_ascii_start().is_empty() {
                return Ok(Next::Line(&self.buffer[line]));
            }
        }
    }

    fn read(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.searched, self.end) = (self.searched - self.start, self.end - self.start);
            self.start = 0;
        }
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        let read = loop {
            match self.input.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        self.end += read;
        self.has_ended = read == 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct InPieces<'a>(&'a [u8], usize);

    impl Read for InPieces<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..self.1])
        }
    }

    #[test]
    fn lines_are_the_same_however_the_input_is_cut() {
        let text = b"\xef\xbb\xbfone\r\n\r\n \t\n t w o \nthree\r\n\xef\xbb\xbflast";
        for piece_bytes in 1..=text.len() {
            let mut lines = Lines::new(InPieces(text, piece_bytes), 7);
            let mut found = Vec::new();
            loop {
                let line = match lines.next().unwrap() {
                    Next::Line(line) => String::from_utf8(line.to_vec()).unwrap(),
                    Next::Drained => continue,
                    Next::TooLong | Next::End => break,
                };
                found.push(format!("{}:{line}", lines.number()));
            }
            assert_eq!(found, ["1:one", "4: t w o ", "5:three", "6:last"], "{piece_bytes}");
        }
    }

    #[test]
    fn an_endless_line_is_refused_in_bounded_memory() {
        let limit = 1 << 20;
        let mut lines = Lines::new(b"ok\n".chain(io::repeat(b'x')), limit);
        assert_eq!(lines.next().unwrap(), Next::Line(b"ok"));
        while lines.next().unwrap() != Next::TooLong {}
        assert_eq!(lines.number(), 2);
        assert!(lines.buffer.len() < limit + 2 * READ_BYTES);
    }
}
