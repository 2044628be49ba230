//! Finds a file's delimiter and header, or says what is unclear about them.

use std::cmp::Reverse;

use millstream_connect::kit::json::MAX_FIELDS;
use serde::{Deserialize, Serialize};

use super::{Parsed, Parser, breaks_at_start, is_blank};
use crate::FileSource;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 100;
const MAX_TITLE_ROWS: usize = 10;

/// It is kept with the position, so that a file is read one way however it grows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(super) delimiter: u8,
    /// The byte that lines are counted by.
    pub(crate) line_end: u8,
    /// A column with no name must be empty, unless it is the first.
    pub(super) header: Vec<String>,
}

/// A line, and what is unclear there.
type Problem = (u64, String);

struct Row {
    line: u64,
    end: usize,
    cells: Vec<Vec<u8>>,
}

/// The first rows that are not blank, as one delimiter cuts them.
struct Reading {
    delimiter: u8,
    rows: Vec<Row>,
    header: usize,
}

impl Reading {
    fn new(
        delimiter: u8,
        text: &[u8],
        from: usize,
        header_line: Option<u64>,
        is_complete: bool,
    ) -> Self {
        let (mut parser, mut rows, mut at) = (Parser::new(delimiter), Vec::new(), from);
        let (mut line, mut counted, line_end) = (1, 0, line_end(text));
        while rows.len() < SAMPLE_ROWS {
            at += breaks_at_start(&text[at..]);
            let Parsed::Row(bytes) = parser.parse(&text[at..], is_complete && at < text.len())
            else {
                break;
            };
            line += text[counted..at].iter().filter(|&&byte| byte == line_end).count() as u64;
            (counted, at) = (at, at + bytes);
            if !parser.cells().all(is_blank) && line >= header_line.unwrap_or(0) {
                rows.push(Row {
                    line,
                    end: at,
                    cells: parser.cells().map(<[u8]>::to_vec).collect(),
                });
            }
        }
        let is_title = |row: &Row| row.cells[1..].iter().all(|cell| is_blank(cell));
        let header = rows.iter().take(MAX_TITLE_ROWS + 1).position(|row| !is_title(row));
        Self { delimiter, header: header.filter(|_| header_line.is_none()).unwrap_or(0), rows }
    }

    fn width(&self) -> usize {
        self.rows.get(self.header).map_or(0, |header| header.cells.len())
    }

    /// How well its rows fit its header. A delimiter that cuts nothing does not fit at all.
    fn fit(&self) -> Option<(usize, bool, Reverse<u64>)> {
        let (width, rows) =
            (self.width(), self.rows.get(self.header..).filter(|_| self.width() > 1)?);
        let fitting = rows.iter().filter(|row| row.cells.len() == width).count();
        // In a file of one column, a stray delimiter must not make titles of the rows above it.
        let is_likely = self.header == 0 || (2 * fitting > rows.len() && fitting > 1);
        is_likely.then(|| {
            (fitting, rows.get(1).is_none_or(|it| it.cells.len() == width), Reverse(rows[0].line))
        })
    }
}

fn line_end(text: &[u8]) -> u8 {
    match memchr::memchr2(b'\r', b'\n', text).map(|at| &text[at..]) {
        Some([b'\r', next, ..]) if *next != b'\n' => b'\r',
        _ => b'\n',
    }
}

fn shown(delimiter: u8) -> String {
    format!("\"{}\"", delimiter.escape_ascii())
}

/// The layout, and the bytes before the first row of data. `None` means to ask again with more.
/// `is_all` says that `text` is all there is to go by for now.
pub(crate) fn find_layout(
    settings: &FileSource,
    mut delimiter: Option<u8>,
    text: &[u8],
    is_all: bool,
    is_complete: bool,
) -> Result<Option<(Layout, usize)>, Problem> {
    if !is_all {
        return Ok(None);
    } else if text.starts_with(b"PK\x03\x04") || text.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err((1, "it is a spreadsheet or an archive; export it as CSV".into()));
    } else if text.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0) {
        return Err((1, "it is not UTF-8 text; set its `encoding`, such as utf-16le".into()));
    }
    let mut from = 0;
    if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = *text {
        (delimiter, from) = (delimiter.or(Some(named)), "sep=;".len());
    }
    let candidates = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let mut readings = Vec::from_iter(
        candidates
            .iter()
            .map(|&it| Reading::new(it, text, from, settings.header_line, is_complete)),
    );
    readings.sort_by_key(|reading| Reverse(reading.fit()));
    let (best, is_one_column) = (&readings[0], readings[0].fit().is_none());
    let header = best.rows.get(if is_one_column { 0 } else { best.header });
    // One row alone may be a title.
    let Some(header) = header.filter(|_| is_complete || best.rows.len() > 1 || best.width() > 1)
    else {
        let is_unclosed = is_complete && best.rows.is_empty() && text.contains(&b'"');
        let line =
            settings.header_line.filter(|&line| line > 1 && is_complete && best.rows.is_empty());
        if let Some(line) = line.filter(|_| !text.trim_ascii().is_empty()) {
            return Err((line, "there is no row from here on; check `header_line`".into()));
        }
        return if is_unclosed { Err((1, "a quote is never closed".into())) } else { Ok(None) };
    };
    if let Some(rival) = readings.get(1).filter(|it| !is_one_column && it.fit() == best.fit()) {
        let (one, other) = (shown(best.delimiter), shown(rival.delimiter));
        return Err((
            header.line,
            format!("both {one} and {other} could be its delimiter; set `delimiter`"),
        ));
    }
    for title in best.rows.iter().take_while(|row| row.line < header.line) {
        let title = String::from_utf8_lossy(&title.cells[0]);
        tracing::warn!("{title:.60?} is taken for a title; if it is not, set `header_line`");
    }

    let has_header = settings.header_line != Some(0);
    let names = match &settings.columns[..] {
        [] => names_in(header)?,
        columns if !has_header || columns.len() == header.cells.len() => columns.to_vec(),
        columns => {
            return Err((
                header.line,
                format!(
                    "it has {} columns, but `columns` names {}",
                    header.cells.len(),
                    columns.len()
                ),
            ));
        }
    };
    let repeated = names
        .iter()
        .enumerate()
        .find(|(index, name)| !name.is_empty() && names[..*index].contains(name));
    if let Some((_, name)) = repeated {
        return Err((
            header.line,
            format!("two columns are called {name:.60?}; give them names in `columns`"),
        ));
    }
    Ok(Some((
        Layout { delimiter: best.delimiter, line_end: line_end(text), header: names },
        if has_header { header.end } else { from },
    )))
}

fn names_in(header: &Row) -> Result<Vec<String>, Problem> {
    if header.cells.len() > MAX_FIELDS {
        return Err((header.line, format!("it has over {MAX_FIELDS} columns")));
    }
    let names =
        header.cells.iter().map(|cell| str::from_utf8(cell).map(|name| name.trim().to_owned()));
    let not_text =
        |_| (header.line, "it is not UTF-8 text; set its `encoding`, such as windows-1252".into());
    let mut names = names.collect::<Result<Vec<_>, _>>().map_err(not_text)?;
    if names.iter().all(|name| name.is_empty() || name.parse::<f64>().is_ok())
        && names.iter().any(|it| it.contains('.'))
    {
        let advice =
            "if it is the header set `header_line`, and else set that to 0 and name the `columns`";
        return Err((header.line, format!("it has only numbers; {advice}")));
    }
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
    Ok(names)
}
