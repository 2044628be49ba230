"""A stand-in for the kubelets of all nodes, for a volume provisioner and for the cluster's DNS.

It runs pods of one container. One that asks for what it lacks waits, with the reason in its status.
"""

import threading
from pathlib import Path

from harness.api import Api
from harness.kubelet.history import History
from harness.kubelet.mirror import Mirror
from harness.kubelet.nodes import Node
from harness.kubelet.pod import Pod, Surroundings
from harness.kubelet.provisioner import Provisioner
from harness.kubelet.records import records
from harness.kubelet.status import is_ready
from harness.names import Names, resolve_by
from harness.network import Network


class Kubelet:
    def __init__(self, api: Api, network: Network, nodes: dict[str, Node]) -> None:
        self.history = History()
        self.held: set[tuple[str, str]] = set()
        self.ready: set[str] = set()
        """The uids of the pods that Services' names lead to by now."""
        self._abandoned: set[str] = set()
        self._pods: dict[str, Pod] = {}
        self._lock = threading.Lock()
        self._mirror = Mirror(api)
        self._names = Names()
        resolve_by(self._names.directory, Path("/etc"))
        self._surroundings = Surroundings(
            api, network, self._names, nodes, self._mirror, self.history, self.held
        )
        provisioner = Provisioner(api, nodes)
        self._mirror.follow("secrets")
        self._mirror.follow("configmaps")
        self._mirror.follow("persistentvolumeclaims", provisioner.provide)
        self._mirror.follow("persistentvolumes", provisioner.reclaim)
        self._mirror.follow("services", lambda _: self._reconcile())
        self._mirror.follow("pods", lambda _: self._reconcile())

    def pod(self, namespace: str, name: str) -> Pod:
        with self._lock:
            found = [pod for pod in self._pods.values() if pod.key == (namespace, name)]
        assert found, f"no node has the pod {name}"
        return found[-1]

    def abandon(self, namespace: str) -> None:
        """Kills the namespace's pods, and starts no more there."""
        with self._lock:
            self._abandoned.add(namespace)
            for pod in self._pods.values():
                if pod.key[0] == namespace:
                    pod.abandon()

    def stop(self) -> None:
        self._mirror.stop()
        with self._lock:
            pods = list(self._pods.values())
        for pod in pods:
            pod.forget()
        for pod in pods:
            pod.join()

    def _reconcile(self) -> None:
        with self._lock:
            pods = self._mirror.all("pods")
            self._names.publish(records(self._mirror.all("services"), pods))
            self.ready = {pod["metadata"]["uid"] for pod in pods if is_ready(pod)}
            bound = {pod["metadata"]["uid"]: pod for pod in pods if "nodeName" in pod["spec"]}
            for uid in self._pods.keys() - bound.keys():
                self._pods.pop(uid).forget()
            for uid, declared in bound.items():
                if uid in self._pods:
                    self._pods[uid].update(declared)
                else:
                    is_abandoned = declared["metadata"]["namespace"] in self._abandoned
                    self._pods[uid] = Pod(self._surroundings, declared, is_abandoned)
