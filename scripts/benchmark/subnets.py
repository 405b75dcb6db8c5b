# SPDX-License-Identifier: GPL-2.0
"""The time and memory that large fabrics take."""

import re
import time

from benchmark.measures import Figures, NoFigureError
from harness.fabric import NET_FILE, Fabric
from harness.guest import Guest
from harness.topology import Pair

LARGE_TREE = "fat-tree --leaves 64 --spines 32 --adapters-per-switch 32"
IBSIM = "stdbuf -oL ibsim --no-console --start -N 4096 -P 16384"
TIMEOUT_SECONDS = 1200


def _seconds(guest: Guest, command: str) -> float:
    started = time.monotonic()
    guest.run(command, timeout=TIMEOUT_SECONDS)
    return time.monotonic() - started


def _bring_up(guest: Guest, wrapper: str) -> float:
    folder = guest.run("mktemp -d").output.strip()
    seconds = _seconds(
        guest,
        f"env OSM_CACHE_DIR={folder} OSM_TMP_DIR={folder} {wrapper} opensm --once"
        f" --timeout 5000 --log_file {folder}/log",
    )
    if "SUBNET UP" not in (log := guest.read(f"{folder}/log")) or " ERR " in log:
        raise NoFigureError(f"OpenSM did not bring the subnet up cleanly:\n{log[-2000:]}")
    return seconds


def opensm_beside_ibsim(pair: Pair) -> Figures:
    fabric = Fabric(pair.left.driver)
    fabric.control(f"generate {LARGE_TREE} > {NET_FILE}")
    with fabric.guest.finally_run("softibctl fabric clear"):
        fabric.control(f"load {NET_FILE} --hcas 1")
        softib = _bring_up(fabric.guest, "")

    simulator = fabric.guest.start(f"{IBSIM} {NET_FILE}")
    simulator.wait_for_output("Network simulator ready")
    ibsim = _bring_up(fabric.guest, "SIM_HOST=hca0 ibsim-run")
    simulator.kill()
    simulator.wait(check=False)
    return {"softib": softib, "ibsim": ibsim, "ratio": softib / ibsim}


def _kernel_kib(guest: Guest) -> int:
    guest.write("/proc/sys/vm/drop_caches", "2")
    counts = dict(re.findall(r"(\w+): +(\d+) kB", guest.read("/proc/meminfo")))
    return sum(int(counts[name]) for name in ("Slab", "VmallocUsed", "Percpu"))


def _load(fabric: Fabric, leaves: int) -> tuple[float, int]:
    """The seconds and KiB for a hundred nodes a leaf."""
    guest = fabric.guest
    fabric.control(
        f"generate fat-tree --leaves {leaves} --spines 1 --adapters-per-switch 99 > {NET_FILE}"
    )
    before = _kernel_kib(guest)
    with guest.finally_run("softibctl fabric clear"):
        seconds = _seconds(guest, f"softibctl fabric load {NET_FILE} --hcas 0")
        return seconds, _kernel_kib(guest) - before


def loading(pair: Pair) -> Figures:
    fabric = Fabric(pair.left.driver)
    (small_seconds, small_kib), (seconds, kib) = _load(fabric, 10), _load(fabric, 100)
    return {
        "seconds": seconds,
        "time_growth": seconds / small_seconds,
        "memory_growth": kib / small_kib,
        "kib_a_stub": kib / 9900,
    }
