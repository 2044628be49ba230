"""The operator, installed from its chart, and the resources that it looks after."""

import json
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.api import Json
from harness.machine import DEPLOY
from harness.namespace import Namespace
from harness.waiting import wait_until

CHART = DEPLOY / "charts/millstream-operator"
EXAMPLE = DEPLOY / "examples/shop.yaml"
NAME = "millstream-operator"


class Operator:
    """It runs in `home`, and its resources are in `namespace`."""

    def __init__(self, namespace: Namespace, home: Namespace | None = None) -> None:
        self.namespace = namespace
        self._home = home or namespace
        values = {"resync": 1, "settle": 2, "allNamespaces": home is not None}
        self._home.helm("install", NAME, CHART, values=values)
        [self._pod] = self._home.await_ready(1, f"app.kubernetes.io/name={NAME}")

    @contextmanager
    def dead(self) -> Iterator[None]:
        """Kills it, and afterwards waits until it has been started again."""

        def count(change: str) -> int:
            return sum(it.pod == self._pod and it.change == change for it in self._home.history())

        starts = count("started")
        with self._home.holding(self._pod):
            self._home.signal(self._pod, signal.SIGKILL)
            wait_until("the operator has stopped", lambda: count("stopped") == starts)
            yield
        wait_until("the operator has restarted", lambda: count("started") > starts)

    def kill(self) -> None:
        with self.dead():
            pass

    def declare(self, kind: str, resource: str, /, **spec: object) -> None:
        cluster = {} if kind == "Cluster" else {"cluster": "main"}
        head = {"apiVersion": "millstream.io/v1", "kind": kind, "metadata": {"name": resource}}
        self.namespace.apply(head | {"spec": cluster | spec})

    def change(self, plural: str, resource: str, /, **spec: object) -> None:
        self.namespace.patch(plural, resource, {"spec": spec})

    def remove(self, plural: str, name: str) -> None:
        self.namespace.delete(plural, name)
        wait_until(f"{name} is gone", lambda: not self.namespace.find(plural, name))

    def until(self, plural: str, name: str, reason: str = "Ready", text: str = "") -> Json:
        """Waits for this condition on the latest spec, and returns the status."""

        def status() -> Json:
            found = self.namespace.get(plural, name)
            status: Json = found.get("status", {})
            assert status.get("observedGeneration") == found["metadata"]["generation"]
            [condition] = status["conditions"]
            assert condition["reason"] == reason, condition
            assert text in condition["message"], condition
            assert condition["status"] == str(reason == "Ready")
            return status

        return wait_until(f"{name} is {reason} {text}", status, seconds=120)

    def cli(self, line: str, stdin: str = "", pod: str = "main-0") -> str:
        return self.namespace.exec(pod, "millstream", *line.split(), stdin=stdin)

    def members(self) -> Json:
        status: Json = json.loads(self.cli("cluster status --wait 1m --json"))
        return status

    def read(self, topic: str) -> list[str]:
        return sorted(self.cli(f"consume {topic} --until end").splitlines())

    def stops_since(self, count: int) -> list[str]:
        """The nodes that have stopped since the history had `count` events."""
        events = self.namespace.history()[count:]
        return [it.pod for it in events if it.change == "stopped" and it.pod[5:].isdigit()]

    @contextmanager
    def writing(self, topic: str) -> Iterator[None]:
        """Meanwhile the example's pod writes. No write may fail, be lost or be there twice."""
        written, done = self.read(topic), threading.Event()

        def write() -> None:
            while not done.wait(0.5):
                records = [str(len(written) + number) for number in range(10)]
                self.cli(f"produce {topic} --timeout 1m", "\n".join(records), pod="shop")
                written.extend(records)

        before = len(written)
        with ThreadPoolExecutor(max_workers=1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                done.set()
            writer.result()
        assert len(written) > before
        assert self.read(topic) == sorted(written)


def start_example(namespace: Namespace) -> Operator:
    """As the example's own comment says."""
    operator = Operator(namespace)
    namespace.kubectl("apply", "--filename", str(EXAMPLE))
    namespace.kubectl("wait", "--for=condition=Ready", f"--filename={EXAMPLE}", "--timeout=170s")
    return operator
