# SPDX-License-Identifier: GPL-2.0
"""Samples a guest with perf, and names the functions that the samples fell in."""

import signal
import subprocess
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.guest import Guest
from harness.waiting import wait_until

DATA = "/tmp/perf.data"
KERNEL_START = 1 << 63


@dataclass(frozen=True)
class Sample:
    nanoseconds: float
    address: int


@dataclass(frozen=True, order=True)
class Symbol:
    address: int
    name: str
    module: str


USER_SPACE = Symbol(0, "(user space)", "")


class Recorder:
    """Samples every CPU by its clock, which needs no performance counters."""

    def __init__(self, guest: Guest, period_ns: int) -> None:
        self._guest = guest
        guest.write("/proc/sys/kernel/perf_cpu_time_max_percent", "0")
        self._perf = guest.start(
            f"perf record --all-cpus --event cpu-clock --count {period_ns} --clockid monotonic"
            f" --mmap-pages 16M --no-buildid --no-bpf-event --synth no --output {DATA}"
            " -- sh -c 'echo sampling; exec sleep infinity'"
        )
        wait_until(lambda: self._perf.poll() or "sampling" in self._perf.output, "perf to start")
        self._perf.require_running()

    def finish(self, copy: Path) -> list[Sample]:
        self._perf.kill(signal.SIGINT)
        self._perf.wait(check=False)
        copy.write_bytes(self._guest.read_bytes(DATA))
        lines = _output("perf", "script", "--input", copy, "--ns", "--fields", "time,ip")
        fields = (line.split(":") for line in lines.splitlines())
        return [Sample(float(seconds) * 1e9, int(address, 16)) for seconds, address in fields]


class SymbolTable:
    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self._symbols = sorted(symbols)
        self._addresses = [symbol.address for symbol in self._symbols]

    @classmethod
    def of(cls, guest: Guest, copy: Path) -> Self:
        copy.write_bytes(guest.read_bytes("/proc/kallsyms"))
        return cls(
            Symbol(int(address, 16), name, "".join(module))
            for address, kind, name, *module in map(str.split, copy.read_text().splitlines())
            if kind in "tTwW"
        )

    def find(self, address: int) -> Symbol:
        if address < KERNEL_START:
            return USER_SPACE
        return self._symbols[bisect_right(self._addresses, address) - 1]


def demangle(names: Iterable[str]) -> list[str]:
    return _output("llvm-cxxfilt", lines=names).splitlines()


def source_lines(module: Path, places: Counter[tuple[str, int]]) -> Counter[str]:
    """Moves counts from (symbol, offset) to the innermost line of the project's own source.

    Most of Rust is inlined, so a symbol alone says little.
    """
    rows = map(str.split, _output("nm", "--defined-only", module).splitlines())
    starts = {name: int(address, 16) for address, _, name in rows}
    addresses = (hex(starts[name] + offset) for name, offset in places)
    stacks = _output("llvm-symbolizer", f"--obj={module}", lines=addresses).split("\n\n")
    counts: Counter[str] = Counter()
    for stack, count in zip(stacks, places.values(), strict=False):
        lines = stack.splitlines()
        frames = list(zip(lines[::2], lines[1::2], strict=True))
        function, place = next((each for each in frames if _is_ours(each[1])), frames[-1])
        counts[f"{place.rpartition('rust/')[2].rpartition(':')[0]}  {function}"] += count
    return counts


def _is_ours(path: str) -> bool:
    return any(f"rust/{layer}/" in path for layer in ("driver", "proto", "sys"))


def _output(*command: str | Path, lines: Iterable[str] = ()) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
