//! Change events, in Debezium's envelope.

use std::io::Write;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use millstream_connect::Message;
use millstream_connect::kit::TABLE_HEADER;
use millstream_connect::kit::types::{self, ColumnType};
use millstream_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Capture, TableName, ValueFormat, now_micros};

const ARENA_BYTES: usize = 256 << 10;
const EVENTS_PER_CLOCK_READING: usize = 256;
/// What a message takes besides its key and its value.
const MESSAGE_BYTES: usize = size_of::<Message>() + 64;

/// A column, as events see it.
#[derive(Debug)]
pub struct Field<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its type, or `None` if the value format has no form for it.
    pub column_type: Option<ColumnType>,
}

/// What the events of one version of a table have in common.
#[derive(Debug)]
pub struct Shape {
    pub(crate) name: String,
    table: Bytes,
    topic: Arc<str>,
    /// The place of each column in a row, and its name as JSON with a colon.
    shown: Vec<(usize, String)>,
    key: Vec<(usize, String)>,
    pub(crate) key_names: Vec<String>,
    types: Option<Bytes>,
    /// The start of `source`.
    source: String,
}

impl Shape {
    /// `source` is the fields that say which connector and database it is from.
    pub fn new(
        capture: &Capture,
        table: &TableName,
        fields: &[Field<'_>],
        key: &[usize],
        source: &str,
    ) -> Self {
        let label = |place: usize| (place, format!("{}:", json!(fields[place].name)));
        let typed = fields.iter().enumerate().filter(|(_, it)| capture.shows(table, it.name));
        let typed = typed.filter_map(|(place, it)| Some((place, it.name, it.column_type?)));
        let types = types::encode(typed.clone().map(|(_, name, it)| (name, it)));
        let (version, prefix) = (env!("CARGO_PKG_VERSION"), json!(capture.topic_prefix));
        Self {
            name: table.to_string(),
            table: table.table.clone().into(),
            topic: capture.topic(table).into(),
            shown: typed.map(|(place, ..)| label(place)).collect(),
            key: key.iter().copied().map(label).collect(),
            key_names: key.iter().map(|&place| fields[place].name.into()).collect(),
            types: Some(types).filter(|_| capture.value_format == ValueFormat::Readable),
            source: format!(
                r#","source":{{"version":"{version}","name":{prefix},{source},"table":{},"#,
                json!(table.table)
            ),
        }
    }

    /// Whether events have the column at `place`.
    pub fn needs(&self, place: usize) -> bool {
        self.shown.iter().chain(&self.key).any(|&(it, _)| it == place)
    }

    /// Whether its table has a key.
    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    /// The error for a value that cannot be read.
    pub fn unreadable(&self, column: &str, cause: impl std::fmt::Display) -> Error {
        let problem = format!(
            "cannot read {}.{column}: {cause}; put it in `exclude_columns` to go on without it",
            self.name
        );
        Error::new(ErrorKind::Codec, problem)
    }
}

/// Its table's name.
impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// The JSON of each column of a row. One that is left empty is absent.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cells {
    /// The next cell is written at its end.
    pub json: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    /// Makes it ready for another row.
    pub fn clear(&mut self) {
        self.json.clear();
        self.ends.clear();
    }

    /// Ends the cell that has been written.
    #[inline]
    pub fn end_cell(&mut self) {
        self.ends.push(self.json.len());
    }

    /// The cell at `place`.
    #[inline]
    pub fn get(&self, place: usize) -> &[u8] {
        &self.json[place.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[place]]
    }

    fn write_object(&self, columns: &[(usize, String)], output: &mut Vec<u8>) {
        let mut separator = b'{';
        for (place, label) in columns {
            let cell = self.get(*place);
            if !cell.is_empty() {
                output.push(std::mem::replace(&mut separator, b','));
                output.extend_from_slice(label.as_bytes());
                output.extend_from_slice(cell);
            }
        }
        output.extend_from_slice(if separator == b'{' { b"{}" } else { b"}" });
    }
}

/// The fields of `source` that say when and where in the database a change was made.
#[derive(Clone, Debug, Default)]
pub struct Provenance(pub Vec<u8>);

impl Provenance {
    /// Starts it with the database's time. More fields can follow, each after a comma.
    pub fn set_time(&mut self, micros: i64) {
        self.0.clear();
        write_times(micros, &mut self.0);
    }
}

fn write_times(micros: i64, output: &mut Vec<u8>) {
    let (millis, nanos) = (micros / 1000, i128::from(micros) * 1000);
    _ = write!(output, r#""ts_ms":{millis},"ts_us":{micros},"ts_ns":{nanos}"#);
}

/// An event but for its table.
#[derive(Clone, Copy)]
struct Event<'a> {
    op: u8,
    before: Option<&'a Cells>,
    after: Option<&'a Cells>,
    provenance: &'a Provenance,
    snapshot: &'static str,
}

/// Events that have yet to go into a batch.
pub struct Events {
    messages: Vec<Message>,
    /// How many messages came before these.
    taken: usize,
    bytes: usize,
    tombstones: bool,
    truncates: bool,
    arena: BytesMut,
    scratch: Vec<u8>,
    now: Vec<u8>,
}

impl Events {
    pub(crate) fn new(&Capture { tombstones, truncates, .. }: &Capture) -> Self {
        let (messages, taken, bytes, arena, scratch, now) = Default::default();
        Self { messages, taken, bytes, tombstones, truncates, arena, scratch, now }
    }

    /// Roughly the memory that they take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn take(&mut self) -> Vec<Message> {
        let next = Vec::with_capacity(self.messages.len().min(4096));
        (self.taken, self.bytes) = (self.count(), 0);
        std::mem::replace(&mut self.messages, next)
    }

    /// How many there have been in all.
    pub fn count(&self) -> usize {
        self.taken + self.messages.len()
    }

    /// Takes back all but the first `count`, or gives `false` if some have gone into a batch.
    pub fn take_back_to(&mut self, count: usize) -> bool {
        count.checked_sub(self.taken).map(|kept| self.messages.truncate(kept)).is_some()
    }

    /// Adds an insert, an update or a deletion, by which rows it has.
    pub fn change(
        &mut self,
        shape: &Shape,
        (before, after): (Option<&Cells>, Option<&Cells>),
        provenance: &Provenance,
    ) {
        let event = Event { op: b'u', before, after, provenance, snapshot: "false" };
        let is_moved = |old: &Cells, new: &Cells| {
            shape.key.iter().any(|&(it, _)| !old.get(it).is_empty() && old.get(it) != new.get(it))
        };
        match (before, after) {
            (Some(old), Some(new)) if is_moved(old, new) => {
                let (old_key, new_key) = (self.key(shape, old), self.key(shape, new));
                let header = |name: &'static str, key| Some((Bytes::from(name), key));
                let deletion = Event { op: b'd', after: None, ..event };
                self.push(
                    shape,
                    old_key.clone(),
                    deletion,
                    header("__debezium.newkey", new_key.clone()),
                );
                let insert = Event { op: b'c', before: None, ..event };
                self.push(shape, new_key, insert, header("__debezium.oldkey", old_key));
            }
            (Some(_), Some(row)) => self.push_row(shape, row, event),
            (None, Some(row)) => self.push_row(shape, row, Event { op: b'c', ..event }),
            (Some(row), None) => self.push_row(shape, row, Event { op: b'd', ..event }),
            (None, None) => {}
        }
    }

    /// Adds an update whose old row is not known, and whose key is unchanged.
    pub fn update(&mut self, shape: &Shape, row: &Cells, provenance: &Provenance) {
        let event =
            Event { op: b'u', before: None, after: Some(row), provenance, snapshot: "false" };
        self.push_row(shape, row, event);
    }

    /// Adds a truncate, if they are wanted.
    pub fn truncate(&mut self, shape: &Shape, provenance: &Provenance) {
        if !self.truncates {
            return tracing::warn!("{} was emptied, but truncates are skipped", shape.name);
        }
        self.empty(shape, provenance);
    }

    /// Adds a truncate that the topic would be wrong without.
    pub(crate) fn empty(&mut self, shape: &Shape, provenance: &Provenance) {
        // A compacted topic refuses a record with no key at all.
        let event = Event { op: b't', before: None, after: None, provenance, snapshot: "false" };
        self.push(shape, shape.is_keyed().then(Bytes::new), event, None);
    }

    /// Adds an event that was made earlier.
    pub(crate) fn add(&mut self, event: Message) {
        self.bytes += MESSAGE_BYTES + event.value.as_ref().map_or(0, Bytes::len);
        self.messages.push(event);
    }

    pub(crate) fn copied(
        &mut self,
        shape: &Shape,
        row: &Cells,
        provenance: &Provenance,
        snapshot: &'static str,
    ) {
        let event = Event { op: b'r', before: None, after: Some(row), provenance, snapshot };
        self.push_row(shape, row, event);
    }

    fn push_row(&mut self, shape: &Shape, row: &Cells, event: Event<'_>) {
        let key = self.key(shape, row);
        self.push(shape, key, event, None);
    }

    fn key(&mut self, shape: &Shape, row: &Cells) -> Option<Bytes> {
        shape.is_keyed().then(|| {
            row.write_object(&shape.key, &mut self.scratch);
            self.keep_scratch()
        })
    }

    fn keep_scratch(&mut self) -> Bytes {
        if self.arena.capacity() < self.scratch.len() {
            self.arena = BytesMut::with_capacity(ARENA_BYTES.max(self.scratch.len()));
        }
        self.arena.extend_from_slice(&self.scratch);
        self.bytes += self.scratch.len();
        self.scratch.clear();
        self.arena.split().freeze()
    }

    fn push(
        &mut self,
        shape: &Shape,
        key: Option<Bytes>,
        event: Event<'_>,
        header: Option<(Bytes, Option<Bytes>)>,
    ) {
        if self.messages.len().is_multiple_of(EVENTS_PER_CLOCK_READING) {
            self.now.clear();
            write_times(now_micros(), &mut self.now);
        }
        let output = &mut self.scratch;
        for (label, row) in [(r#"{"before":"#, event.before), (r#","after":"#, event.after)] {
            output.extend_from_slice(label.as_bytes());
            match row {
                Some(row) => row.write_object(&shape.shown, output),
                None => output.extend_from_slice(b"null"),
            }
        }
        let parts: [&[u8]; 9] = [
            shape.source.as_bytes(),
            &event.provenance.0,
            br#","snapshot":""#,
            event.snapshot.as_bytes(),
            br#""},"transaction":null,"op":""#,
            &[event.op],
            b"\",",
            &self.now,
            b"}",
        ];
        parts.into_iter().for_each(|part| output.extend_from_slice(part));

        let mut message = Message::for_shared(shape.topic.clone(), self.keep_scratch());
        message.key = key;
        message.headers.extend(header);
        let has_tombstone = event.op == b'd' && self.tombstones && shape.is_keyed();
        let tombstone = has_tombstone.then(|| {
            let mut tombstone = message.clone();
            tombstone.value = None;
            // Compaction removes the deletion, which names the table, and keeps this.
            tombstone.headers.push((Bytes::from(TABLE_HEADER), Some(shape.table.clone())));
            tombstone
        });
        if let Some(types) = shape.types.as_ref().filter(|_| event.op != b't') {
            message.headers.reserve_exact(1);
            message.headers.push((Bytes::from(types::HEADER), Some(types.clone())));
        }
        self.bytes += MESSAGE_BYTES * (1 + usize::from(has_tombstone));
        self.messages.push(message);
        self.messages.extend(tombstone);
    }
}
