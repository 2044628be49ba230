"""A published port, in the place of a container engine's or kube-proxy's rules."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

Address = tuple[str, int]


@contextmanager
def forwarding(source: Address, target: Address) -> Iterator[None]:
    with socket.create_server(source) as listener:
        accepting = threading.Thread(target=_accept, args=(listener, target))
        accepting.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            accepting.join()


def _accept(listener: socket.socket, target: Address) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            threading.Thread(target=_relay, args=(client, target), daemon=True).start()


def _relay(client: socket.socket, target: Address) -> None:
    with suppress(OSError), client, socket.create_connection(target) as server:
        answering = threading.Thread(target=_copy, args=(server, client), daemon=True)
        answering.start()
        _copy(client, server)
        answering.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
