import json
from contextlib import closing

import pytest

from harness.batches import CODECS, stored_batches
from harness.client import Client, Reading, Record
from harness.programs import run
from harness.waiting import read, values


def kcat(bootstrap: str, arguments: str, stdin: str = "") -> str:
    return run("kcat", "-q", "-b", bootstrap, *arguments.split(), stdin=stdin)


@pytest.mark.parametrize("codec", CODECS)
def test_round_trips_keys_and_headers(java: Client, bootstrap: str, name: str, codec: str) -> None:
    texts = [f"{number}{'x' * 300}" for number in range(100)]
    lines = "".join(f"key:{text}\n" for text in texts)
    kcat(bootstrap, f"-P -t {name} -K : -H h=1 -X compression.codec={codec}", lines)
    assert {batch.codec for batch in stored_batches(bootstrap, name)} == {codec}
    printed = kcat(bootstrap, rf"-C -t {name} -e -X check.crcs=true -f %o,%k,%h,%s\n")
    assert printed.split() == [f"{offset},key,h=1,{text}" for offset, text in enumerate(texts)]
    assert values(read(java, Reading(name), len(texts))) == [*texts]


def test_lists_the_broker_and_partitions(java: Client, bootstrap: str, name: str) -> None:
    java.create_topic(name, 3, {})
    listed = json.loads(kcat(bootstrap, f"-L -J -t {name}"))
    [broker], [topic] = listed["brokers"], listed["topics"]
    assert broker["name"] == bootstrap
    assert [partition["leader"] for partition in topic["partitions"]] == [broker["id"]] * 3


def test_seeks_by_time_and_from_the_end(java: Client, bootstrap: str, name: str) -> None:
    now = Record(None).timestamp
    with closing(java.producer("lz4")) as producer:
        producer.send(name, [Record(str(n), timestamp=now + 10 * n) for n in range(10)])
    assert kcat(bootstrap, f"-C -t {name} -e -o s@{now + 65}").split() == ["7", "8", "9"]
    assert kcat(bootstrap, f"-C -t {name} -e -o -2").split() == ["8", "9"]
    assert kcat(bootstrap, f"-Q -t {name}:0:{now + 30}").split()[-1] == "3"


def test_a_group_resumes_after_a_transaction(bootstrap: str, name: str) -> None:
    for lines in ["a\nb\n", "c\nd\n"]:
        kcat(bootstrap, f"-P -t {name} -X transactional.id={name}", lines)
        assert kcat(bootstrap, f"-G {name} -X auto.offset.reset=earliest -c 2 {name}") == lines
