# SPDX-License-Identifier: GPL-2.0
"""The time and memory that large fabrics take."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmark.measures import Figures, NoFigureError
from benchmark.memory import kernel_kib
from harness import cleanup
from harness.configfs import FABRIC
from harness.driver import Driver
from harness.fabric import NET_FILE, WITHOUT_MANAGER, Fabric
from harness.guest import Guest
from harness.topology import Pair
from harness.workspace import CHECKOUT

LARGE_TREE = "fat-tree --leaves 64 --spines 32 --adapters-per-switch 32"
IBSIM = "stdbuf -oL ibsim --no-console --start -N 4096 -P 16384"
TIMEOUT_SECONDS = 1200
ACTIVATION = f"python3 -IS {CHECKOUT}/scripts/harness/inside/activation.py"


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


@contextmanager
def _empty_fabric(driver: Driver, parameters: str = "") -> Iterator[Fabric]:
    """In a module that remembers no LID."""
    cleanup.reset(driver.guest)
    driver.unload()
    driver.load(parameters)
    try:
        yield Fabric(driver)
    finally:
        cleanup.reset(driver.guest)


def _sweep_seconds(fabric: Fabric, adapters: int) -> float:
    """Of the sweep that has brought the subnet up, which has to be the first."""
    status = fabric.settle()
    found = [each["adapter_ports"] for each in status["managers"]]
    if (status["sweeps"], found) != (1, [adapters]):
        raise NoFigureError(f"one sweep did not bring the subnet up: {status}")
    return float(status["last_sweep"]["seconds"])


def two_new_hcas(pair: Pair) -> Figures:
    def seconds(parameters: str, manager: str) -> float:
        with _empty_fabric(pair.left.driver, parameters) as fabric:
            # The first time, an emulator spends most of it on translating either manager's code.
            fabric.guest.run(f"{ACTIVATION} {manager}; rdma link del hca0; rdma link del hca1")
            return float(fabric.guest.run(f"{ACTIVATION} {manager}").output.split()[-1])

    opensm = "env OSM_CACHE_DIR=/run OSM_TMP_DIR=/run opensm --log_file /run/opensm.log"
    ours, theirs = seconds("", ""), seconds(WITHOUT_MANAGER, opensm)
    return {"embedded": ours, "opensm": theirs, "ratio": ours / theirs}


def large_tree(pair: Pair) -> Figures:
    with _empty_fabric(pair.left.driver) as fabric:
        fabric.control(f"generate {LARGE_TREE} > {NET_FILE}")
        fabric.control(f"load {NET_FILE} --hcas 1")
        embedded = _sweep_seconds(fabric, 2048)
    with _empty_fabric(pair.left.driver, WITHOUT_MANAGER) as fabric:
        fabric.control(f"load {NET_FILE} --hcas 1")
        softib = _bring_up(fabric.guest, "")

    simulator = fabric.guest.start(f"{IBSIM} {NET_FILE}")
    simulator.wait_for_output("Network simulator ready")
    ibsim = _bring_up(fabric.guest, "SIM_HOST=hca0 ibsim-run")
    simulator.kill()
    simulator.wait(check=False)
    return {
        "softib": softib,
        "ibsim": ibsim,
        "ratio": softib / ibsim,
        "embedded": embedded,
        "gain": ibsim / embedded,
    }


def _generate(fabric: Fabric, leaves: int) -> None:
    """A hundred nodes for each leaf."""
    fabric.control(
        f"generate fat-tree --leaves {leaves} --spines 1 --adapters-per-switch 99 > {NET_FILE}"
    )


def _load(fabric: Fabric, leaves: int) -> tuple[float, int]:
    """The seconds and KiB."""
    guest = fabric.guest
    _generate(fabric, leaves)
    before = kernel_kib(guest)
    with guest.finally_run("softibctl fabric clear"):
        seconds = _seconds(guest, f"softibctl fabric load {NET_FILE} --hcas 0")
        return seconds, kernel_kib(guest) - before


def largest_sweep(pair: Pair) -> Figures:
    with _empty_fabric(pair.left.driver) as fabric:
        _generate(fabric, 100)
        fabric.control(f"load {NET_FILE} --hcas 0")
        node = f"{FABRIC}/hca0"
        # The device is registered before its cable is, so that its memory does not count.
        fabric.control(f"unplug hca0/1; echo 0 > {node}/enable; echo hca > {node}/type")
        fabric.guest.write(f"{node}/enable", "1")
        before = kernel_kib(fabric.guest)
        fabric.control("plug hca0/1")
        seconds = _sweep_seconds(fabric, 9900)
        return {"seconds": seconds, "mib": (kernel_kib(fabric.guest) - before) / 1024}


def loading(pair: Pair) -> Figures:
    with _empty_fabric(pair.left.driver) as fabric:
        (small_seconds, small_kib), (seconds, kib) = _load(fabric, 10), _load(fabric, 100)
    return {
        "seconds": seconds,
        "time_growth": seconds / small_seconds,
        "memory_growth": kib / small_kib,
        "kib_a_stub": kib / 9900,
    }
