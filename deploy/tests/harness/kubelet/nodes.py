"""The Node objects. Each one's address is on the bridge, where a test can listen."""

from dataclasses import dataclass

from harness.api import Api
from harness.network import Network

ZONE = "topology.kubernetes.io/zone"

_CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"}


@dataclass(frozen=True)
class Node:
    address: str
    zone: str


def register_nodes(api: Api, network: Network) -> dict[str, Node]:
    nodes = {f"node-{n}": Node(f"10.0.1.{n + 1}", f"zone-{'abc'[n % 3]}") for n in range(6)}
    for name, node in nodes.items():
        network.add_address(node.address)
        labels = {ZONE: node.zone, "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        status = {
            "capacity": _CAPACITY,
            "addresses": [{"type": "InternalIP", "address": node.address}],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        declared = {"metadata": {"name": name, "labels": labels}, "status": status}
        api.request("POST", api.path("nodes"), declared)
    return nodes
