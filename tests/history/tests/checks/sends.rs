use millstream_history::Isolation::{ReadCommitted, ReadUncommitted};
use millstream_history::{History, Kind, Record};

use crate::{assert_finds, start};

/// Values 10 and 11 are acknowledged at offsets 0 and 2, 12 is unknown and 13 failed.
fn ending_with(log: &[Record]) -> History {
    let (history, writer, _) = start();
    drop(writer.send("a", 12));
    writer.send("a", 10).succeeded(0);
    writer.send("a", 13).failed();
    writer.send("a", 11).succeeded(2);
    history.final_read("a", log.iter().copied());
    history
}

#[test]
fn gaps_are_legal_and_an_unknown_send_may_land_at_any_time_or_never() {
    assert_finds(&ending_with(&[(0, 10), (2, 11)]), &[]);
    assert_finds(&ending_with(&[(0, 10), (1, 12), (2, 11)]), &[]);
    assert_finds(&ending_with(&[(0, 10), (2, 11), (9, 12)]), &[]);
}

#[test]
fn a_missing_value_is_lost_if_a_later_one_is_read_and_otherwise_unseen() {
    assert_finds(&ending_with(&[(2, 11)]), &[Kind::LostWrite]);
    assert_finds(&ending_with(&[(0, 10)]), &[Kind::Unseen]);
    assert_finds(&ending_with(&[]), &[Kind::Unseen]);
}

#[test]
fn an_overwritten_value_is_lost_and_its_offset_inconsistent() {
    let expected = [Kind::LostWrite, Kind::InconsistentOffset];
    assert_finds(&ending_with(&[(0, 10), (2, 12)]), &expected);
}

#[test]
fn a_value_at_two_offsets_is_a_duplicate() {
    let acknowledged = [(0, 10), (1, 10), (2, 11)];
    assert_finds(&ending_with(&acknowledged), &[Kind::Duplicate]);
    let unknown = [(0, 10), (1, 12), (2, 11), (3, 12)];
    assert_finds(&ending_with(&unknown), &[Kind::Duplicate]);
}

#[test]
fn a_value_away_from_its_acknowledged_offset_is_inconsistent() {
    let moved = ending_with(&[(1, 10), (2, 11)]);
    assert_finds(&moved, &[Kind::InconsistentOffset]);
}

#[test]
fn a_value_in_another_partition_is_inconsistent() {
    let history = ending_with(&[(0, 10), (2, 11)]);
    history.final_read("b", [(0, 12)]);
    assert_finds(&history, &[Kind::InconsistentOffset]);
}

#[test]
fn a_failed_send_must_not_be_read() {
    let history = ending_with(&[(0, 10), (1, 13), (2, 11)]);
    assert_finds(&history, &[Kind::AbortedRead]);
}

#[test]
fn a_value_that_nobody_sent_must_not_be_read() {
    let history = ending_with(&[(0, 10), (1, 99), (2, 11)]);
    assert_finds(&history, &[Kind::NeverWritten]);
}

#[test]
fn an_unknown_send_must_stay_once_it_has_been_read() {
    for isolation in [ReadCommitted, ReadUncommitted] {
        let history = ending_with(&[(0, 10), (2, 11)]);
        history.process("reader").polled(isolation, "a", [(3, 12)]);
        assert_finds(&history, &[Kind::LostWrite]);
    }
}

#[test]
fn a_producers_later_send_must_not_get_a_lower_offset() {
    for offsets in [[Some(1), Some(0)], [None, None]] {
        let (history, writer, _) = start();
        writer.send("a", 10).succeeded(offsets[0]);
        writer.send("a", 11).succeeded(offsets[1]);
        history.final_read("a", [(0, 11), (1, 10)]);
        assert_finds(&history, &[Kind::NonMonotonicSend]);
    }
}

#[test]
fn producers_and_partitions_have_no_order_between_them() {
    let (history, writer, other) = start();
    let slow = writer.send("a", 10);
    other.send("a", 11).succeeded(0);
    slow.succeeded(1);
    writer.send("b", 12).succeeded(0);
    history.final_read("a", [(0, 11), (1, 10)]);
    history.final_read("b", [(0, 12)]);
    assert_finds(&history, &[]);
}

#[test]
fn sending_one_value_twice_is_the_tests_mistake() {
    let history = ending_with(&[(0, 10), (2, 11)]);
    drop(history.process("other").send("a", 12));
    assert_finds(&history, &[Kind::MalformedHistory]);
}
