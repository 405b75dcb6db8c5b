# SPDX-License-Identifier: GPL-2.0
"""Finds and runs the named cases of the C programs in scripts/tests/programs."""

import re
from dataclasses import dataclass

import pytest

from harness.guest import Guest
from harness.topology import Pair
from harness.workspace import CHECKOUT

SOURCES = CHECKOUT / "scripts/tests/programs"

# The programs have a limit of their own on every wait, and say what they were waiting for.
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Case:
    program: str
    name: str

    def run(self, guest: Guest, **options: object) -> None:
        arguments = [f"{name}={value}" for name, value in options.items()]
        command = [f"check-{self.program}", self.name, *arguments]
        result = guest.run(command, timeout=TIMEOUT_SECONDS, check=False)
        if result.status != 0:
            pytest.fail(f"status {result.status}:\n{result.output}", pytrace=False)

    def run_between(self, pair: Pair, ip_version: int = 4, **options: object) -> None:
        """The left end is the program's host A, and the right end its host B."""
        a, b = (
            f"{end.netns},{end.netdev},{end.link},{end.address(ip_version)}" for end in pair.ends
        )
        self.run(pair.left.guest, a=a, b=b, **options)


def _cases_of(program: str) -> list[Case]:
    source = (SOURCES / f"{program}.c").read_text()
    names = re.findall(r"^(?:TEST|ISOLATED)_CASE\((\w+)\)", source, re.MULTILINE)
    if not names:
        raise ValueError(f"{program}.c has no cases")
    return [Case(program, name) for name in names]


def each_case(*programs: str) -> pytest.MarkDecorator:
    """Runs a test once for each case of each PROGRAM.c, which it gets as `case`."""
    cases = [case for program in programs for case in _cases_of(program)]
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.program}.{case.name}")
