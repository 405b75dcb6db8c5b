# SPDX-License-Identifier: GPL-2.0
"""Keeps one network up for a run of tests, since building it takes longer than most cases do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from harness import cleanup
from harness.driver import Driver
from harness.pool import GuestPool
from harness.topology import Pair


@dataclass(frozen=True)
class Layout:
    build: Callable[[Driver], Pair]
    module_parameters: str = ""


class SharedNetwork:
    """For a file none of whose tests takes the `guest` fixture, which expects an empty guest."""

    def __init__(self, pool: GuestPool, driver_name: str) -> None:
        self._pool = pool
        self._driver_name = driver_name
        self._kept: dict[Layout, Pair] = {}

    @contextmanager
    def use(self, layout: Layout, keep: bool = True) -> Iterator[Pair]:
        """Only a test that passes hands the network on. Any other is cleaned up as usual."""
        if layout.module_parameters and self._driver_name != "softib":
            pytest.skip("rdma_rxe does not have softib's parameters")
        guest = self._pool.main()
        kept, self._kept = self._kept, {}
        if (pair := kept.get(layout)) is None:
            cleanup.reset(guest)
            driver = self._pool.driver(guest, self._driver_name)
            driver.load(layout.module_parameters)
            pair = layout.build(driver)

        yield pair

        if complaints := guest.take_complaints():
            guest.stop()
            pytest.fail("\n".join(["the kernel complained:", *complaints]), pytrace=False)
        if keep:
            self._kept = {layout: pair}
            # The pool cleans up only the guests that are on loan when a test ends.
            self._pool.take_back()

    def close(self) -> None:
        if not self._kept:
            return
        self._pool.main()
        faults = self._pool.inspect()
        self._pool.take_back()
        if faults:
            pytest.fail("\n".join(faults), pytrace=False)
