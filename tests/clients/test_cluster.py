"""Three nodes under load from librdkafka, while they are killed, paused and cut off."""

import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.cluster import faults
from harness.cluster.actors import PARTITIONS, TOPIC, Asker, Setting
from harness.cluster.faults import Fault, peers_of
from harness.cluster.load import Cast, Load
from harness.cluster.nodes import BOOTSTRAP, NODES, Cluster, Program
from harness.history import History

ROUNDS = int(os.environ.get("MILLSTREAM_FAULT_ROUNDS", "1"))
OVERLAPPING_FAULTS = 8
# Longer than it takes to fence a node or to drop it from an in-sync set.
OUTAGE_SECONDS = 6

pytestmark = pytest.mark.timeout(600 * ROUNDS)


@pytest.fixture
def opened() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def cluster(pytestconfig: pytest.Config, tmp_path: Path, opened: ExitStack) -> Cluster:
    return Cluster(Program(pytestconfig.getoption("kafka_cluster")), tmp_path, opened)


@pytest.fixture
def load(cluster: Cluster, seed: int, opened: ExitStack) -> Load:
    load = Load(cluster, Setting(History(), seed, is_patient=False), opened)
    load.await_progress("at the start")
    return load


def recover(cluster: Cluster, load: Load) -> None:
    cluster.heal()
    cluster.await_in_sync()
    load.await_progress("after healing")


def busiest_leader(cluster: Cluster) -> int:
    """Of the nodes other than the controller, the one that leads the most partitions."""
    return max(peers_of(cluster.controller()), key=cluster.leaders(TOPIC).count)


@pytest.mark.parametrize("fault", faults.ALL)
def test_work_goes_on_and_nothing_is_lost_while_a_leader_and_then_the_controller_is(
    cluster: Cluster, load: Load, tmp_path: Path, fault: Fault
) -> None:
    for choose in [busiest_leader, Cluster.controller] * ROUNDS:
        victim = choose(cluster)
        fault(cluster, victim)
        # Where neither node is fenced, one that coordinates cannot write markers to the other.
        of_transactions = fault is not faults.cut_from_one_peer
        load.await_progress(f"with node {victim} {fault.__name__}", of_transactions)
        recover(cluster, load)
    load.finish(tmp_path)


def test_clients_that_began_with_a_node_that_is_cut_off_find_their_coordinators(
    cluster: Cluster, seed: int, opened: ExitStack
) -> None:
    setting = Setting(History(), seed, is_patient=False)
    victim = max(NODES, key=cluster.leaders("__consumer_offsets").count)
    cluster.create_topic(TOPIC, len(PARTITIONS), {})
    askers = [Asker(str(group), setting, BOOTSTRAP.split(",")[victim - 1]) for group in range(8)]
    cast = Cast(cluster, opened)
    cast.start(askers)
    cast.await_success("an answer", askers, setting.history.now())
    faults.cut_from_peers(cluster, victim)
    cast.await_success("an answer from another node", askers, setting.history.now())


def test_killing_every_node_at_once_loses_nothing(
    cluster: Cluster, load: Load, tmp_path: Path
) -> None:
    for _ in range(2 * ROUNDS):
        cluster.kill(NODES)
        recover(cluster, load)
    load.finish(tmp_path)


def test_faults_that_come_before_the_last_is_recovered_from_lose_nothing(
    cluster: Cluster, load: Load, tmp_path: Path, seed: int
) -> None:
    rng = random.Random(seed)
    for actor in load.actors:
        load.cast.crash(actor)
    for _ in range(ROUNDS):
        for _ in range(OVERLAPPING_FAULTS):
            for victim in rng.sample(NODES, rng.choice([1, 1, 2])):
                rng.choice(faults.ALL)(cluster, victim)
            time.sleep(rng.choice([0.1, 0.5, 1, 4]))
            cluster.heal()
            time.sleep(rng.uniform(0, 1))
        recover(cluster, load)
    load.finish(tmp_path)


def only_the_controller_lives(cluster: Cluster) -> None:
    cluster.kill(peers_of(cluster.controller()))


def every_node_is_alone(cluster: Cluster) -> None:
    for node in NODES:
        faults.cut_from_peers(cluster, node)


@pytest.mark.parametrize("outage", [only_the_controller_lives, every_node_is_alone])
def test_nothing_is_acknowledged_and_nothing_diverges_when(
    cluster: Cluster, load: Load, tmp_path: Path, outage: Callable[[Cluster], None]
) -> None:
    for _ in range(ROUNDS):
        outage(cluster)
        mark = load.history.now()
        time.sleep(OUTAGE_SECONDS)
        assert load.succeeded_since(mark) == []
        recover(cluster, load)
    load.finish(tmp_path)


def test_a_rolling_restart_fails_no_write(
    cluster: Cluster, tmp_path: Path, seed: int, opened: ExitStack
) -> None:
    load = Load(cluster, Setting(History(), seed, is_patient=True), opened)
    load.await_progress("at the start")
    for node in NODES * ROUNDS:
        cluster.nodes[node].stop()
        load.await_progress(f"with node {node} stopped")
        recover(cluster, load)
    load.finish(tmp_path)
    assert {writer.name: writer.errors for writer in load.writers if writer.errors} == {}
