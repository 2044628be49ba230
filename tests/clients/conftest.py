import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache

import pytest

from harness.broker import Broker
from harness.client import Client
from harness.programs import LIBRARIES, connect


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, action="append", help="fixes the load and the faults")
    parser.addoption(
        "--kafka-cluster", action="store_true", help="run the cluster tests on Apache Kafka instead"
    )
    parser.addoption(
        "--bootstrap", help="use this fresh broker instead, to see what Apache Kafka does"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", metafunc.config.getoption("seed") or [1])


@pytest.fixture(scope="session")
def bootstrap(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[str]:
    """The address of a broker that tests share."""
    if address := pytestconfig.getoption("bootstrap"):
        yield address
        return
    with closing(Broker(tmp_path_factory.mktemp("broker"))) as broker:
        yield broker.address


@pytest.fixture(scope="session")
def clients(bootstrap: str) -> Iterator[Callable[[str], Client]]:
    """Starts each library once."""
    with ExitStack() as started:
        yield cache(lambda library: started.enter_context(closing(connect(library, bootstrap))))


@pytest.fixture(params=LIBRARIES)
def client(request: pytest.FixtureRequest, clients: Callable[[str], Client]) -> Client:
    """Runs a test once with each library."""
    return clients(request.param)


@pytest.fixture
def java(clients: Callable[[str], Client]) -> Client:
    return clients("java")


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """The test's own name for a topic, a group or a transactional id."""
    return re.sub(r"[^a-z0-9]+", "-", request.node.name).strip("-")
