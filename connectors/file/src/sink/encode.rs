//! Turns messages into the bytes of files.

use std::collections::BTreeMap;
use std::sync::Arc;

use millstream_connect::Message;
use millstream_connect::kit::json::{self, Cell, MAX_FIELDS, Row, Shape};
use millstream_core::{Error, Origin};

use super::partition::Partition;
use super::{FileSink, Format};

/// Bytes for one file.
pub(super) struct Piece {
    /// The topic, which a transform may have chosen.
    pub(super) topic: Arc<str>,
    pub(super) first_offset: u64,
    /// Whether it begins a file.
    pub(super) is_new: bool,
    pub(super) columns: Vec<String>,
    pub(super) bytes: Vec<u8>,
    /// What its file holds already.
    written: usize,
}

/// Tombstones are left out.
pub(super) fn pieces(
    settings: &FileSink,
    partition: &Partition,
    messages: &[Message],
) -> Result<Vec<Piece>, Error> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for message in messages.iter().filter(|message| message.value.is_some()) {
        by_topic.entry(&message.topic).or_default().push(message);
    }
    let mut pieces = Vec::new();
    for (topic, messages) in by_topic {
        let (written, old_columns) = partition.open_file(topic).unwrap_or_default();
        let (mut columns, mut rows) = (
            if settings.columns.is_empty() {
                old_columns.to_vec()
            } else {
                settings.columns.clone()
            },
            Vec::new(),
        );
        for message in messages.iter().filter(|_| settings.format == Format::Csv) {
            let row = Row::parse(message.value.as_deref().unwrap_or_default())
                .map_err(|it| message.reject(it))?;
            for (index, (name, _)) in
                row.0.iter().enumerate().filter(|_| settings.columns.is_empty())
            {
                if columns.get(index).is_none_or(|it| it != name)
                    && columns.iter().all(|it| it != name)
                {
                    columns.push(name.to_string());
                }
            }
            if columns.len() > MAX_FIELDS {
                return Err(message.reject(format!(
                    "the file would have over {MAX_FIELDS} columns; choose some in `columns`"
                )));
            }
            rows.push(row);
        }
        let mut open = (written > 0 && columns == old_columns).then_some(written);
        let mut piece = None::<Piece>;
        for (index, message) in messages.into_iter().enumerate() {
            pieces
                .extend(piece.take_if(|it| it.written + it.bytes.len() >= settings.rotate_size.0));
            let piece = piece.get_or_insert_with(|| {
                let (written, mut bytes) = (open.take(), Vec::new());
                if written.is_none() && settings.format == Format::Csv {
                    write_row(settings, columns.iter().map(|name| (name.into(), true)), &mut bytes);
                }
                let first_offset = message.origin.as_ref().map_or(0, Origin::offset);
                Piece {
                    topic: topic.clone(),
                    first_offset,
                    is_new: written.is_none(),
                    columns: columns.clone(),
                    bytes,
                    written: written.unwrap_or(0),
                }
            });
            let value = message.value.as_deref().unwrap_or_default();
            let encoded = match settings.format {
                Format::Jsonl => json::write_line(value, &mut piece.bytes)
                    .map_err(|it| it + "; for other values, use the format `text`"),
                Format::Text if value.contains(&b'\n') => Err("it has a line break in it".into()),
                Format::Text => {
                    piece.bytes.extend(value.iter().chain(b"\n"));
                    Ok(())
                }
                Format::Csv => write_cells(settings, &columns, &rows[index], &mut piece.bytes),
            };
            encoded.map_err(|problem| message.reject(problem))?;
        }
        pieces.extend(piece);
    }
    Ok(pieces)
}

fn write_cells(
    settings: &FileSink,
    columns: &[String],
    row: &Row<'_>,
    output: &mut Vec<u8>,
) -> Result<(), String> {
    let cells = columns.iter().enumerate().map(|(index, name)| {
        let in_place = row.0.get(index).filter(|(key, _)| key == name).map(|&(_, cell)| cell);
        let cell = in_place.or_else(|| row.find(name)).unwrap_or(Cell::NULL);
        Ok((cell.text()?.unwrap_or_default(), cell.shape() == Shape::Text))
    });
    write_row(settings, cells.collect::<Result<Vec<_>, String>>()?.into_iter(), output);
    Ok(())
}

/// Each cell comes with whether it is a string.
fn write_row<'a>(
    settings: &FileSink,
    cells: impl Iterator<Item = (std::borrow::Cow<'a, str>, bool)>,
    output: &mut Vec<u8>,
) {
    let start = output.len();
    for (index, (text, is_string)) in cells.enumerate() {
        output.extend((index > 0).then_some(settings.delimiter as u8));
        let is_number = || {
            text.starts_with('-')
                && text.ends_with(|c: char| c.is_ascii_digit())
                && text.parse::<f64>().is_ok()
        };
        let is_formula =
            text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        let guard = if is_string && settings.neutralize_formulas && is_formula && !is_number() {
            "'"
        } else {
            ""
        };
        // A spreadsheet may cut at any of these, and find a formula behind it.
        if text.contains([settings.delimiter, ',', ';', '\t', '"', '\r', '\n']) {
            output.extend(
                ["\"", guard, &text.replace('"', "\"\""), "\""].iter().flat_map(|it| it.bytes()),
            );
        } else {
            output.extend(guard.bytes().chain(text.bytes()));
        }
    }
    // An empty line would be no row at all.
    output.extend_from_slice(if output.len() == start { b"\"\"\n" } else { b"\n" });
}
