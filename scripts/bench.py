# SPDX-License-Identifier: GPL-2.0
"""Measures softib beside rdma_rxe in one boot, between two namespaces over a veth at MTU 1500.

The drivers take turns, so that a change in the host's load falls on both.
"""

import argparse
import math
import re
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness import cleanup, perftest_report, tools, topology
from harness.driver import Driver
from harness.guest import Guest
from harness.machine import kvm_works
from harness.workspace import Workspace, built_module


@dataclass(frozen=True)
class Row:
    name: str
    command: str
    """Rows with the same command share its runs."""
    column: str
    unit: str
    scale: float = 1


# Three seconds are measured, after one to warm up.
TIMED = "-D 5 -f 1"
BANDWIDTH = "BW average[MiB/sec]"
LATENCY = "ib_send_lat -s 64 -n 5000"

ROWS = (
    Row("64 KiB WRITE bandwidth", f"ib_write_bw -s 65536 {TIMED}", BANDWIDTH, "MiB/s"),
    Row("64 KiB SEND bandwidth", f"ib_send_bw -s 65536 {TIMED}", BANDWIDTH, "MiB/s"),
    Row("64 KiB READ bandwidth", f"ib_read_bw -s 65536 {TIMED}", BANDWIDTH, "MiB/s"),
    Row("64-byte WRITE rate", f"ib_write_bw -s 64 {TIMED}", "MsgRate[Mpps]", "1000/s", 1000),
    Row("64-byte SEND latency, median", LATENCY, "t_typical[usec]", "µs"),
    Row("64-byte SEND latency, p99", LATENCY, "99% percentile[usec]", "µs"),
)

type Samples = dict[tuple[Row, str], list[float]]


def measure(driver: Driver, rows: list[Row]) -> dict[Row, float]:
    driver.load()
    pair = topology.veth_pair(driver)
    reports = {}
    for command in dict.fromkeys(row.command for row in rows):
        (reports[command],) = perftest_report.parse(tools.perftest(*pair.ends, command).wait())
    cleanup.reset(driver.guest)
    return {row: reports[row.command][row.column] * row.scale for row in rows}


def collect(guest: Guest, rows: list[Row], rounds: int) -> Samples:
    samples: Samples = defaultdict(list)
    drivers = [Driver(guest, "softib"), Driver(guest, "rxe")]
    for number in range(1, rounds + 1):
        for driver in drivers:
            values = measure(driver, rows)
            figures = "  ".join(f"{value:.1f}" for value in values.values())
            print(f"round {number}/{rounds}  {driver.module:8}  {figures}", file=sys.stderr)
            for row, value in values.items():
                # perftest prints 0 or inf when a busy host upsets its estimate of the clock.
                if 0 < value < math.inf:
                    samples[row, driver.name].append(value)
        drivers.reverse()
    return samples


def summary(values: list[float], rounds: int) -> str:
    if not values:
        return "no valid round"
    text = f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"
    return text if len(values) == rounds else f"{text}, {len(values)} valid"


def table(samples: Samples, rows: list[Row], rounds: int) -> str:
    """In Markdown, ready for the documentation."""
    lines = [["Work", "Unit", "softib", "rdma_rxe", "Ratio"]]
    for row in rows:
        ours, theirs = samples[row, "softib"], samples[row, "rxe"]
        ratio = ""
        if ours and theirs:
            ratio = f"{statistics.median(ours) / statistics.median(theirs):.2f}x"
        lines.append([row.name, row.unit, summary(ours, rounds), summary(theirs, rounds), ratio])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression for the rows' names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--module", type=Path, default=built_module("stock"))
    arguments = parser.parse_args()
    rows = [row for row in ROWS if re.search(arguments.rows, row.name, re.IGNORECASE)]
    if not rows:
        parser.error("no row matches; the rows are: " + "; ".join(row.name for row in ROWS))
    if arguments.rounds < 1:
        parser.error("there must be at least one round")

    with Workspace(module=arguments.module) as workspace, Guest(workspace) as guest:
        release = guest.read("/proc/sys/kernel/osrelease")
        samples = collect(guest, rows, arguments.rounds)
        complaints = guest.take_complaints()

    print(f"\nLinux {release} on two CPUs, {'with KVM' if kvm_works() else 'emulated'}.")
    print(f"The median (and range) of {arguments.rounds} rounds; the ratio is softib / rdma_rxe.\n")
    print(table(samples, rows, arguments.rounds))
    if complaints:
        sys.exit("\n".join(["The kernel complained:", *complaints]))


if __name__ == "__main__":
    main()
