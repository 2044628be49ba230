"""The main classes behind the scripts in Kafka's bin directory."""

import json
import re
from collections.abc import Callable
from contextlib import closing

import pytest

from harness.client import Client, GroupProtocol, Reading, Record
from harness.programs import JAVA, run
from harness.waiting import read, values, wait_for

TOPICS = "org.apache.kafka.tools.TopicCommand"
CONFIGS = "kafka.admin.ConfigCommand"
PRODUCER = "org.apache.kafka.tools.ConsoleProducer"
CONSUMER = "org.apache.kafka.tools.consumer.ConsoleConsumer"
GROUPS = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
TRANSACTIONS = "org.apache.kafka.tools.TransactionsCommand"

Tool = Callable[..., str]


@pytest.fixture
def tool(bootstrap: str) -> Tool:
    def run_tool(main_class: str, arguments: str = "", stdin: str = "") -> str:
        command = [*JAVA, main_class, "--bootstrap-server", bootstrap, *arguments.split()]
        return run(*command, stdin=stdin)

    return run_tool


def rows(table: str) -> list[dict[str, str]]:
    heading, *lines = (line.split() for line in table.strip().splitlines())
    return [dict(zip(heading, line, strict=False)) for line in lines]


def test_topics_tool(tool: Tool, java: Client, name: str) -> None:
    tool(TOPICS, f"--create --topic {name} --partitions 2 --config retention.ms=1000000")
    tool(TOPICS, f"--alter --topic {name} --partitions 3")
    assert name in tool(TOPICS, "--list").split()
    summary, *partitions = tool(TOPICS, f"--describe --topic {name}").splitlines()
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1\s.*retention.ms=1000000", summary)
    in_sync = r"Partition: (\d)\s+Leader: (\d+)\s+Replicas: \2\s+Isr: \2\s"
    assert [re.findall(in_sync, line)[0][0] for line in partitions] == ["0", "1", "2"]
    tool(TOPICS, f"--delete --topic {name}")
    assert name not in java.topics()


def test_config_tool(tool: Tool, java: Client, name: str) -> None:
    java.create_topic(name, 1, {"retention.ms": "1000000"})
    changes = "--add-config cleanup.policy=[compact,delete] --delete-config retention.ms"
    tool(CONFIGS, f"--topic {name} --alter {changes}")
    described = tool(CONFIGS, f"--topic {name} --describe")
    assert re.findall(r"^  (\S+)", described, re.MULTILINE) == ["cleanup.policy=compact,delete"]

    tool(CONFIGS, "--broker-defaults --alter --add-config log.retention.bytes=123456789012")
    assert "log.retention.bytes=123456789012" in tool(CONFIGS, "--broker-defaults --describe")
    assert " retention.bytes=123456789012" in tool(CONFIGS, f"--topic {name} --describe --all")


def test_console_tools_and_resetting_their_group(tool: Tool, java: Client, name: str) -> None:
    lines = "".join(f"key{number}\tvalue{number}\n" for number in range(5))
    tool(PRODUCER, f"--topic {name} --reader-property parse.key=true", lines)
    reading = f"--topic {name} --group {name} --formatter-property print.key=true"
    assert tool(CONSUMER, f"{reading} --from-beginning --max-messages 5") == lines
    assert java.group_offsets(name) == {0: 5}
    tool(GROUPS, f"--group {name} --topic {name} --reset-offsets --shift-by -2 --execute")
    assert lines.endswith(tool(CONSUMER, f"{reading} --max-messages 2") or "nothing")
    tool(GROUPS, f"--group {name} --topic {name} --delete-offsets")
    assert java.group_offsets(name) == {}
    tool(GROUPS, f"--group {name} --delete")
    assert name not in java.groups()


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_group_tool_shows_members_and_lag(
    tool: Tool, java: Client, name: str, protocol: GroupProtocol
) -> None:
    with closing(java.producer()) as producer:
        producer.send(name, [Record("read")])
        with closing(java.consumer(Reading(name, group=name, protocol=protocol))) as member:
            wait_for("the first record", lambda: member.poll().records)
            member.commit()
            producer.send(name, [Record("unread")] * 2)
            [offsets] = rows(tool(GROUPS, f"--describe --group {name}"))
            listed = rows(tool(GROUPS, "--list --state --type"))
    assert [offsets[key] for key in ["CURRENT-OFFSET", "LOG-END-OFFSET", "LAG"]] == ["1", "3", "2"]
    assert offsets["HOST"] == "/127.0.0.1"
    kind = "Classic" if protocol == "eager" else "Consumer"
    assert {"GROUP": name, "TYPE": kind, "STATE": "Stable"} in listed


def test_transactions_tool_finds_and_ends_an_open_one(tool: Tool, java: Client, name: str) -> None:
    with closing(java.producer(transactional_id=name)) as producer:
        producer.begin()
        producer.send(name, [Record("open")])
        listed = {row["TransactionalId"]: row for row in rows(tool(TRANSACTIONS, "list"))}
        assert listed[name]["TransactionState"] == "Ongoing"
        [writer] = rows(tool(TRANSACTIONS, f"describe-producers --topic {name} --partition 0"))
        assert writer["ProducerId"] == listed[name]["ProducerId"]
        assert writer["CurrentTransactionStartOffset"] == "0"
        tool(TRANSACTIONS, f"forceTerminateTransaction --transactionalId {name}")
    with closing(java.producer()) as producer:
        producer.send(name, [Record("later")])
    assert values(read(java, Reading(name), 1)) == ["later"]


def test_cluster_tools(tool: Tool, java: Client, name: str) -> None:
    with closing(java.producer()) as producer:
        producer.send(name, [Record("x" * 1000)] * 3)
    offsets = tool("org.apache.kafka.tools.GetOffsetShell", f"--topic {name}")
    assert offsets.split() == [f"{name}:0:3"]
    usage = tool("org.apache.kafka.tools.LogDirsCommand", f"--describe --topic-list {name}")
    [partition] = json.loads(usage.splitlines()[-1])["brokers"][0]["logDirs"][0]["partitions"]
    assert 3000 < partition["size"] < 4000
    quorum = tool("org.apache.kafka.tools.MetadataQuorumCommand", "describe --status")
    assert re.search(r"LeaderId:\s+\d", quorum)
