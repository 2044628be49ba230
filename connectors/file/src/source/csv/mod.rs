//! CSV, as spreadsheets and people write it.

mod layout;
mod rows;

use csv_core::{ReadRecordResult, ReaderBuilder};
pub(super) use layout::{Layout, find_layout};
pub(super) use rows::Rows;

/// Takes one row at a time off the front of some text.
struct Parser {
    reader: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    cells: usize,
}

enum Parsed {
    /// It takes this many bytes.
    Row(usize),
    /// The file ends within its quotes.
    Unclosed,
    Unfinished,
}

impl Parser {
    fn new(delimiter: u8) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            text: vec![0; 1024],
            ends: vec![0; 64],
            cells: 0,
        }
    }

    /// `input` must not begin with a line break. If it `is_complete`, its end ends a row.
    fn parse(&mut self, input: &[u8], is_complete: bool) -> Parsed {
        self.reader.reset();
        let (mut rest, mut written, mut has_ended) = (input, 0, false);
        self.cells = 0;
        loop {
            if rest.is_empty() {
                match (is_complete, has_ended) {
                    (false, _) => return Parsed::Unfinished,
                    (true, true) => return Parsed::Unclosed,
                    (true, false) => (rest, has_ended) = (b"\n", true),
                }
            }
            let (result, read, text, ends) = self.reader.read_record(
                rest,
                &mut self.text[written..],
                &mut self.ends[self.cells..],
            );
            (rest, written, self.cells) = (&rest[read..], written + text, self.cells + ends);
            match result {
                ReadRecordResult::OutputFull => self.text.resize(2 * self.text.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::Record if has_ended => return Parsed::Row(input.len()),
                ReadRecordResult::Record => return Parsed::Row(input.len() - rest.len()),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
    }

    fn cells(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let ends = &self.ends[..self.cells];
        ends.iter().scan(0, |start, &end| Some(&self.text[std::mem::replace(start, end)..end]))
    }
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii_start().is_empty()
}

/// The bytes of the line breaks that `text` begins with.
fn breaks_at_start(text: &[u8]) -> usize {
    text.iter().take_while(|byte| b"\r\n".contains(byte)).count()
}
