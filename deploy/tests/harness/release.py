"""A release of the chart in deploy/charts/millstream."""

import json

from harness.api import Json
from harness.machine import DEPLOY
from harness.namespace import Namespace
from harness.waiting import wait_until

CHART = DEPLOY / "charts/millstream"
NAME = "millstream"
NODES = "app.kubernetes.io/component=node"
WORKERS = "app.kubernetes.io/component=worker"


class Release:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace

    def submit(self, **values: object) -> None:
        """Installs or upgrades, without waiting."""
        self._namespace.helm("upgrade", "--install", NAME, CHART, values={"settle": 0} | values)

    def deploy(self, **values: object) -> None:
        self.submit(**values)
        self.await_rollout()

    def await_rollout(self) -> None:
        wait_until("the nodes are up to date and ready", self._is_rolled_out, seconds=180)
        self._namespace.await_ready(
            self._namespace.get("statefulsets", NAME)["spec"]["replicas"], NODES
        )
        self.cli("cluster", "status", "--wait", "1m")

    def cli(self, *arguments: str, stdin: str = "") -> str:
        """As `kubectl exec millstream-0 -- millstream`."""
        return self._namespace.exec(f"{NAME}-0", "millstream", *arguments, stdin=stdin)

    def status(self) -> Json:
        status: Json = json.loads(self.cli("cluster", "status", "--json"))
        return status

    def fill(self, topic: str) -> list[str]:
        """Makes a topic with a partition led by each node, and returns its records, sorted."""
        self.cli("topic", "create", topic, "--partitions", str(len(self.status()["nodes"])))
        records = [f"{number:03}" for number in range(100)]
        self.cli("produce", topic, stdin="\n".join(records))
        return records

    def read(self, topic: str) -> list[str]:
        return sorted(self.cli("consume", topic, "--until", "end").splitlines())

    def _is_rolled_out(self) -> bool:
        found = self._namespace.get("statefulsets", NAME)
        counts = ["replicas", "updatedReplicas", "readyReplicas"]
        return found["status"].get("observedGeneration") == found["metadata"]["generation"] and all(
            found["status"].get(count) == found["spec"]["replicas"] for count in counts
        )
