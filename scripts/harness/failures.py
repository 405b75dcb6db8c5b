# SPDX-License-Identifier: GPL-2.0
"""Runs `softibctl why` and `softibctl check`, and the programs whose mistakes they explain."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.cases import Case
from harness.guest import Guest
from harness.topology import Pair

type Failure = dict[str, Any]

TRACEFS = "/sys/kernel/tracing"


def json_lines(output: str) -> list[Failure]:
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def reasons_in(failures: list[Failure]) -> set[str]:
    """Those of the failures, and of their causes."""
    ends = (end for each in failures for end in (each, each["cause"]) if end)
    return {end["reason"] for end in ends}


def why(guest: Guest, arguments: str = "", prefix: str = "") -> list[Failure]:
    return json_lines(guest.run(f"{prefix} softibctl why --json {arguments}").output)


class Since:
    """The failures from now on. The log lasts as long as the module is loaded."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._start = guest.run("date -u +%FT%T.%6NZ").output.strip()

    def why(self, arguments: str = "") -> list[Failure]:
        return [each for each in why(self._guest, arguments) if each["time"] > self._start]


def has_tracing(guest: Guest) -> bool:
    return "tracefs" in guest.read("/proc/filesystems")


@contextmanager
def tracing(guest: Guest) -> Iterator[list[str]]:
    """Traces failures and freed drops. The list has the trace's lines when the block has ended."""
    folder, events = f"{TRACEFS}/instances/test", "softib:softib_failure skb:kfree_skb"
    guest.run(f"mountpoint -q {TRACEFS} || mount -t tracefs none {TRACEFS}")
    guest.run(f"mkdir {folder}; echo {events} > {folder}/set_event")
    lines: list[str] = []
    with guest.finally_run(f"rmdir {folder}"):
        yield lines
        lines += guest.read(f"{folder}/trace").splitlines()


@contextmanager
def seen_by_dropwatch(guest: Guest, reason: str) -> Iterator[None]:
    """Requires that softib frees an skb as a drop whenever it drops a packet for `reason`.

    On a kernel without tracing there is nothing to see.
    """
    if not has_tracing(guest):
        yield
        return
    with tracing(guest) as lines:
        yield
    unseen, waiting = 0, set()
    for line in lines:
        cpu = line.partition("] ")[0].rpartition("[")[2]
        if "softib_failure" in line:
            unseen += cpu in waiting
            waiting.discard(cpu)
            if f"({reason}) effect=dropped" in line:
                waiting.add(cpu)
        elif "[softib]" in line:
            waiting.discard(cpu)
    trace = "\n".join(lines[-20:])
    if unseen or waiting or not any(f"({reason}) effect=dropped" in line for line in lines):
        raise AssertionError(f"dropwatch has missed a drop for {reason}:\n{trace}")


def command(case: Case, pair: Pair, wrong: bool = True) -> str:
    a, b = (end.host_option() for end in pair.ends)
    return f"check-{case.program} {case.name} a={a} b={b} wrong={int(wrong)}"


@dataclass(frozen=True)
class Checked:
    status: int
    findings: list[Failure]
    summary: dict[str, int]
    output: str


def check(guest: Guest, program: str, options: str = "") -> Checked:
    """The program's own status is hidden unless it fails, so that 1 always means a finding."""
    result = guest.run(
        f"softibctl check --json {options} -- sh -c '{program} || exit 9'", check=False
    )
    *findings, summary = json_lines(result.output)
    return Checked(result.status, findings, summary, result.output)


@dataclass
class Watched:
    """It is filled in when the check has ended."""

    findings: list[Failure] = field(default_factory=list)
    qps: int = 0


@contextmanager
def checking_all(guest: Guest, options: str = "") -> Iterator[Watched]:
    """Checks every program and kernel client during the block."""
    process = guest.start(f"softibctl check --json --all --kernel {options}")
    process.wait_for_output("Checking")
    checked = Watched()
    yield checked
    process.kill(signal.SIGINT)
    *shown, summary = json_lines(process.wait(check=False).output)
    checked.findings, checked.qps = shown, summary["qps"]
