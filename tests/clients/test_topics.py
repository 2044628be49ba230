from contextlib import closing

import pytest

from harness.client import Client, ClientError, Reading, Record
from harness.waiting import read, values


def test_creates_grows_and_deletes_a_topic(client: Client, name: str) -> None:
    client.create_topic(name, 2, {})
    assert client.topics()[name] == 2
    with pytest.raises(ClientError, match=r"(?i)already.?exists"):
        client.create_topic(name, 2, {})
    client.grow_topic(name, 5)
    assert client.topics()[name] == 5
    client.delete_topic(name)
    assert name not in client.topics()


def test_a_recreated_topic_starts_empty(client: Client, name: str) -> None:
    for value in ["old", "new"]:
        client.create_topic(name, 1, {})
        with closing(client.producer()) as producer:
            assert producer.send(name, [Record(value)]) == [(0, 0)]
        assert values(read(client, Reading(name), 1)) == [value]
        client.delete_topic(name)


def test_changed_configs_show_and_take_effect(client: Client, name: str) -> None:
    client.create_topic(name, 1, {"retention.ms": "-1"})
    client.set_configs(name, {"cleanup.policy": "compact"})
    assert client.overrides(name) == {"retention.ms": "-1", "cleanup.policy": "compact"}
    with closing(client.producer()) as producer, pytest.raises(ClientError):
        producer.send(name, [Record("a compacted topic needs keys")])


def test_reading_starts_after_deleted_records(client: Client, name: str) -> None:
    client.create_topic(name, 1, {})
    with closing(client.producer()) as producer:
        producer.send(name, [Record(str(number)) for number in range(10)])
    client.trim(name, 7)
    assert values(read(client, Reading(name), 3)) == ["7", "8", "9"]
