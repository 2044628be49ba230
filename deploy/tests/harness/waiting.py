"""Waiting for a condition, with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_MAX_PAUSE_SECONDS = 0.5


def wait_until(what: str, check: Callable[[], T | None], seconds: float = 90) -> T:
    """Returns the first true result of `check`. An assertion that fails in it means "not yet"."""
    deadline = time.monotonic() + seconds
    pause = 0.05
    while True:
        cause = None
        try:
            if result := check():
                return result
        except AssertionError as failure:
            cause = failure
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s in vain until {what}") from cause
        time.sleep(pause)
        pause = min(pause * 1.5, _MAX_PAUSE_SECONDS)
