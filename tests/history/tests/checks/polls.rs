use millstream_history::Isolation::{ReadCommitted, ReadUncommitted};
use millstream_history::{History, Kind, Process};

use crate::{assert_finds, start};

/// Offsets 0, 1 and 4 are committed, 2 is aborted, and 3 is its marker.
fn written() -> (History, Process) {
    let (history, writer, reader) = start();
    writer.send("a", 10).succeeded(0);
    writer.send("a", 11).succeeded(1);
    let transaction = writer.begin();
    transaction.send("a", 12).succeeded(2);
    transaction.abort();
    writer.send("a", 14).succeeded(4);
    history.final_read("a", [(0, 10), (1, 11), (4, 14)]);
    (history, reader)
}

#[test]
fn each_isolation_level_passes_over_what_it_is_not_given() {
    let (history, reader) = written();
    reader.seek("a", 0);
    reader.polled(ReadCommitted, "a", [(0, 10), (1, 11)]);
    reader.polled(ReadCommitted, "a", [(4, 14)]);
    let other = history.process("other");
    other.polled(ReadUncommitted, "a", [(1, 11), (2, 12), (4, 14)]);
    assert_finds(&history, &[]);
}

#[test]
fn finds_a_skip_within_a_poll() {
    let (history, reader) = written();
    reader.polled(ReadCommitted, "a", [(0, 10), (4, 14)]);
    assert_finds(&history, &[Kind::Skip]);
}

#[test]
fn finds_a_skip_between_polls() {
    let (history, reader) = written();
    reader.polled(ReadCommitted, "a", [(0, 10)]);
    reader.polled(ReadCommitted, "a", [(4, 14)]);
    assert_finds(&history, &[Kind::Skip]);
}

#[test]
fn finds_a_skip_straight_after_a_seek() {
    let (history, reader) = written();
    reader.seek("a", 0);
    reader.polled(ReadCommitted, "a", [(1, 11)]);
    assert_finds(&history, &[Kind::Skip]);
}

#[test]
fn read_uncommitted_must_not_skip_an_aborted_value() {
    let (history, reader) = written();
    reader.polled(ReadUncommitted, "a", [(1, 11), (4, 14)]);
    assert_finds(&history, &[Kind::Skip]);
}

#[test]
fn finds_offsets_that_repeat_or_fall() {
    for again in [(0, 10), (1, 11)] {
        let (history, reader) = written();
        reader.polled(ReadCommitted, "a", [(0, 10), (1, 11)]);
        reader.reassigned("b");
        reader.polled(ReadCommitted, "a", [again]);
        assert_finds(&history, &[Kind::NonMonotonicPoll]);
    }
}

#[test]
fn the_final_read_must_be_in_order_too() {
    let (history, _) = written();
    history.final_read("a", [(1, 11), (0, 10)]);
    assert_finds(&history, &[Kind::NonMonotonicPoll]);
}

#[test]
fn seeks_and_reassignments_move_a_consumer_either_way() {
    let (history, reader) = written();
    reader.polled(ReadCommitted, "a", [(0, 10)]);
    reader.seek("a", 2);
    reader.polled(ReadCommitted, "a", [(4, 14)]);
    reader.reassigned("a");
    reader.polled(ReadCommitted, "a", [(0, 10)]);
    reader.reassigned("a");
    reader.polled(ReadCommitted, "a", [(4, 14)]);
    reader.seek("a", 1);
    reader.polled(ReadCommitted, "a", [(1, 11)]);
    assert_finds(&history, &[]);
}

#[test]
fn two_consumers_must_agree_about_an_offset() {
    let (history, writer, reader) = start();
    let transaction = writer.begin();
    drop((transaction.send("a", 10), transaction.send("a", 11)));
    reader.polled(ReadUncommitted, "a", [(0, 10)]);
    writer.polled(ReadUncommitted, "a", [(0, 11)]);
    assert_finds(&history, &[Kind::InconsistentOffset]);
}
