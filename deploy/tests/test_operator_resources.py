"""The operator and the Topics, Users and Connectors of one cluster."""

import json
import re
import time
import tomllib
from collections.abc import Iterator
from typing import Any

import pytest

from harness.api import Json
from harness.cluster import Cluster
from harness.commands import CommandError
from harness.namespace import Namespace
from harness.operator import Operator, start_example
from harness.waiting import wait_until


@pytest.fixture(scope="module")
def operator(cluster: Cluster) -> Iterator[Operator]:
    with Namespace(cluster, "resources") as namespace:
        yield start_example(namespace)


def exported(operator: Operator, section: str) -> Any:
    """What the cluster itself says that it has."""
    return tomllib.loads(operator.cli("export --toml")).get(section, {})


def await_drift(operator: Operator, plural: str, name: str, correction: str) -> None:
    def has_it() -> bool:
        drift = operator.until(plural, name).get("lastDrift", {})
        return any(correction in line for line in drift.get("corrections", []))

    wait_until(f"{name} reports {correction}", has_it)


def test_a_topic_is_changed_and_its_drift_is_reported_and_undone(operator: Operator) -> None:
    topic = ("topics", "stock")
    operator.declare("Topic", "stock", partitions=2, replicas=2, configs={"retention.ms": 1000000})
    operator.until(*topic)
    configs = {"retention.ms": None, "cleanup.policy": ["compact", "delete"]}
    operator.change(*topic, partitions=4, replicas=3, configs=configs)
    status = operator.until(*topic)
    declared = {"partitions": 4, "replicas": 3, "configs": {"cleanup.policy": "compact,delete"}}
    assert exported(operator, "topics")["stock"] == declared
    assert (status["partitions"], status["replicas"], status.get("lastDrift")) == (4, 3, None)

    for command, correction in [
        ("alter stock --config segment.ms=60000", "segment.ms 60000 -> default"),
        ("alter stock --config cleanup.policy=delete", "cleanup.policy delete -> compact,delete"),
        ("delete stock", "+ topic stock"),
    ]:
        operator.cli(f"topic {command}")
        await_drift(operator, *topic, correction)
        assert exported(operator, "topics")["stock"] == declared


def test_an_impossible_topic_touches_nothing(operator: Operator) -> None:
    topic = ("topics", "prices")
    operator.declare("Topic", "prices", partitions=3, replicas=2)
    operator.until(*topic)
    before = exported(operator, "topics")["prices"]
    changes: list[tuple[Json, str]] = [
        ({"partitions": 2}, "has 3 partitions, and cannot go back to 2"),
        ({"replicas": 4}, "4 replicas need as many nodes, and the cluster has 3"),
        ({"configs": {"retention.m": 1}}, "the nearest is retention.ms"),
        ({"configs": {"retention": {"ms": 1}}}, "a value or a list of values"),
    ]
    for change, advice in changes:
        possible: Json = {"partitions": 5, "replicas": 3, "configs": {"segment.ms": 60000}}
        operator.declare("Topic", "prices", **possible | change)
        operator.until(*topic, "Impossible", advice)
        assert exported(operator, "topics")["prices"] == before
    with pytest.raises(CommandError, match="cluster and name cannot change"):
        operator.declare("Topic", "prices", name="other")

    operator.cli("topic create kept --config retention.ms=-1")
    operator.declare("Topic", "kept", deleteData=True)
    operator.until("topics", "kept", "Impossible", "add them to it first: retention.ms: -1")
    operator.declare("Topic", "twin", name="orders", deleteData=True)
    operator.until("topics", "twin", "Impossible", "the Topic orders declares the same one")
    for name in ["prices", "kept", "twin"]:
        operator.remove("topics", name)
    assert {"prices", "kept", "orders"} <= exported(operator, "topics").keys()


def test_deleting_a_topic_keeps_its_records_unless_it_says_otherwise(operator: Operator) -> None:
    operator.declare("Topic", "notes")
    operator.until("topics", "notes")
    operator.cli("produce notes", "a")
    operator.remove("topics", "notes")
    operator.declare("Topic", "notes", deleteData=True)
    operator.until("topics", "notes")
    assert operator.read("notes") == ["a"]
    with operator.dead():
        operator.namespace.delete("topics", "notes")
    wait_until("it is gone", lambda: not operator.namespace.find("topics", "notes"))
    wait_until("its topic is gone", lambda: "notes" not in exported(operator, "topics"))


def test_adopted_topics_follow_the_cluster_until_they_are_edited(operator: Operator) -> None:
    namespace = operator.namespace

    def await_same_set() -> Json:
        """The resources' names, by their topics'."""

        def same() -> Json | None:
            resources = namespace.all("topics")
            names = {
                it["spec"].get("name", it["metadata"]["name"]): it["metadata"]["name"]
                for it in resources
            }
            is_same = (
                len(names) == len(resources) and names.keys() == exported(operator, "topics").keys()
            )
            return names if is_same else None

        return wait_until("the resources and the topics are the same", same)

    operator.change("clusters", "main", adoptTopics=True)
    for name in ["Odd_Name", "passing", "edited", "claimed"]:
        operator.cli(f"topic create {name} --partitions 1 --config segment.ms=60000")
    odd = await_same_set()["Odd_Name"]
    assert re.fullmatch("odd-name-[0-9a-f]{8}", odd)

    operator.cli("topic alter Odd_Name --partitions 2 --unset segment.ms")
    followed = {"partitions": 2, "configs": {}}.items()
    wait_until("it follows", lambda: followed <= namespace.get("topics", odd)["spec"].items())
    operator.until("topics", "edited")
    operator.change("topics", "edited", partitions=3)
    operator.declare("Topic", "claim", name="claimed", configs={"segment.ms": 70000})
    operator.until("topics", "edited")
    operator.until("topics", "claim")
    operator.cli("topic delete passing")
    operator.cli("topic delete edited")
    await_drift(operator, "topics", "edited", "+ topic edited partitions=3")
    names = await_same_set()
    assert ("passing" in names, names["claimed"]) == (False, "claim")
    operator.change("clusters", "main", adoptTopics=False)


def test_a_secret_that_is_deleted_during_a_pass_does_not_come_back(operator: Operator) -> None:
    namespace = operator.namespace
    operator.declare("User", "leaky")
    operator.until("users", "leaky")

    def cause_a_pass(mark: str) -> None:
        namespace.patch("users", "leaky", {"metadata": {"annotations": {"mark": mark}}})

    # A pass begins 100 ms after a change, so some of these fall between its read and its write.
    for delay_ms in range(96, 170, 8):
        leaked = namespace.secret("leaky")["password"]
        cause_a_pass(f"before-{delay_ms}")
        time.sleep(delay_ms / 1000)
        namespace.delete("secrets", "leaky")
        cause_a_pass(f"after-{delay_ms}")
        wait_until("there is a Secret again", lambda: namespace.find("secrets", "leaky"))
        assert namespace.secret("leaky")["password"] != leaked
    operator.remove("users", "leaky")


def test_a_user_has_its_secret_and_no_more_than_its_rights(operator: Operator) -> None:
    namespace, user = operator.namespace, ("users", "shop")

    def rights() -> list[Json]:
        return [
            it
            for section in ["acls", "quotas"]
            for it in exported(operator, section)
            if it["user"] == "shop"
        ]

    def can_read(topic: str) -> bool:
        return operator.cli(f"consume {topic} --until end --timeout 2s", pod="shop") is not None

    operator.cli("topic create private")
    assert can_read("orders")
    with pytest.raises(CommandError, match="private"):
        can_read("private")
    declared = rights()
    assert len(declared) == 3
    for command, correction in [
        ("acl allow shop read --topic private", "- acl"),
        ("user password shop --generate", "a new password"),
        ("user delete shop", "+ user shop"),
    ]:
        operator.cli(command)
        await_drift(operator, *user, correction)
        assert rights() == declared
        assert can_read("orders")

    operator.change(*user, acls=[{"allow": "reed", "topic": "private"}], quota=None)
    operator.until(*user, "Impossible", "reed")
    assert rights() == declared
    acls = [{"allow": "read", "topic": "private"}, {"allow": "write", "transactionalId": "t"}]
    operator.change(*user, acls=acls)
    operator.until(*user)
    assert [it.get("topic", it.get("transactional_id")) for it in rights()] == ["private", "t"]

    old = namespace.secret("shop")["password"]
    namespace.delete("secrets", "shop")
    await_drift(operator, *user, "a new password")
    assert namespace.secret("shop")["password"] != old
    wait_until("the pod has the new password", lambda: can_read("private"))

    admin = namespace.secret("main-admin")
    for name, spec, advice in [
        ("admin", {}, "the user admin is the cluster's own"),
        ("main-admin", {}, "the Secret main-admin belongs to something else"),
        ("again", {"name": "shop"}, "the User shop declares the same one"),
    ]:
        operator.declare("User", name, **spec)
        operator.until("users", name, "Impossible", advice)
        operator.remove("users", name)
    assert namespace.secret("main-admin") == admin
    assert can_read("private")

    operator.remove(*user)
    wait_until("its Secret is gone", lambda: not namespace.find("secrets", "shop"))
    assert (rights(), "shop" in exported(operator, "users")) == ([], False)


def test_a_connector_is_kept_running_and_keeps_its_offsets_unless_told(operator: Operator) -> None:
    namespace, connector = operator.namespace, ("connectors", "import")
    [worker] = namespace.ready_pods("app.kubernetes.io/component=worker")
    namespace.exec(worker, "tee", "/tmp/in.jsonl", stdin="1\n2\n")
    source = {"type": "file", "path": "/tmp/in.jsonl", "topic": "imported"}

    def await_state(state: str) -> None:
        def has_it() -> bool:
            status = json.loads(operator.cli("connect status import --json"))
            return [task["state"] for task in status["tasks"]] == [state]

        wait_until(f"its task is {state}", has_it)

    def await_records(expected: str) -> None:
        wait_until(f"there is {expected}", lambda: operator.read("imported") == list(expected))

    operator.declare("Connector", "import", source=source | {"pth": "x"})
    operator.until(*connector, "Impossible", "pth")
    operator.declare("Connector", "import", source=source, state="Paused")
    operator.until(*connector)
    await_state("PAUSED")
    operator.change(*connector, state="Running")
    await_records("12")
    for command in ["pause", "stop", "delete"]:
        operator.cli(f"connect {command} import")
        await_state("RUNNING")

    operator.declare("Connector", "twin", name="archive", sink={"type": "file"}, deleteData=True)
    operator.until("connectors", "twin", "Impossible")
    operator.remove("connectors", "twin")
    operator.remove(*connector)
    assert "archive" in operator.cli("connect status")
    assert "import" not in operator.cli("connect status")
    namespace.exec(worker, "tee", "--append", "/tmp/in.jsonl", stdin="3\n")
    operator.declare("Connector", "import", source=source, deleteData=True)
    await_records("123")
    operator.until(*connector)
    operator.remove(*connector)
    operator.declare("Connector", "import", source=source)
    await_records("112233")

    namespace.exec(worker, "tee", "--append", "/tmp/in.jsonl", stdin="{\n")
    operator.until(*connector, "Failed", "in.jsonl")
    operator.remove(*connector)
    operator.change("clusters", "main", workers=None)
    operator.until("connectors", "archive", "Waiting", "has no workers")
    wait_until("the worker is gone", lambda: not namespace.find("pods", worker))
