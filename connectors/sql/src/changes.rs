//! What records mean for tables, gathered into as few statements as keep their order.

use std::collections::HashMap;

use indexmap::IndexMap;
use millstream_connect::Message;
use millstream_connect::kit::json::{Cell, Row};
use millstream_connect::kit::{TABLE_HEADER, topic_part};
use millstream_core::Error;

use crate::{Mapping, OFFSETS_TABLE, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Upsert,
    Delete,
    Truncate,
}

pub(crate) struct Change<'a> {
    pub(crate) message: &'a Message,
    pub(crate) action: Action,
    /// The new row, or the old one of a deletion.
    pub(crate) row: Row<'a>,
    /// The `op`, if it is a change event.
    op: Option<char>,
}

/// Changes that follow each other, and do the same to one table.
pub(crate) struct Run<'a> {
    pub(crate) table: String,
    pub(crate) changes: Vec<Change<'a>>,
}

pub(crate) fn runs<'a>(
    mapping: &Mapping,
    messages: impl Iterator<Item = &'a Message>,
) -> Result<Vec<Run<'a>>, Error> {
    let (mut runs, mut last) = (Vec::<Run<'a>>::new(), None);
    for message in messages {
        let (change, source_table) = read(message).map_err(|problem| message.reject(problem))?;
        let place = (&message.topic, source_table);
        // A tombstone does not name its table, and only repeats the deletion before it.
        if change.op.is_none() && message.value.is_none() && is_of_change_events(message, &runs) {
            continue;
        }
        let is_change = change.op.is_some();
        let joins = |run: &&mut Run<'a>| {
            run.changes[0].action == change.action && run.changes[0].op.is_some() == is_change
        };
        match runs.last_mut().filter(joins).filter(|_| last == Some(place)) {
            Some(run) => run.changes.push(change),
            None => {
                let source_table = source_table
                    .map(Cell::text)
                    .transpose()
                    .map_err(|it| message.reject(it))?
                    .flatten();
                let table = mapping.table.fill(|name| match source_table.as_deref().filter(|_| name == "table") {
                    Some(own) if is_topic_of(&message.topic, own) => Ok(own.to_owned()),
                    Some(own) => Err(message.reject(format!(
                        "it is for the table {own:.80?}, which its topic's name does not end in; set `table`, \
                         or give each table a topic of its own"
                    ))),
                    None => Ok(message.topic.to_string()),
                })?;
                if table.eq_ignore_ascii_case(OFFSETS_TABLE) {
                    return Err(message.reject(format!("the table {table} is the sinks' own")));
                }
                runs.push(Run { table, changes: vec![change] });
            }
        }
        last = Some(place);
    }
    Ok(runs)
}

impl Run<'_> {
    /// The table for tombstones whose deletions compaction has removed, if they look captured.
    pub(crate) fn captured_table(&self, mapping: &Mapping) -> Option<String> {
        let first = self.changes.first().filter(|it| it.message.value.is_none())?;
        let Message { topic, headers, .. } = first.message;
        let own = match headers.iter().find(|(name, _)| name == TABLE_HEADER) {
            Some((_, name)) => str::from_utf8(name.as_ref()?).ok()?,
            // Debezium's have no header, but a prefix and a schema before the table.
            None if first.key_fields().0.is_empty() => return None,
            None => topic.rsplit_once('.').filter(|(before, _)| before.contains('.'))?.1,
        };
        let fill = |name: &str| Ok::<_, ()>(if name == "table" { own } else { topic }.to_owned());
        let table = mapping.table.fill(fill).ok()?;
        (is_topic_of(topic, own) && !table.eq_ignore_ascii_case(OFFSETS_TABLE)).then_some(table)
    }
}

/// Otherwise whoever can write to one topic could write to any table, or empty it.
fn is_topic_of(topic: &str, table: &str) -> bool {
    topic.strip_suffix(&topic_part(table)).is_some_and(|it| it.is_empty() || it.ends_with('.'))
}

fn is_of_change_events(tombstone: &Message, runs: &[Run<'_>]) -> bool {
    let before = runs.last().and_then(|run| run.changes.last());
    before.is_some_and(|it| {
        it.op == Some('d')
            && (&it.message.topic, &it.message.key) == (&tombstone.topic, &tombstone.key)
    })
}

fn read(message: &Message) -> Result<(Change<'_>, Option<Cell<'_>>), String> {
    let Some(value) = &message.value else {
        return Ok((
            Change { message, action: Action::Delete, row: Row::default(), op: None },
            None,
        ));
    };
    let row = without_schema(Row::parse(value)?)?;
    let Some(op) = row.change() else {
        return Ok((Change { message, action: Action::Upsert, row, op: None }, None));
    };
    let side = |name| {
        row.get(name)
            .filter(|&it| it != Cell::NULL)
            .map(|it| Row::parse(it.0.as_bytes()))
            .transpose()
    };
    let (action, changed) = match op {
        't' => (Action::Truncate, Row::default()),
        'd' => (Action::Delete, side("before")?.unwrap_or_default()),
        _ => (Action::Upsert, side("after")?.ok_or("this change event has no `after`")?),
    };
    Ok((Change { message, action, row: changed, op: Some(op) }, row.find("source.table")))
}

/// Takes off the wrapper that Kafka Connect's JSON converter adds by default.
fn without_schema(row: Row<'_>) -> Result<Row<'_>, String> {
    match &row.0[..] {
        [(first, _), (second, payload)]
            if first == "schema" && second == "payload" && payload.0.starts_with('{') =>
        {
            Row::parse(payload.0.as_bytes())
        }
        _ => Ok(row),
    }
}

impl<'a> Change<'a> {
    /// The fields of the record's key, if that is a JSON object.
    pub(crate) fn key_fields(&self) -> Row<'a> {
        let key = self.message.key.as_deref().unwrap_or_default();
        Row::parse(key).and_then(without_schema).unwrap_or_default()
    }

    pub(crate) fn is_unavailable(&self, cell: Cell<'_>) -> bool {
        self.op.is_some() && cell.is_unavailable()
    }
}

/// What a statement does with its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// Adds them to a table without a key, or whose key the database makes.
    Insert,
    /// Adds them, or replaces these columns of the rows with their keys.
    Upsert,
    /// The same, where columns that may be required are left as they are.
    Patch,
    /// Deletes the rows with these keys.
    Delete,
    /// Deletes every row.
    Clear,
}

/// Rows for one statement. No two have the same key.
#[derive(Debug)]
pub struct Rows<'a> {
    /// What to do with them.
    pub write: Write,
    /// Their columns' places in the table.
    pub columns: Vec<usize>,
    /// Row after row.
    pub cells: Vec<Cell<'a>>,
    /// The record behind each row.
    pub messages: Vec<&'a Message>,
    /// Whether they come from change events.
    pub is_change: bool,
}

/// A row's cell for each column of its table, where it has one.
struct Placed<'a> {
    message: &'a Message,
    write: Write,
    cells: Vec<Option<Cell<'a>>>,
}

/// `plain_keys` holds the JSON of record keys that are plain text, one for each change.
pub(crate) fn statements<'a>(
    run: &Run<'a>,
    table: &Table,
    plain_keys: &'a [Option<String>],
    fold: fn(&str) -> std::borrow::Cow<'_, str>,
) -> Result<Vec<Rows<'a>>, Error> {
    let (first, mut statements) =
        (&run.changes[0], IndexMap::<(Write, Vec<usize>), Rows<'a>>::new());
    let rows = |write, columns| Rows {
        write,
        columns,
        cells: Vec::new(),
        messages: Vec::new(),
        is_change: first.op.is_some(),
    };
    if first.action == Action::Truncate {
        return Ok(vec![rows(Write::Clear, Vec::new())]);
    }
    let places: HashMap<_, _> =
        table.columns.iter().enumerate().map(|(place, it)| (fold(&it.name), place)).collect();
    let (mut by_key, mut last_row) =
        (IndexMap::<Vec<Cell<'a>>, Placed<'a>>::new(), Vec::<(&str, Option<usize>)>::new());
    let mut last = None::<usize>;
    let mut add = |Placed { message, write, cells }: Placed<'a>| {
        let present = || cells.iter().enumerate().filter_map(|(place, cell)| cell.map(|_| place));
        let is_like = |&index: &usize| {
            statements[index].write == write
                && present().eq(statements[index].columns.iter().copied())
        };
        let index = last.filter(is_like).unwrap_or_else(|| {
            let entry = statements.entry((write, present().collect()));
            let index = entry.index();
            entry.or_insert_with(|| rows(write, present().collect()));
            index
        });
        statements[index].cells.extend(cells.iter().flatten());
        statements[index].messages.push(message);
        last = Some(index);
    };
    for (index, change) in run.changes.iter().enumerate() {
        let (mut cells, mut write) = (vec![None; table.columns.len()], Write::Upsert);
        last_row.resize(change.row.0.len(), ("\0", None));
        for ((name, cell), known) in change.row.0.iter().zip(&mut last_row) {
            if known.0 != name {
                *known = (
                    name,
                    places.get(&fold(name)).copied().filter(|&it| !table.columns[it].is_generated),
                );
            }
            match known.1 {
                Some(_) if change.is_unavailable(*cell) => write = Write::Patch,
                Some(place) => cells[place] = Some(*cell),
                None => {}
            }
        }
        if table.key.iter().any(|&place| cells[place].is_none()) {
            let fields = change.key_fields();
            let plain = plain_keys
                .get(index)
                .and_then(Option::as_deref)
                .filter(|_| table.key.len() == 1)
                .map(Cell);
            for &place in &table.key {
                cells[place] = cells[place].or(fields.get(&table.columns[place].name)).or(plain);
            }
        }
        let key = table
            .key
            .iter()
            .map(|&place| cells[place].filter(|&it| it != Cell::NULL))
            .collect::<Option<Vec<_>>>()
            .filter(|it| !it.is_empty());
        let (message, needs_key) =
            (change.message, change.action == Action::Delete || change.op == Some('u'));
        let Some(key) = key else {
            if needs_key {
                let what = if table.key.is_empty() { "a primary key in" } else { "the key of" };
                return Err(message.reject(format!(
                    "an update or a deletion needs {what} the table {}",
                    table.name
                )));
            }
            add(Placed { message, write: Write::Insert, cells });
            continue;
        };
        if change.action == Action::Delete {
            write = Write::Delete;
            cells
                .iter_mut()
                .enumerate()
                .filter(|(place, _)| !table.key.contains(place))
                .for_each(|(_, it)| *it = None);
        }
        match by_key.get_mut(&key) {
            Some(earlier) => {
                earlier.cells.iter_mut().zip(cells).for_each(|(old, new)| *old = new.or(*old));
                earlier.message = message;
                earlier.write = if earlier.write == Write::Patch { write } else { earlier.write };
            }
            None => _ = by_key.insert(key, Placed { message, write, cells }),
        }
    }
    by_key.into_values().for_each(add);
    Ok(statements.into_values().collect())
}
