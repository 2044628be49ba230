import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import pytest

from harness.batches import CODECS, Batch, stored_batches
from harness.client import BY_KEY, Client, Reading, Record
from harness.programs import LIBRARIES, MILLSTREAM, run
from harness.waiting import read, values


def varied_records(label: str) -> list[Record]:
    """Each is repetitive, because some clients only compress what that makes smaller."""
    text = f"{label} größe " * 40
    base = Record(text)
    padding = (("padding", text),)
    return [
        base,
        Record(text, key="key", headers=(("a", "1"), ("a", "2"), ("ü", "é"))),
        Record(None, key="tombstone", headers=padding),
        Record(text, timestamp=base.timestamp - 60_000),
        Record(text * 100),
        *(Record(f"{number} {text}", key=str(number)) for number in range(100)),
    ]


def test_every_library_reads_what_this_one_writes_in_every_codec(
    client: Client, clients: Callable[[str], Client], bootstrap: str, name: str
) -> None:
    client.create_topic(name, 1, {})
    written: list[Record] = []
    for number, codec in enumerate(CODECS, start=1):
        records = varied_records(codec)
        offsets = range(len(written), len(written) + len(records))
        with closing(client.producer(codec)) as producer:
            assert producer.send(name, records) == [(0, offset) for offset in offsets]
        written += [replace(r, offset=offset) for r, offset in zip(records, offsets, strict=True)]
        expected = {Batch(used, is_idempotent=True) for used in CODECS[:number]}
        assert stored_batches(bootstrap, name) == expected

    for library in LIBRARIES:
        assert read(clients(library), Reading(name), len(written)) == written, library
    printed = run(MILLSTREAM, "consume", name, "--log", bootstrap, "--until", "end")
    assert printed.splitlines() == [record.value or "" for record in written]


def test_reads_what_millstream_writes_in_every_codec(
    client: Client, bootstrap: str, name: str
) -> None:
    lines = [f"{number} {'text ' * 100}." for number in range(200)]
    for codec in CODECS:
        options = ("--log", bootstrap, "--compression", codec, "--header", "from=us")
        run(MILLSTREAM, "produce", name, *options, stdin="\n".join(lines))
    assert {batch.codec for batch in stored_batches(bootstrap, name)} == set(CODECS)
    records = read(client, Reading(name), len(lines) * len(CODECS))
    assert values(records) == [*lines] * len(CODECS)
    assert {record.headers for record in records} == {(("from", "us"),)}


def test_log_append_time_replaces_the_producers_timestamp(client: Client, name: str) -> None:
    client.create_topic(name, 1, {"message.timestamp.type": "LogAppendTime"})
    with closing(client.producer()) as producer:
        producer.send(name, [Record("old", timestamp=1000)])
    [record] = read(client, Reading(name), 1)
    assert record.timestamp >= Record(None).timestamp


@pytest.mark.parametrize("partitions", [2, 7, 64])
def test_millstream_puts_keys_where_java_does(
    java: Client, bootstrap: str, name: str, partitions: int
) -> None:
    rng = random.Random(partitions)
    # Every length of murmur2's tail, with bytes that are negative in Java.
    keys = ["".join(rng.choices("abcXYZ019-é€😀", k=rng.randint(1, 20))) for _ in range(500)]
    java.create_topic(name, partitions, {})
    lines = "".join(f"{key}:ours\n" for key in keys)
    run(MILLSTREAM, "produce", name, "--log", bootstrap, "--key-separator", ":", stdin=lines)
    ours = {r.key: r.partition for r in read(java, Reading(name, partitions), len(keys))}
    with closing(java.producer()) as producer:
        places = producer.send(name, [Record("theirs", BY_KEY, key) for key in keys])
    assert ours == {key: partition for key, (partition, _) in zip(keys, places, strict=True)}
