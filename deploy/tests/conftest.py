import itertools
import signal
from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from harness.cluster import Cluster
from harness.machine import isolate
from harness.namespace import Namespace
from harness.network import Network

_NUMBERS = itertools.count(1)


@pytest.fixture(scope="session")
def network() -> Network:
    # The first process of a namespace ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    isolate()
    return Network()


@pytest.fixture(scope="session")
def cluster(network: Network) -> Iterator[Cluster]:
    with ExitStack() as running:
        yield Cluster(network, running)


@pytest.fixture
def namespace(cluster: Cluster) -> Iterator[Namespace]:
    with Namespace(cluster, f"test-{next(_NUMBERS)}") as fresh:
        yield fresh


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for namespace in Namespace.in_use:
            report.sections.extend(namespace.evidence())
    return report
