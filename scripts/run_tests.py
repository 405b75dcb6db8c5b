# SPDX-License-Identifier: GPL-2.0
"""Runs the tests of cargo and of pytest, and ends with one count for both."""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from harness.workspace import CHECKOUT, KERNELS

# Each may have two guests, and the largest test fills 2 GiB.
MAX_WORKERS = 4
TESTS = CHECKOUT / "scripts/tests"


@dataclass
class Count:
    passed: int = 0
    failed: int = 0


@dataclass(eq=False)
class Outcomes:
    """A pytest plugin. A test that passes and then fails in its teardown counts once, as failed."""

    passed: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed.add(report.nodeid)
        elif report.passed and report.when == "call":
            self.passed.add(report.nodeid)


def count(passed: int, failed: int, status: int) -> Count:
    """A runner that fails with no failed test (a build error, no such test) is one failure."""
    return Count(passed, failed or int(status != 0))


def run_host_tests() -> Count:
    command = [str(CHECKOUT / "scripts/workbench/cargo"), "test", "--workspace", "--no-fail-fast"]
    passed = failed = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as cargo:
        for line in cargo.stdout or ():
            print(line, end="", flush=True)
            if result := re.match(r"test result: \w+\. (\d+) passed; (\d+) failed", line):
                passed += int(result[1])
                failed += int(result[2])
    return count(passed, failed, cargo.returncode)


def smoke_set() -> list[str]:
    """In one process, and so in one guest. pytest fails if one of them no longer exists."""
    lines = (TESTS / "smoke.txt").read_text().splitlines()
    return [f"{TESTS}/{line}" for line in lines if line and not line.startswith("#")]


def whole_suite(long: bool) -> list[str]:
    # A guest waits half the time, so each core gets one. A file's tests share their network.
    workers = ["-n", "auto", f"--maxprocesses={MAX_WORKERS}", "--dist=loadfile"]
    return [str(TESTS), "-m", "long" if long else "not long", *workers]


def run_guest_tests(kernel: str, name: str, selection: list[str]) -> Count:
    outcomes = Outcomes()
    arguments = [*selection, "-v", f"--kernel={kernel}", "-k", name]
    status = pytest.main(arguments, plugins=[outcomes])
    return count(len(outcomes.passed - outcomes.failed), len(outcomes.failed), status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="", help="picks guest tests, like pytest -k")
    parser.add_argument("--host", action="store_true", help="run the host tests first")
    sets = parser.add_mutually_exclusive_group()
    sets.add_argument("--long", action="store_true", help="run the tests marked long instead")
    sets.add_argument("--smoke", action="store_true", help="run only those of tests/smoke.txt")
    parser.add_argument("--kernel", choices=KERNELS, default="stock")
    arguments = parser.parse_args()

    host = run_host_tests() if arguments.host else Count()
    selection = smoke_set() if arguments.smoke else whole_suite(arguments.long)
    guest = run_guest_tests(arguments.kernel, arguments.name, selection)
    failed = host.failed + guest.failed
    print(f"{host.passed + guest.passed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
