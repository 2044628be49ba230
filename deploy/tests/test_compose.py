"""Three nodes with exactly the settings of deploy/compose.yaml."""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import pytest

from harness.commands import CommandError, run
from harness.compose import Project
from harness.machine import PROGRAMS
from harness.network import Network
from harness.waiting import wait_until
from harness.web import fetch

INSIDE = "node-1:9092,node-2:9092,node-3:9092"
OUTSIDE = "127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094"

on_host = partial(run, str(PROGRAMS / "millstream"))


@pytest.fixture
def project(network: Network) -> Iterator[Project]:
    with ExitStack() as running:
        project = Project(network, running)
        running.callback(lambda: print(project.logs()))
        for name in project.services:
            project.start(name)
        project.await_healthy()
        on_host("cluster", "status", "--wait", "1m", "--log", OUTSIDE)
        on_host("topic", "create", "words", "--partitions", "3", "--log", OUTSIDE)
        yield project


def brokers(metadata: str) -> str:
    return ",".join(sorted(broker["name"] for broker in json.loads(metadata)["brokers"]))


def test_both_listeners_serve_our_client_and_a_stock_one(project: Project) -> None:
    client, toolbox = project.another_container(), project.containers["node-2"]
    with pytest.raises(socket.gaierror):
        socket.gethostbyname("node-1")
    assert brokers(client.exec("kcat", "-b", "node-1:9092", "-L", "-J")) == INSIDE
    assert brokers(run("kcat", "-b", "127.0.0.1:9092", "-L", "-J")) == OUTSIDE

    # Each node leads one partition.
    for partition in "012":
        stock, ours = ["-P", "-t", "words", "-p", partition], ["words", "--partition", partition]
        client.exec("kcat", "-b", INSIDE, *stock, stdin="a\n")
        run("kcat", "-b", OUTSIDE, *stock, stdin="b\n")
        toolbox.exec("millstream", "produce", *ours, stdin="c\n")
        on_host("produce", *ours, "--log", OUTSIDE, stdin="d\n")

    for read in [
        client.exec("kcat", "-b", INSIDE, "-G", "inside", "-o", "beginning", "-e", "words"),
        run("kcat", "-b", OUTSIDE, "-G", "outside", "-o", "beginning", "-e", "words"),
        toolbox.exec("millstream", "consume", "words", "--until", "end"),
        on_host("consume", "words", "--until", "end", "--log", OUTSIDE),
    ]:
        assert sorted(read.split()) == sorted("abcd" * 3)


def test_each_node_has_the_console_and_only_loopback_is_published(project: Project) -> None:
    for port in [8080, 8081, 8082]:
        status, page = fetch(f"http://127.0.0.1:{port}/")
        assert status == 200
        assert "<title>" in page
        assert "words" in fetch(f"http://127.0.0.1:{port}/api/topics")[1]
    ports = [port for service in project.services.values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_both_listeners_outlast_a_killed_node(project: Project) -> None:
    client = project.another_container()
    on_host("produce", "words", "--log", OUTSIDE, stdin="before\n")

    project.kill("node-1")
    with pytest.raises(CommandError):
        project.check_health("node-1")
    for partition in "012":
        to_partition = ["-P", "-t", "words", "-p", partition, "-X", "enable.idempotence=true"]
        client.exec("kcat", "-b", INSIDE, *to_partition, stdin="inside\n")
        run("kcat", "-b", OUTSIDE, *to_partition, stdin="outside\n")
    wait_until("the others are healthy", lambda: project.check_health("node-2"))

    project.start("node-1")
    project.await_healthy()
    on_host("cluster", "status", "--wait", "1m", "--log", OUTSIDE)
    read = on_host("consume", "words", "--until", "end", "--log", OUTSIDE)
    assert sorted(read.split()) == ["before", *["inside"] * 3, *["outside"] * 3]
