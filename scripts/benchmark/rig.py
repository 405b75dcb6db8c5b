# SPDX-License-Identifier: GPL-2.0
"""The guests of one network, with one driver at a time. They are replaced if one hangs."""

import contextlib
import sys
from collections import defaultdict

from benchmark.networks import Network, TwoGuests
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
        self._guests: list[Guest] = []
        self._drivers: list[Driver] = []
        self._kept: dict[tuple[str, Network], Pair] = {}

    def prepare(self, driver_name: str, network: Network) -> Pair:
        if (driver_name, network) not in self._kept:
            self.clear()
            if isinstance(network, TwoGuests):
                pair = network.build(*self._load(driver_name, guests=2))
            else:
                pair = network(*self._load(driver_name, guests=1))
            self._kept = {(driver_name, network): pair}
        return self._kept[driver_name, network]

    def clear(self) -> None:
        """Removes the network and the driver."""
        self._kept = {}
        for driver in self._drivers:
            try:
                cleanup.reset(driver.guest)
                driver.unload()
            except (CommandError, GuestLostError, RuntimeError, TimeoutError) as error:
                self.complaints[driver.name].append(f"cleaning up failed: {error}")
                print(f"Booting afresh, since cleaning up failed: {error}", file=sys.stderr)
                self.close()
                return
        self._release_drivers()

    def close(self) -> None:
        """Stops the guests. `prepare` would boot others."""
        self._kept = {}
        self._release_drivers()
        while self._guests:
            self._guests.pop().stop()

    def _load(self, driver_name: str, guests: int) -> list[Driver]:
        if not self._guests:
            name = "counting" if self._counting else "guest"
            options = Options(counting=self._counting)
            self._guests.append(Guest(self._workspace, name, options=options))
        if len(self._guests) < guests:
            self._guests.append(Guest(self._workspace, "peer", cabled_to=self._guests[0]))
        while len(self._guests) > guests:
            self._guests.pop().stop()
        self._drivers = [Driver(guest, driver_name) for guest in self._guests]
        for driver in self._drivers:
            driver.load()
        return self._drivers

    def _release_drivers(self) -> None:
        for driver in self._drivers:
            with contextlib.suppress(GuestLostError):
                self.complaints[driver.name] += driver.guest.take_complaints()
        self._drivers = []
