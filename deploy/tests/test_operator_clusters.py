"""The operator and a Cluster: scaling, rolling, certificates and deletion."""

import json
import signal
import socket
import ssl
from pathlib import Path

import pytest

from harness.api import Json
from harness.commands import CommandError, run
from harness.kubelet.history import most_down_at_once
from harness.machine import PROGRAMS
from harness.namespace import Namespace
from harness.operator import NAME, Operator, start_example
from harness.waiting import wait_until

MAIN = ("clusters", "main")
NODES = ["main-0", "main-1", "main-2"]


def test_scaling_under_load_survives_the_operators_death(namespace: Namespace) -> None:
    operator = start_example(namespace)
    assert sorted(node["rack"] for node in operator.members()["nodes"]) == sorted(
        {it["metadata"]["labels"]["topology.kubernetes.io/zone"] for it in namespace.all("nodes")}
    )
    start = len(namespace.history())
    with operator.writing("orders"):
        operator.change(*MAIN, nodes=4, throttle="50MB")
        operator.until(*MAIN, "Scaling")
        operator.kill()
        operator.until(*MAIN)
        grown = operator.members()
        assert (grown["voters"], len(grown["nodes"])) == ([0, 1, 2], 4)
        assert grown["nodes"][3]["replicas"] > 0

        with operator.dead():
            operator.change(*MAIN, nodes=2, image="millstream:next")
        operator.until(*MAIN, "Impossible", "has 3 replicas, which 2 nodes cannot hold")
        assert operator.members()["nodes"][3]["draining"] is False
        assert "millstream:next" not in json.dumps(namespace.get("statefulsets", "main"))

        operator.change(*MAIN, nodes=3, image=None)
        operator.until(*MAIN, "Scaling", "draining")
        operator.change(*MAIN, nodes=4)
        operator.until(*MAIN)
        assert operator.members()["nodes"][3]["replicas"] > 0

        operator.change(*MAIN, nodes=3)
        operator.until(*MAIN, "Scaling", "draining")
        operator.kill()
        operator.until(*MAIN)
        assert [node["id"] for node in operator.members()["nodes"]] == [0, 1, 2]
        assert operator.stops_since(start) == ["main-3"]
    assert "throttled" not in operator.cli("export")

    namespace.kubectl("scale", "statefulset", "main", "--replicas=4")
    wait_until(
        "it is undone", lambda: namespace.get("statefulsets", "main")["spec"]["replicas"] == 3
    )
    operator.until(*MAIN)


def test_a_roll_waits_until_it_is_safe_and_survives_the_operators_death(
    namespace: Namespace,
) -> None:
    operator = start_example(namespace)
    operator.cli("topic create lone --replicas 1 --partitions 3")
    start = len(namespace.history())
    with operator.writing("orders"):
        operator.change(*MAIN, settings={"num.partitions": 7})
        operator.until(*MAIN, "Blocked", "needs all of its 1 replicas; give lone more")
        assert operator.stops_since(start) == []

        # Whichever goes first stays away, and no other may follow it.
        with namespace.holding(NODES[0]), namespace.holding(NODES[1]), namespace.holding(NODES[2]):
            operator.cli("topic delete lone")
            [first] = wait_until("a node has stopped", lambda: operator.stops_since(start))
            operator.kill()
            operator.until(*MAIN, "Rolling", f"node {first[-1]} is not ready")
            assert operator.stops_since(start) == [first]
        wait_until("another has stopped", lambda: len(operator.stops_since(start)) > 1)
        operator.kill()
        operator.until(*MAIN)
        assert sorted(operator.stops_since(start)) == NODES
        operator.cli("topic create wide")
        assert len(json.loads(operator.cli("topic describe wide --json"))["partitions"]) == 7
    events = [it for it in namespace.history()[start:] if it.pod in NODES]
    assert most_down_at_once(events) == 1

    # Only the image knows this setting, so one node finds out, and the rest stay as they were,
    # even if one of them crashes meanwhile.
    middle = len(namespace.history())
    operator.change(*MAIN, settings={"fetch.max.byte": 1})
    operator.until(*MAIN, "Rolling", "the nearest is fetch.max.bytes")
    [broken] = set(operator.stops_since(middle))
    crashed = next(node for node in NODES if node != broken)
    uid = namespace.get("pods", crashed)["metadata"]["uid"]
    with namespace.holding(crashed):
        namespace.signal(crashed, signal.SIGKILL)
        operator.until("topics", "orders", "Waiting", "the Cluster main is down")
    operator.until("topics", "orders")
    assert namespace.get("pods", crashed)["metadata"]["uid"] == uid
    operator.change(*MAIN, settings={"fetch.max.byte": None})
    operator.until(*MAIN)
    assert set(operator.stops_since(middle)) == {broken, crashed}


def test_one_node_grows_to_three_and_back_and_only_goes_when_told(namespace: Namespace) -> None:
    operator = Operator(namespace)
    operator.declare("Cluster", "main", nodes=1)
    operator.declare("Topic", "numbers", partitions=3, replicas=1)
    operator.until("topics", "numbers")
    records = [f"{number:02}" for number in range(50)]
    operator.cli("produce numbers", "\n".join(records))

    for count, voters in [(3, [0, 1, 2]), (1, [0]), (3, [0, 1, 2])]:
        if count == 1:
            operator.change("topics", "numbers", replicas=1)
            operator.until("topics", "numbers")
        operator.change(*MAIN, nodes=count)
        operator.until(*MAIN)
        operator.change("topics", "numbers", replicas=count)
        assert operator.until("topics", "numbers")["replicas"] == count
        assert (operator.members()["voters"], operator.read("numbers")) == (voters, records)
    assert "main-0" not in operator.stops_since(0)

    # Neither deleting the StatefulSet, nor a spec that once said so, deletes the data.
    password = namespace.secret("main-admin")["password"]
    operator.change(*MAIN, deleteData=True)
    operator.until(*MAIN)
    namespace.delete("statefulsets", "main")
    with operator.dead():
        operator.change(*MAIN, deleteData=False)
        namespace.delete(*MAIN)
    wait_until("its pods are gone", lambda: len(namespace.all("pods")) == 1)
    operator.until("topics", "numbers", "Waiting", "there is no Cluster main")
    operator.declare("Cluster", "main", nodes=3, storage={"ephemeral": True})
    operator.until(*MAIN, "Impossible", "has left its volumes")
    operator.declare("Cluster", "main", nodes=3, deleteData=True)
    operator.until(*MAIN)
    assert operator.read("numbers") == records
    assert namespace.secret("main-admin")["password"] == password

    operator.change("topics", "numbers", replicas=1)
    operator.until("topics", "numbers")
    operator.change(*MAIN, nodes=2)
    operator.until(*MAIN)
    operator.remove(*MAIN)
    made = "app.kubernetes.io/managed-by=millstream-operator"
    wait_until("no volume is left", lambda: not namespace.all("persistentvolumeclaims"))
    wait_until(
        "nothing is left",
        lambda: not namespace.all("secrets", made) + namespace.all("configmaps", made),
    )


def served_certificate(namespace: Namespace, host: str) -> bytes:
    """Checked as a client with the admin's Secret would."""
    context = ssl.create_default_context(cadata=namespace.secret("main-admin")["ca.crt"])
    address = (namespace.get("pods", "main-0")["status"]["podIP"], 9092)
    with context.wrap_socket(socket.create_connection(address, 10), server_hostname=host) as tls:
        return tls.getpeercert(binary_form=True) or b""


def test_certificates_and_the_ca_are_replaced_without_a_restart(namespace: Namespace) -> None:
    operator = Operator(namespace)
    operator.declare("Cluster", "main", nodes=1, external={"domain": "log.example"})
    operator.until(*MAIN)
    assert namespace.get("services", "main-0")["spec"]["type"] == "LoadBalancer"

    def age(days: int) -> None:
        """Moves back the times by which the operator goes."""
        metadata = namespace.get("secrets", "main-tls")["metadata"]
        issue = json.loads(metadata["annotations"]["millstream.io/issue"])
        for time in ["issued", "expires", "newCaSince"]:
            issue[time] = issue[time] and issue[time] - days * 86400
        annotations = {"millstream.io/issue": json.dumps(issue)}
        namespace.patch("secrets", "main-tls", {"metadata": {"annotations": annotations}})

    def renew_after(days: int) -> None:
        before = served_certificate(namespace, "main-0.log.example")
        age(days)
        wait_until("it is renewed", lambda: served_certificate(namespace, "main") != before)

    def await_cas(count: int) -> None:
        def has_them() -> bool:
            return namespace.secret("main-admin")["ca.crt"].count("BEGIN") == count

        wait_until(f"clients trust {count} CAs", has_them)

    renew_after(61)
    first_ca, certificate = (
        namespace.secret("main-ca")["ca.crt"],
        namespace.secret("main-tls")["tls.crt"],
    )
    namespace.delete("secrets", "main-ca")
    await_cas(2)
    assert namespace.secret("main-tls")["tls.crt"] == certificate
    renew_after(10)
    renew_after(61)
    await_cas(1)
    assert namespace.secret("main-admin")["ca.crt"] != first_ca
    operator.until(*MAIN)
    assert operator.stops_since(0) == []

    operator.change(*MAIN, external=None)
    operator.until(*MAIN, "Blocked", "the cluster needs its vote")
    assert not namespace.find("services", "main-0")
    operator.change(*MAIN, allowDowntime=True)
    operator.until(*MAIN)
    assert operator.stops_since(0) == ["main-0"]

    namespace.delete("secrets", "main-admin")
    operator.until(*MAIN, "Failed", "restart the nodes one at a time")
    namespace.delete("pods", "main-0")
    operator.until(*MAIN)


def test_a_given_certificate_serves_a_cluster_in_another_namespace(
    namespace: Namespace, tmp_path: Path
) -> None:
    with Namespace(namespace.cluster, f"{namespace.name}-operator") as home:
        operator = Operator(namespace, home)
        operator.declare(
            "Cluster", "main", nodes=1, tls={"secret": "own"}, storage={"ephemeral": True}
        )
        operator.until(*MAIN, "Waiting", "there is no Secret own")
        hosts = f"main.{namespace.name}.svc,main-0.main-nodes.{namespace.name}.svc"
        run(str(PROGRAMS / "millstream"), "certs", str(tmp_path), "--node", hosts)
        [both] = tmp_path.glob("main*.pem")
        files = [f"--from-file={it}" for it in [f"tls.crt={both}", f"tls.key={both}"]]
        namespace.kubectl("create", "secret", "generic", "own", *files)
        operator.until(*MAIN, "Impossible", "the Secret own: it lacks ca.crt")
        assert not namespace.all("pods")

        ca = (tmp_path / "ca.pem").read_text()
        namespace.patch("secrets", "own", {"stringData": {"ca.crt": ca}})
        operator.until(*MAIN)
        assert namespace.secret("main-admin")["ca.crt"] == ca
        assert served_certificate(namespace, f"main.{namespace.name}.svc")
        assert not namespace.find("secrets", "main-ca")
        assert not namespace.all("persistentvolumeclaims")

        before = namespace.get("statefulsets", "main")["metadata"]["generation"]
        possible = namespace.get(*MAIN)["spec"]
        container = {"name": "millstream", "resources": {"limits": {"cpu": "a lot"}}}
        changes: list[tuple[Json, str]] = [
            ({"storage": {"size": "20Gi"}}, "storage cannot change"),
            ({"tls": {"secret": "other"}}, "keep own, and change what it holds"),
            ({"settings": {"peers": "1@a:1"}}, "the operator decides the setting peers"),
            ({"settings": {"num.partitions": "many"}}, "num.partitions cannot be"),
            ({"settings": {"num": {"partitions": 3}}}, "a value or a list of values"),
            ({"podTemplate": {"spec": {"toleration": []}}}, "no podTemplate.spec.toleration"),
            ({"podTemplate": {"spec": {"containers": [container]}}}, "quantities must match"),
            ({"workers": {"count": 1, "tlsSecret": "own"}}, "could act as a node"),
        ]
        for change, advice in changes:
            replacement = [{"op": "replace", "path": "/spec", "value": possible}]
            namespace.kubectl("patch", *MAIN, "--type=json", "--patch", json.dumps(replacement))
            namespace.patch(*MAIN, {"spec": {"image": "millstream:next"} | change})
            operator.until(*MAIN, "Impossible", advice)
        assert namespace.get("statefulsets", "main")["metadata"]["generation"] == before

        with pytest.raises(CommandError, match=r"spec\.nodes"):
            operator.declare("Cluster", "none", nodes=0)
        namespace.kubectl("create", "service", "clusterip", "taken", "--tcp=80")
        operator.declare("Cluster", "taken", nodes=1)
        operator.until("clusters", "taken", "Impossible", "the Service taken belongs to something")
        assert not namespace.find("secrets", "taken-admin")
        home.helm("uninstall", NAME)
