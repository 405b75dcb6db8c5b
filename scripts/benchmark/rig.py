# SPDX-License-Identifier: GPL-2.0
"""A guest with one driver and one network at a time, which is replaced if it hangs."""

import contextlib
import sys
from collections import defaultdict

from benchmark.networks import Network
from harness import cleanup
from harness.driver import Driver
from harness.guest import CommandError, Guest, GuestLostError
from harness.hardware import Options
from harness.topology import Pair
from harness.workspace import Workspace


class Rig:
    def __init__(self, workspace: Workspace, counting: bool) -> None:
        self.complaints: dict[str, list[str]] = defaultdict(list)
        """The kernel's warnings, by the driver that was loaded. Complete after `close`."""
        self._workspace = workspace
        self._counting = counting
        self._guest: Guest | None = None
        self._driver: Driver | None = None
        self._kept: dict[tuple[str, Network], Pair] = {}

    def prepare(self, driver_name: str, network: Network) -> Pair:
        if (driver_name, network) not in self._kept:
            self.clear()
            if self._guest is None:
                name = "counting" if self._counting else "guest"
                self._guest = Guest(self._workspace, name, options=Options(counting=self._counting))
            self._driver = Driver(self._guest, driver_name)
            self._driver.load()
            self._kept = {(driver_name, network): network(self._driver)}
        return self._kept[driver_name, network]

    def clear(self) -> None:
        """Removes the network and the driver."""
        self._kept = {}
        if self._driver is None:
            return
        try:
            cleanup.reset(self._driver.guest)
            self._driver.unload()
        except (CommandError, GuestLostError, RuntimeError, TimeoutError) as error:
            self.complaints[self._driver.name].append(f"cleaning up failed: {error}")
            print(f"Booting afresh, since cleaning up failed: {error}", file=sys.stderr)
            self.close()
        self._release_driver()

    def close(self) -> None:
        """Stops the guest. `prepare` would boot another."""
        self._kept = {}
        self._release_driver()
        if self._guest:
            self._guest.stop()
        self._guest = None

    def _release_driver(self) -> None:
        if self._driver:
            with contextlib.suppress(GuestLostError):
                self.complaints[self._driver.name] += self._driver.guest.take_complaints()
        self._driver = None
