"""What can happen to one node. `Cluster.heal` undoes it."""

import signal
from collections.abc import Callable

from harness.cluster.network import CLIENTS
from harness.cluster.nodes import NODES, Cluster

Fault = Callable[[Cluster, int], None]


def peers_of(victim: int) -> list[int]:
    return [node for node in NODES if node != victim]


def killed(cluster: Cluster, victim: int) -> None:
    cluster.kill([victim])


def paused(cluster: Cluster, victim: int) -> None:
    cluster.nodes[victim].signal(signal.SIGSTOP)


def cut_from_peers(cluster: Cluster, victim: int) -> None:
    """Clients still reach it, and it may think that it leads."""
    cluster.network.cut(victim, peers_of(victim))


def cut_from_everyone(cluster: Cluster, victim: int) -> None:
    cluster.network.cut(victim, [*peers_of(victim), CLIENTS])


def deaf_to_peers(cluster: Cluster, victim: int) -> None:
    """What it sends arrives, until its connections notice that nothing comes back."""
    for peer in peers_of(victim):
        cluster.network.drop(peer, victim)


def cut_from_one_peer(cluster: Cluster, victim: int) -> None:
    """The third node reaches both."""
    cluster.network.cut(victim, [victim % len(NODES) + 1])


ALL: list[Fault] = [
    killed,
    paused,
    cut_from_peers,
    cut_from_everyone,
    deaf_to_peers,
    cut_from_one_peer,
]
