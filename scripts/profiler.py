# SPDX-License-Identifier: GPL-2.0
"""Shows where one row of the benchmark spends its time, by kernel symbol and by line of softib.

In a row that counts instructions, the samples are instructions too.
"""

import argparse
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmark import build, rows, samples
from benchmark.measures import Figures
from benchmark.model import BOTH
from benchmark.rig import Rig
from harness.workspace import Workspace, built_module

# Primes, so as not to fall in step with the work. An interrupt is dear under emulation.
PERIOD_INSTRUCTIONS = 20_011
PERIOD_NS = 1_000_003
LONGEST_NAME = 150


def show(title: str, counts: Counter[str], total: int, figures: Figures, top: int) -> None:
    print(f"\n{title}")
    for name, count in counts.most_common(top):
        share = count / total
        each = f"{share * figures['instructions']:9,.0f}" if "instructions" in figures else ""
        print(f"{share:7.2%}{each}  {name[:LONGEST_NAME]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", required=True, help="a regular expression for the row's name")
    parser.add_argument("--driver", choices=BOTH, default="softib")
    parser.add_argument("--module", type=Path, default=built_module("stock"))
    parser.add_argument("--top", type=int, default=40, help="the length of each list")
    arguments = parser.parse_args()
    chosen = rows.matching(arguments.row)
    if len({row.job for row in chosen}) != 1:
        parser.error(f"pick one of these rows:{rows.listing(chosen or rows.ROWS)}")
    row, job = chosen[0], chosen[0].job

    with (
        Workspace(module=arguments.module) as workspace,
        closing(Rig(workspace, job.counting)) as rig,
    ):
        build.install_programs(workspace)
        pair = rig.prepare(arguments.driver, job.network)
        guest = pair.left.guest
        recorder = samples.Recorder(guest, PERIOD_INSTRUCTIONS if job.counting else PERIOD_NS)
        figures = job.measure(pair)
        taken = recorder.finish(workspace.logs / "perf.data")
        table = samples.SymbolTable.of(guest, workspace.logs / "kallsyms")
        if job.counting:
            taken = [
                each for each in taken if figures["began"] <= each.nanoseconds <= figures["ended"]
            ]
            # Sampling costs instructions of its own, so the shares are of a run without it.
            figures = job.measure(pair)

        found = [(table.find(each.address), each.address) for each in taken]
        places = Counter(
            (symbol.name, address - symbol.address)
            for symbol, address in found
            if symbol.module == "[softib]"
        )
        lines = samples.source_lines(workspace.module, places)

    mangled = Counter(f"{symbol.name} {symbol.module}".rstrip() for symbol, _ in found)
    symbols: Counter[str] = Counter()
    for name, count in zip(samples.demangle(mangled), mangled.values(), strict=True):
        symbols[name] += count

    print(f"{row.name}: {figures[row.figure] * row.scale:,.1f} {row.unit}, {len(taken)} samples")
    show("By symbol", symbols, len(taken), figures, arguments.top)
    if lines:
        title = f"Within softib ({lines.total() / len(taken):.1%}), by line"
        show(title, lines, len(taken), figures, arguments.top)


if __name__ == "__main__":
    main()
