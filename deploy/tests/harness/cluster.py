"""A Kubernetes cluster of six nodes in three zones."""

from contextlib import ExitStack

from harness.api import Json
from harness.control_plane import ControlPlane
from harness.kubelet import Kubelet
from harness.kubelet.nodes import register_nodes
from harness.network import Network


class Cluster:
    def __init__(self, network: Network, running: ExitStack) -> None:
        self.control_plane = ControlPlane(running)
        self.api = self.control_plane.api
        self.nodes = register_nodes(self.api, network)
        self.kubelet = Kubelet(self.api, network, self.nodes)
        running.callback(self.kubelet.stop)

    def audit(self, namespace: str, account: str) -> list[Json]:
        """The audit log's entries for one service account."""
        user = f"system:serviceaccount:{namespace}:{account}"
        return [entry for entry in self.control_plane.audit() if entry["user"]["username"] == user]
