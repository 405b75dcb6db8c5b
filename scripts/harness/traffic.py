# SPDX-License-Identifier: GPL-2.0
"""Shows from a link's counters that it carried an application's data."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from harness.endpoint import Endpoint


class Traffic(Counter[str]):
    """How much each counter has grown. `sent` and `received` are bytes, from BTH to ICRC."""

    @property
    def sent(self) -> int:
        return self["sent_bytes"]

    @property
    def received(self) -> int:
        return self["rcvd_bytes"]


@contextmanager
def measure(end: Endpoint) -> Iterator[Traffic]:
    """The `Traffic` of the link during the block, filled in when that ends."""
    grown, before = Traffic(), end.counters()
    yield grown
    grown.update({name: count - before[name] for name, count in end.counters().items()})
