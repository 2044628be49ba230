"""The system calls for namespaces and mounts, which Python 3.11 lacks."""

import ctypes
import os
from pathlib import Path

NEW_MOUNTS = 0x0002_0000
NEW_HOSTNAME = 0x0400_0000
NEW_NETWORK = 0x4000_0000

_READ_ONLY = 0x1
_REMOUNT = 0x20
_BIND = 0x1000
_RECURSIVE = 0x4000
_LIBC = ctypes.CDLL(None, use_errno=True)


def unshare(namespaces: int) -> None:
    """Moves only the calling thread, and what it starts from now on."""
    _check(_LIBC.unshare(namespaces), "unshare")


def mount(kind: str, target: Path, options: str = "") -> None:
    result = _LIBC.mount(kind.encode(), bytes(target), kind.encode(), 0, options.encode())
    _check(result, f"mount {kind} at {target}")


def bind(source: Path, target: Path) -> None:
    """Makes the target first, if it is missing."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            target.mkdir()
        else:
            target.touch()
    result = _LIBC.mount(bytes(source), bytes(target), None, _BIND | _RECURSIVE, None)
    _check(result, f"bind {source} to {target}")


def make_read_only(target: Path) -> None:
    result = _LIBC.mount(None, bytes(target), None, _REMOUNT | _BIND | _READ_ONLY, None)
    _check(result, f"make {target} read-only")


def _check(result: int, action: str) -> None:
    if result != 0:
        raise OSError(f"cannot {action}: {os.strerror(ctypes.get_errno())}")
