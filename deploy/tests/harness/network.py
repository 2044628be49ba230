"""A bridge with no route out, which the tests and every container are on."""

import itertools
import threading
from ipaddress import IPv4Address

from harness.commands import run

GATEWAY = "10.0.0.1"
"""The address of the tests and of the API server."""

_FIRST_CONTAINER = IPv4Address("10.0.16.1")


class Network:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        # Without an address of its own, a bridge takes that of a port, and ports come and go.
        _ip("link set lo up", "link add name bridge0 address 02:00:00:00:00:01 type bridge")
        self.add_address(GATEWAY)
        _ip("link set bridge0 up")

    def add_address(self, address: str) -> None:
        _ip(f"address add {address}/16 dev bridge0")

    def plug_in(self) -> str:
        """Connects the calling thread's new network namespace, at an address never used before."""
        number = next(self._numbers)
        address = str(_FIRST_CONTAINER + number)
        assert threading.current_thread() is not threading.main_thread()
        _ip(
            f"link add name eth0 type veth peer name port{number} netns 1",
            f"address add {address}/16 dev eth0",
            "link set lo up",
            "link set eth0 up",
        )
        outside = ["nsenter", "--net=/proc/1/ns/net"]
        run(*outside, "ip", "link", "set", f"port{number}", "master", "bridge0", "up")
        return address


def _ip(*commands: str) -> None:
    run("ip", "-batch", "-", stdin="\n".join(commands))
