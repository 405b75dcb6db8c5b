# SPDX-License-Identifier: GPL-2.0
"""Shows from a link's counters that it carried an application's data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.endpoint import Endpoint


@dataclass
class Traffic:
    """In bytes, from BTH to ICRC."""

    sent: int = 0
    received: int = 0


@contextmanager
def measure(end: Endpoint) -> Iterator[Traffic]:
    """The `Traffic` of the link during the block, filled in when that ends."""
    traffic, before = Traffic(), end.counters()
    yield traffic
    after = end.counters()
    traffic.sent = after["sent_bytes"] - before["sent_bytes"]
    traffic.received = after["rcvd_bytes"] - before["rcvd_bytes"]
