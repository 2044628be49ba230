from contextlib import closing, suppress
from dataclasses import replace

import pytest

from harness.client import Client, ClientError, Copy, Reading, Record
from harness.waiting import read, values, wait_for


def to_both(value: str) -> list[Record]:
    return [Record(value, partition) for partition in (0, 1)]


def test_read_committed_skips_aborted_transactions(client: Client, name: str) -> None:
    client.create_topic(name, 2, {})
    steps = ["abort 1", "commit 2", "abort 3", "abort 4", "commit 5"]
    with closing(client.producer(transactional_id=name)) as producer:
        for step in steps:
            producer.begin()
            producer.send(name, to_both(step))
            (producer.commit if step.startswith("commit") else producer.abort)()
    assert values(read(client, Reading(name, 2), 4)) == ["commit 2", "commit 5"] * 2
    assert values(read(client, Reading(name, 2, uncommitted=True), 10)) == [*steps] * 2


def test_an_open_transaction_holds_back_later_records(client: Client, name: str) -> None:
    client.create_topic(name, 1, {})
    with (
        closing(client.producer()) as plain,
        closing(client.producer(transactional_id=name)) as transactional,
    ):
        plain.send(name, [Record("before")])
        transactional.begin()
        transactional.send(name, [Record("open")])
        plain.send(name, [Record("after")])
        assert values(read(client, Reading(name), 1)) == ["before"]
        transactional.commit()
    assert values(read(client, Reading(name), 3)) == ["before", "open", "after"]


def test_a_successor_fences_its_predecessor_and_aborts_its_work(client: Client, name: str) -> None:
    client.create_topic(name, 2, {})
    zombie = client.producer(transactional_id=name)
    zombie.begin()
    zombie.send(name, to_both("zombie"))
    with closing(client.producer(transactional_id=name)) as successor:
        with pytest.raises(ClientError, match=r"(?i)fence|epoch"):
            zombie.commit()
        successor.begin()
        successor.send(name, to_both("successor"))
        successor.commit()
    with suppress(ClientError):
        zombie.close()
    assert values(read(client, Reading(name, 2), 2)) == ["successor"] * 2


def test_offsets_commit_and_abort_with_their_transaction(client: Client, name: str) -> None:
    copy = Copy(name, f"{name}-copy", group=name, transactional_id=name, count=20, commit=True)
    client.create_topic(copy.topic, 1, {})
    client.create_topic(copy.target, 1, {})
    records = [Record(str(number)) for number in range(2 * copy.count)]
    with closing(client.producer()) as producer:
        producer.send(name, records[: copy.count])
        client.copy(replace(copy, commit=False))
        assert client.group_offsets(name) == {}
        client.copy(copy)
        wait_for("the first offsets", lambda: client.group_offsets(name) == {0: copy.count})
        producer.send(name, records[copy.count :])
        client.copy(copy)
    wait_for("the last offsets", lambda: client.group_offsets(name) == {0: len(records)})
    assert values(read(client, Reading(copy.target), len(records))) == values(records)
