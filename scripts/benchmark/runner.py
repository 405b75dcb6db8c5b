# SPDX-License-Identifier: GPL-2.0
"""Runs jobs in rounds. The drivers take turns, so that the host's changing load falls on both."""

import sys
from collections.abc import Sequence
from contextlib import closing

from benchmark.measures import NoFigureError
from benchmark.model import Job, Row
from benchmark.networks import Network
from benchmark.results import Results
from harness import cleanup
from harness.driver import Driver
from harness.guest import CommandError, Guest, GuestLostError
from harness.topology import Pair
from harness.workspace import Workspace

FAILURES = (CommandError, GuestLostError, NoFigureError, TimeoutError)


class Rig:
    """A guest with one driver and one network at a time. A guest that hangs is replaced."""

    def __init__(self, workspace: Workspace, counting: bool) -> None:
        self._workspace = workspace
        self._counting = counting
        self._guest: Guest | None = None
        self._kept: dict[tuple[str, Network], Pair] = {}

    def prepare(self, driver_name: str, network: Network) -> Pair:
        if (driver_name, network) not in self._kept:
            self.clear()
            if self._guest is None:
                name = "counting" if self._counting else "guest"
                self._guest = Guest(self._workspace, name, counting=self._counting)
            driver = Driver(self._guest, driver_name)
            driver.load()
            self._kept = {(driver_name, network): network(driver)}
        return self._kept[driver_name, network]

    def take_complaints(self) -> list[str]:
        try:
            return self._guest.take_complaints() if self._guest else []
        except GuestLostError:
            return []

    def clear(self) -> None:
        self._kept = {}
        try:
            if self._guest:
                cleanup.reset(self._guest)
        except (*FAILURES, RuntimeError) as error:
            print(f"Booting afresh, since cleaning up failed: {error}", file=sys.stderr)
            self.close()

    def close(self) -> None:
        if self._guest:
            self._guest.stop()
        self._guest = None


def run(workspace: Workspace, rows: list[Row], drivers: Sequence[str], rounds: int) -> Results:
    results = Results()
    for counting in False, True:
        jobs = list(dict.fromkeys(row.job for row in rows if row.job.counting == counting))
        networks = list(dict.fromkeys(job.network for job in jobs))
        with closing(Rig(workspace, counting)) as rig:
            for number in range(1, 2 if counting else rounds + 1):
                turns = drivers if number % 2 else drivers[::-1]
                for job, driver in _schedule(jobs, networks, turns):
                    outcome = _attempt(rig, job, driver, results)
                    name = next(row.name for row in rows if row.job is job)
                    print(f"round {number}  {driver:6}  {name}: {outcome}", file=sys.stderr)
    return results


def _schedule(
    jobs: list[Job], networks: list[Network], drivers: Sequence[str]
) -> list[tuple[Job, str]]:
    """Builds each network once for each driver, and keeps what is compared close in time."""
    return [
        (job, driver)
        for network in networks
        for driver in drivers
        for job in jobs
        if job.network is network and driver in job.drivers
    ]


def _attempt(rig: Rig, job: Job, driver: str, results: Results) -> str:
    try:
        figures = job.measure(rig.prepare(driver, job.network))
    except FAILURES as error:
        results.failures[job, driver].append(str(error))
        results.complaints[driver] += rig.take_complaints()
        rig.clear()
        return f"failed: {error}"
    results.figures[job, driver].append(figures)
    results.complaints[driver] += rig.take_complaints()
    return ", ".join(f"{name} {value:g}" for name, value in figures.items())
