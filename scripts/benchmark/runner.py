# SPDX-License-Identifier: GPL-2.0
"""Runs jobs in rounds. The drivers take turns, so that the host's changing load falls on both."""

import sys
from collections.abc import Sequence
from contextlib import closing

from benchmark.measures import Figures, NoClockError, NoFigureError
from benchmark.model import Job, Row
from benchmark.networks import Network
from benchmark.results import Results
from benchmark.rig import Rig
from harness.guest import CommandError, GuestLostError
from harness.workspace import Workspace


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
        for driver, complaints in rig.complaints.items():
            results.complaints[driver] += complaints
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


def _measure(rig: Rig, job: Job, driver: str) -> Figures:
    try:
        return job.measure(rig.prepare(driver, job.network))
    except NoClockError:
        rig.clear()
        return job.measure(rig.prepare(driver, job.network))


def _attempt(rig: Rig, job: Job, driver: str, results: Results) -> str:
    try:
        figures = _measure(rig, job, driver)
    except (CommandError, GuestLostError, NoFigureError, TimeoutError) as error:
        results.failures[job, driver].append(str(error))
        if isinstance(error, GuestLostError | TimeoutError):
            rig.close()
        else:
            rig.clear()
        return f"failed: {error}"
    results.figures[job, driver].append(figures)
    return ", ".join(f"{name} {value:g}" for name, value in figures.items())
