# SPDX-License-Identifier: GPL-2.0
"""Measures softib beside rdma_rxe and the machine's limits, and holds it against its targets."""

import argparse
import sys
from pathlib import Path

from benchmark import build, chart, rows, runner, tables
from benchmark.model import BOTH
from harness.workspace import BUILD, Workspace, built_module
from softib_run.host import kvm_obstacle

OUTPUT = BUILD / "bench"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression for the rows' names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--driver", choices=BOTH, help="measure only this one")
    parser.add_argument("--module", type=Path, default=built_module("stock"))
    arguments = parser.parse_args()
    chosen = rows.with_limits(rows.matching(arguments.rows))
    if not chosen:
        parser.error(f"no row matches; the rows are:{rows.listing(rows.ROWS)}")
    if arguments.rounds < 1:
        parser.error("there must be at least one round")
    drivers = [arguments.driver] if arguments.driver else BOTH

    with Workspace(module=arguments.module) as workspace:
        build.install_programs(workspace)
        results = runner.run(workspace, chosen, drivers, arguments.rounds)

    release = Path("/kernel/stock/include/config/kernel.release").read_text().strip()
    report = (
        f"Linux {release} on two CPUs, {'emulated' if kvm_obstacle() else 'with KVM'}."
        f" Rounds: {arguments.rounds}.\n"
        "Each figure is the median (and range); the ratio is softib / rdma_rxe.\n\n"
        f"{tables.markdown(results, chosen)}\n"
    )
    print(f"\n{report}")
    OUTPUT.mkdir(exist_ok=True)
    (OUTPUT / "results.md").write_text(report)
    (OUTPUT / "ratios.svg").unlink(missing_ok=True)
    if drawing := chart.svg(results, chosen):
        (OUTPUT / "ratios.svg").write_text(drawing)
    print(f"Saved in .build/bench; the logs are in .build/runs/{workspace.logs.name}.")
    if results.softib_has_faults:
        sys.exit("softib failed a run, or the kernel complained with it loaded.")


if __name__ == "__main__":
    main()
