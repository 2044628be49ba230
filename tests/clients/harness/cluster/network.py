"""Hosts in network namespaces, joined by a bridge, whose links can be cut in either direction.

The namespaces have no names and no route out. They end with the last process and socket in them,
so nothing is left to clean up however a test ends, and the machine's own network is never changed.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

CLIENTS = 100
"""The host that the test itself runs on. The nodes' hosts are numbered like the nodes."""

_CLONE_NEWNET = 0x4000_0000
_LIBC = ctypes.CDLL(None, use_errno=True)
_NOBODY = 255


def address_of(host: int) -> str:
    return f"10.0.0.{host}"


def _mac_of(host: int) -> str:
    return f"02:00:00:00:00:{host:02x}"


def _check(result: int) -> None:
    if result != 0:
        cause = os.strerror(ctypes.get_errno())
        raise OSError(f"cannot use network namespaces, which need root in some form: {cause}")


def _open_namespace(opened: ExitStack) -> int:
    descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    opened.callback(os.close, descriptor)
    return descriptor


@contextmanager
def _returning() -> Iterator[None]:
    """Puts this thread back in the namespace that it is in now."""
    with ExitStack() as opened:
        original = _open_namespace(opened)
        try:
            yield
        finally:
            _check(_LIBC.setns(original, _CLONE_NEWNET))


class Network:
    def __init__(self, nodes: Iterable[int], opened: ExitStack) -> None:
        self._namespaces: dict[int, int] = {}
        for host in [CLIENTS, *nodes]:
            with _returning():
                _check(_LIBC.unshare(_CLONE_NEWNET))
                self._namespaces[host] = _open_namespace(opened)
        self._ip(CLIENTS, f"link add name eth0 address {_mac_of(CLIENTS)} type bridge")
        for host, namespace in self._namespaces.items():
            if host != CLIENTS:
                path = f"/proc/{os.getpid()}/fd/{namespace}"
                peer = f"peer name eth0 address {_mac_of(host)} netns {path}"
                self._ip(CLIENTS, f"link add name node{host} type veth {peer}")
                self._ip(CLIENTS, f"link set node{host} master eth0 up")
            own_address = f"address add {address_of(host)}/24 dev eth0"
            self._ip(host, own_address, "link set lo up", "link set eth0 up")
        self.heal()

    @contextmanager
    def on(self, host: int) -> Iterator[None]:
        """Sockets, threads and processes that this thread starts meanwhile belong to `host`."""
        with _returning():
            _check(_LIBC.setns(self._namespaces[host], _CLONE_NEWNET))
            yield

    def drop(self, source: int, target: int) -> None:
        """Frames go to an address that nobody has, so unlike a route, this tells neither end."""
        self._ip(source, _neighbour(target, _NOBODY))

    def cut(self, host: int, others: Iterable[int]) -> None:
        for other in others:
            self.drop(host, other)
            self.drop(other, host)

    def heal(self) -> None:
        for host in self._namespaces:
            others = self._namespaces.keys() - {host}
            self._ip(host, *(_neighbour(other, other) for other in others))

    def _ip(self, host: int, *commands: str) -> None:
        with self.on(host):
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _neighbour(host: int, recipient: int) -> str:
    return f"neigh replace {address_of(host)} lladdr {_mac_of(recipient)} nud permanent dev eth0"
