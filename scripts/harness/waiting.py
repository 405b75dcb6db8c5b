# SPDX-License-Identifier: GPL-2.0
"""Waiting for what happens in the background."""

import time
from collections.abc import Callable

# Tells a hang from a slow run, even on the debug kernel of a busy host. It measures nothing.
HANG_SECONDS = 300.0


def wait_until[T](probe: Callable[[], T | None], what: str, timeout: float = HANG_SECONDS) -> T:
    """Returns the first true value of `probe`, or raises TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.05)
    return value
