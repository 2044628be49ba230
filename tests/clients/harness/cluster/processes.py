"""Runs each actor in a process of its own.

librdkafka now and then crashes when a broker leaves the cluster's metadata. That says nothing of
the broker, and to the history it is one more client that was killed, so the actor starts again.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.cluster.actors import Actor

# More would suggest that something the broker says is the cause.
_MAX_CRASHES = 2
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)
_COMMAND = ["setpriv", "--pdeathsig", "KILL", sys.executable, "-m", "harness.cluster.processes"]


class ActorProcess:
    """Keeps `actor` and its history up to date with what its copy in the process does."""

    def __init__(self, actor: Actor) -> None:
        self.failure: str | None = None
        self._actor = actor
        self._blank = pickle.dumps(actor)
        self._is_stopping = False
        self._changing = threading.Lock()
        self._spawn()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()

    def is_alive(self) -> bool:
        return self._watcher.is_alive()

    def stop(self) -> None:
        with self._changing, suppress(BrokenPipeError):
            self._is_stopping = True
            assert self._process.stdin
            self._process.stdin.close()

    def send_signal(self, number: signal.Signals) -> None:
        with self._changing:
            self._process.send_signal(number)

    def print_stacks(self) -> None:
        self.send_signal(signal.SIGUSR1)

    def kill(self) -> None:
        while self.is_alive():
            self.send_signal(signal.SIGKILL)
            self._watcher.join(0.1)
        self.stop()

    def _spawn(self) -> None:
        suite, pipe = Path(__file__).parents[2], subprocess.PIPE
        self._process = subprocess.Popen(_COMMAND, cwd=suite, stdin=pipe, stdout=pipe)
        assert self._process.stdin
        self._process.stdin.write(self._blank)
        self._process.stdin.flush()
        if self._is_stopping:
            self._process.stdin.close()

    def _watch(self) -> None:
        for _ in range(_MAX_CRASHES):
            if -(status := self._follow()) not in _CRASH_SIGNALS:
                break
            print(f"{self._actor.name} crashed with signal {-status}, and starts again")
            self._actor.forget_progress()
            with self._changing:
                self._spawn()
        else:
            status = self._follow()
        if status != 0:
            self.failure = f"{self._actor.name} ended with status {status}; see standard error"

    def _follow(self) -> int:
        assert self._process.stdout
        with self._process.stdout as reports, suppress(EOFError, pickle.UnpicklingError):
            while True:
                method, arguments = pickle.load(reports)
                getattr(self._actor, method)(*arguments)
        return self._process.wait()


def _reporter() -> Callable[..., None]:
    """A report is in the pipe before the actor goes on, so a crash loses none."""
    writing = threading.Lock()

    def report(method: str, *arguments: object) -> None:
        with writing:
            sys.stdout.buffer.write(pickle.dumps((method, arguments)))
            sys.stdout.buffer.flush()

    return report


def _main() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    actor: Actor = pickle.load(sys.stdin.buffer)
    stop = threading.Event()

    def stop_when_input_ends() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=stop_when_input_ends, daemon=True).start()
    actor.run_reporting(_reporter(), stop)
    # Without destroying the clients, which can hang.
    os._exit(0)


if __name__ == "__main__":
    _main()
