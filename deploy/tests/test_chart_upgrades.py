"""The chart, installed: upgrades, disruptions and changes of size."""

import json

import pytest

from harness.commands import CommandError
from harness.kubelet.history import most_down_at_once
from harness.namespace import Namespace
from harness.release import NAME, Release
from harness.waiting import wait_until

SECRETS = ["millstream-admin", "millstream-ca", "millstream-tls"]


def test_an_upgrade_and_a_reinstall_keep_records_and_secrets(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy()
    records, secrets = release.fill("numbers"), [namespace.secret(name) for name in SECRETS]
    before = len(namespace.history())

    release.deploy(settings={"num.partitions": 7})
    events = namespace.history()[before:]
    stops = [(event.pod, event.detail) for event in events if event.change == "stopped"]
    assert stops == [(f"millstream-{node}", "0") for node in [2, 1, 0]]
    assert most_down_at_once(events) == 1
    release.cli("topic", "create", "wide")
    assert len(json.loads(release.cli("topic", "describe", "wide", "--json"))["partitions"]) == 7
    assert release.read("numbers") == records
    assert [namespace.secret(name) for name in SECRETS] == secrets

    namespace.helm("uninstall", NAME)
    wait_until("the pods are gone", lambda: not namespace.all("pods"))
    release.deploy()
    assert release.read("numbers") == records
    assert [namespace.secret(name) for name in SECRETS] == secrets


def test_only_one_node_at_a_time_can_be_evicted(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy()

    def await_budget(allowed: int) -> None:
        def has_it() -> bool:
            status = namespace.get("poddisruptionbudgets", NAME)["status"]
            return (status["currentHealthy"], status["disruptionsAllowed"]) == (
                2 + allowed,
                allowed,
            )

        wait_until(f"the budget allows {allowed}", has_it)

    def evict(pod: str) -> None:
        api, eviction = namespace.cluster.api, {"apiVersion": "policy/v1", "kind": "Eviction"}
        path = api.path("pods", namespace.name, f"{pod}/eviction")
        api.request("POST", path, eviction | {"metadata": {"name": pod}})

    await_budget(1)
    with namespace.holding("millstream-2"):
        evict("millstream-2")
        await_budget(0)
        with pytest.raises(AssertionError, match="disruption budget"):
            evict("millstream-1")
    await_budget(1)


def test_a_node_is_added_without_restarts_and_removed_once_drained(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy()
    release.deploy(nodes=4)
    records = release.fill("numbers")
    assert [node["voter"] for node in release.status()["nodes"]] == [True, True, True, False]

    with pytest.raises(CommandError, match="node 3 would go with its replicas"):
        release.submit(nodes=3)
    with pytest.raises(CommandError, match="the first 3 are voters"):
        release.submit(nodes=2, drained=[2, 3])
    with pytest.raises(CommandError, match="drained lists node 3, which is to run"):
        release.submit(nodes=4, drained=[3])
    with pytest.raises(CommandError, match="storage cannot change"):
        release.submit(nodes=4, storage={"persistent": False})
    release.cli("cluster", "drain", "3")
    release.submit(nodes=3, drained=[3])
    wait_until("its pod is gone", lambda: not namespace.find("pods", "millstream-3"))
    release.cli("cluster", "remove", "3")
    release.await_rollout()
    assert release.read("numbers") == records
    assert [it.pod for it in namespace.history() if it.change == "stopped"] == ["millstream-3"]


def test_one_node_grows_to_three_and_its_voters_change_only_when_told(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy(nodes=1)
    records = release.fill("numbers")

    def peers() -> list[str]:
        listed = namespace.exec("millstream-0", "printenv", "MILLSTREAM_PEERS")
        return [peer.partition("@")[0] for peer in listed.split(",")]

    release.deploy(nodes=3)
    assert (peers(), release.status()["voters"]) == (["0"], [0])

    for node in "12":
        release.cli("cluster", "voters", "add", node)
    release.cli("cluster", "rebalance", "--replicas", "3")
    release.deploy(nodes=3, voters=3)
    assert (peers(), release.status()["voters"]) == (["0", "1", "2"], [0, 1, 2])
    assert release.read("numbers") == records
