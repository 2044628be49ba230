//! Each window, join and aggregate. `Reference.java` has the same under the same names.

use std::time::Duration;

use millstream::prelude::*;
use millstream::{WindowedStream, Windows};

const SIZE: Duration = Duration::from_millis(60);
const HOP: Duration = Duration::from_millis(25);
const GAP: Duration = Duration::from_millis(30);
const BEFORE: Duration = Duration::from_millis(15);
const AFTER: Duration = Duration::from_millis(40);
const HISTORY: Duration = Duration::from_millis(100);

/// What is compared of a case's output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compared {
    /// Every record, with its time.
    Events,
    /// Every record. A closed window has its last instant's time here, and its last record's there.
    ClosedWindows,
    /// The last value of each key.
    Rows,
    /// Likewise. A group that has lost all its rows is deleted here, and stays as 0 there.
    Groups,
}

pub(super) type Results = Source<NewRecord<String, String>>;
type Stream = Source<Keyed<String, String>>;
type Table = Source<Update<String, String>>;

pub(super) fn all(log: &Log) -> Vec<(&'static str, Compared, Results)> {
    use Compared::{ClosedWindows, Events, Groups, Rows};
    let topic = |name| log.topic::<String>(name, Text).keys::<String>(Text);
    let left = || -> Stream { topic("left").keyed(Start::Beginning) };
    let table = |name| -> Table { topic(name).table(Start::Beginning) };

    let rekeyed = || left().map(|it| it.into_parts().1).key_by("by-group", |value| group(value));
    let regrouped =
        || table("rows").regroup("by-group", |_, value| (group(&value), number(&value)));
    let sums = regrouped().aggregate("sums", || 0, |sum, it| *sum += it, |sum, it| *sum -= it);
    let tumbling = || left().window(Tumbling::of(SIZE));
    let hopping = || left().window(Hopping::of(SIZE, HOP));
    let sliding = || left().window(Sliding::of(SIZE));
    let session = || left().window(Session::with_gap(GAP));
    let rekeyed_sessions = rekeyed().window(Session::with_gap(GAP)).count("counts");

    let lookup = || left().join_table(table("rows"));
    let versioned = || lookup().as_of(HISTORY);
    let streams = || left().join_stream(topic("right").keyed(Start::Beginning), BEFORE, AFTER);
    let tables = || table("rows").join(table("others"));
    let foreign = || table("rows").join_foreign(table("others"), |value| foreign_key(value));
    let global = || left().join_global(&topic("catalog"), |it| foreign_key(it.value()));
    let global_inner = global().inner(|it, row| it.map_value(|value| both(&value, row)));
    let global_left = global().left(|it, row| it.map_value(|value| with_left(&value, row)));
    vec![
        ("count", Rows, rows(rekeyed().count_by_key("counts"))),
        ("reduce", Rows, rows(left().reduce_by_key("lists", |a, b| both(&a, &b)))),
        ("regrouped-count", Groups, rows(regrouped().count("counts"))),
        ("regrouped-sum", Groups, rows(sums)),
        ("tumbling", Rows, listed(tumbling())),
        ("tumbling-closed", ClosedWindows, listed(tumbling().on_close())),
        ("hopping", Rows, listed(hopping())),
        ("hopping-closed", ClosedWindows, listed(hopping().on_close())),
        ("sliding", Rows, listed(sliding())),
        ("sliding-closed", ClosedWindows, listed(sliding().on_close())),
        ("session", Rows, listed(session())),
        ("session-closed", ClosedWindows, listed(session().on_close())),
        ("rekeyed-session", Rows, by_window(rekeyed_sessions)),
        ("table-inner", Events, events(lookup().inner("join", |l, r| both(&l, r)))),
        ("table-left", Events, events(lookup().left("join", |l, r| with_left(&l, r)))),
        ("versioned-inner", Events, events(versioned().inner("join", |l, r| both(&l, r)))),
        ("versioned-left", Events, events(versioned().left("join", |l, r| with_left(&l, r)))),
        ("streams-inner", Events, events(streams().inner("join", both))),
        ("streams-left", Events, events(streams().left("join", with_left))),
        ("streams-outer", Events, events(streams().outer("join", pair))),
        ("tables-inner", Rows, rows(tables().inner("join", both))),
        ("tables-left", Rows, rows(tables().left("join", with_left))),
        ("tables-outer", Rows, rows(tables().outer("join", pair))),
        ("foreign-inner", Rows, rows(foreign().inner("join", both))),
        ("foreign-left", Rows, rows(foreign().left("join", with_left))),
        ("global-inner", Events, events(global_inner)),
        ("global-left", Events, events(global_left)),
    ]
}

fn pair(left: Option<&String>, right: Option<&String>) -> String {
    [left, right].map(|side| side.map_or("none", String::as_str)).join("+")
}

fn with_left(left: &String, right: Option<&String>) -> String {
    pair(Some(left), right)
}

fn both(left: &String, right: &String) -> String {
    pair(Some(left), Some(right))
}

fn number(value: &str) -> u64 {
    value.parse().unwrap()
}

/// Some values name no key, and some a key that no table has.
fn foreign_key(value: &str) -> Option<String> {
    let number = number(value) % 120;
    (number < 110).then(|| format!("k{number}"))
}

fn group(value: &str) -> String {
    format!("g{}", number(value) % 40)
}

/// Lists each window's values, which shows exactly which records it took, and in what order.
fn listed(windows: WindowedStream<Stream, impl Windows>) -> Results {
    by_window(windows.reduce("lists", |a, b| both(&a, &b)))
}

fn by_window(table: Source<Update<Windowed<String>, impl ToString + Send + 'static>>) -> Results {
    table.map(|row| {
        let (at, value) = row.into_parts();
        let (start, end) = (at.start().as_millis(), at.end().as_millis());
        let key = format!("{}@{start}..{end}", at.key());
        match value {
            Some(value) => NewRecord::new(key, value.to_string()),
            None => NewRecord::tombstone(key),
        }
    })
}

fn rows(table: Source<Update<String, impl ToString + Send + 'static>>) -> Results {
    table.map(|row| row.map_value(|value| value.to_string()).into())
}

fn events(stream: Stream) -> Results {
    stream.map(NewRecord::from)
}
