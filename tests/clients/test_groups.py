from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import pytest

from harness.client import Client, Consumer, GroupProtocol, Polled, Reading, Record
from harness.librdkafka import Librdkafka
from harness.programs import LIBRARIES
from harness.waiting import attempts, values

PARTITIONS = 6
CLASSIC: list[GroupProtocol] = ["eager", "cooperative"]
KIP_848_LIBRARIES = ["java", "librdkafka", "franz-go"]
EVERY_PROTOCOL = pytest.mark.parametrize(
    ("client", "protocol"),
    [(library, protocol) for library in LIBRARIES for protocol in CLASSIC]
    + [(library, "consumer") for library in KIP_848_LIBRARIES],
    indirect=["client"],
)


@dataclass(eq=False)
class Member:
    consumer: Consumer
    latest: Polled


class Group:
    """Members that read a topic of the group's name, polled in turn."""

    def __init__(self, name: str, writer: Client) -> None:
        self.name = name
        self.members: list[Member] = []
        self._writer = writer
        self._unchecked: list[Record] = []
        writer.create_topic(name, PARTITIONS, {})

    def join(self, client: Client, protocol: GroupProtocol, instance: str | None = None) -> Member:
        reading = Reading(self.name, group=self.name, protocol=protocol, instance_id=instance)
        self.members.append(Member(client.consumer(reading), Polled()))
        self._settle()
        return self.members[-1]

    def close(self, member: Member) -> None:
        self.members.remove(member)
        member.consumer.close()

    def leave(self, member: Member) -> None:
        self.close(member)
        self._settle()

    def _poll(self) -> None:
        for member in self.members:
            member.latest = member.consumer.poll()
            self._unchecked += member.latest.records

    def _settle(self) -> None:
        for _ in attempts("the members to have equal shares"):
            self._poll()
            shares = [member.latest.assigned for member in self.members]
            owned = sorted(partition for share in shares for partition in share)
            if owned == list(range(PARTITIONS)) and len({len(share) for share in shares}) == 1:
                return

    def pass_round(self, label: str) -> None:
        """Writes to every partition; the members must read just that, and commit it."""
        records = [Record(f"{label} {partition}", partition) for partition in range(PARTITIONS)]
        with closing(self._writer.producer()) as producer:
            producer.send(self.name, records)
        for _ in attempts(f"the records of round {label}"):
            self._poll()
            if len(self._unchecked) >= PARTITIONS:
                break
        assert values(sorted(self._unchecked, key=lambda r: r.partition)) == values(records)
        self._unchecked.clear()
        for member in self.members:
            member.consumer.commit()


@pytest.fixture
def group(name: str, java: Client) -> Iterator[Group]:
    group = Group(name, java)
    yield group
    while group.members:
        group.close(group.members[0])


@EVERY_PROTOCOL
def test_members_share_partitions_and_resume_from_each_others_commits(
    client: Client, protocol: GroupProtocol, group: Group, bootstrap: str
) -> None:
    first = group.join(client, protocol)
    group.pass_round("alone")
    revocations = first.latest.revocations + (
        PARTITIONS if protocol == "eager" else PARTITIONS // 2
    )
    group.join(client, protocol)
    assert first.latest.revocations == revocations
    # franz-go would fall back to the classic protocol without a word.
    with closing(Librdkafka(bootstrap)) as admin:
        assert admin.group_type(group.name) == ("CLASSIC" if protocol in CLASSIC else "CONSUMER")
    group.pass_round("shared")
    group.leave(first)
    group.pass_round("inherited")
    assert client.group_offsets(group.name) == dict.fromkeys(range(PARTITIONS), 3)


@EVERY_PROTOCOL
def test_a_static_member_restarts_without_disturbing_the_other(
    client: Client, protocol: GroupProtocol, group: Group
) -> None:
    steady = group.join(client, protocol, "steady")
    restarting = group.join(client, protocol, "restarting")
    group.pass_round("before")
    revocations = steady.latest.revocations
    group.close(restarting)
    restarted = group.join(client, protocol, "restarting")
    group.pass_round("after")
    assert restarted.latest.assigned == restarting.latest.assigned
    assert steady.latest.revocations == revocations


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_libraries_share_one_group(
    clients: Callable[[str], Client], protocol: GroupProtocol, group: Group
) -> None:
    for library in KIP_848_LIBRARIES:
        group.join(clients(library), protocol)
        group.pass_round(library)
    assert clients("java").member_count(group.name) == len(KIP_848_LIBRARIES)


def test_admin_calls_list_describe_and_delete_a_group(client: Client, group: Group) -> None:
    member = group.join(client, "eager")
    group.pass_round("only")
    assert group.name in client.groups()
    assert client.member_count(group.name) == 1
    group.close(member)
    assert client.member_count(group.name) == 0
    client.delete_group(group.name)
    assert group.name not in client.groups()
    assert client.group_offsets(group.name) == {}
