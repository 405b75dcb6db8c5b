# SPDX-License-Identifier: GPL-2.0
"""How closely timed cables and lanes keep to their settings, and how plain paths scale."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmark import measures
from benchmark.measures import BANDWIDTH, LARGE_WRITES, LONG_TIMED, Figures
from harness import shaping
from harness.fabric import Fabric
from harness.shaping import Flow
from harness.topology import Pair

MEGABITS = 100
DELAY_US = 5000
SECONDS = 4


@contextmanager
def _fabric(pair: Pair, shapes: dict[str, str]) -> Iterator[Fabric]:
    """hca0 to hca4 are on the left switch, and hca5 and hca6 on the right."""
    subnet = shaping.two_switches(pair.left.driver, 5, 2)
    for port, words in shapes.items():
        shaping.shape(subnet.guest, port, words)
    yield subnet
    subnet.control("clear")


def _rates(*flows: Flow) -> list[float]:
    with shaping.flowing(*flows):
        return shaping.sent_rates([flow.source for flow in flows], SECONDS)


def one_cable(pair: Pair) -> Figures:
    with _fabric(pair, {"left/8": f"rate={MEGABITS}mbit delay={DELAY_US}us"}) as subnet:
        ends = Pair(subnet.hca(0), subnet.hca(5))
        mebibytes = measures.perftest(f"{LARGE_WRITES} {LONG_TIMED}")(ends)[BANDWIDTH]
        round_trip = measures.perftest("ib_read_lat -s 64 -n 200")(ends)["t_typical[usec]"]
    return {
        "rate_error": abs(100 * mebibytes * 8 * 2**20 / (MEGABITS * 1e6) - 100),
        "delay_error": abs(100 * round_trip / (2 * DELAY_US) - 100),
    }


def incast(pair: Pair) -> Figures:
    """Four flows fill hca5's cable. A fifth shares only the faster cable between the switches."""
    shapes = {"left/8": f"rate={MEGABITS}mbit", "hca5/1": f"rate={MEGABITS // 4}mbit"}
    with _fabric(pair, shapes) as subnet:
        four = [Flow(subnet.hca(number), subnet.hca(5)) for number in range(4)]
        *shares, same_lane = _rates(*four, Flow(subnet.hca(4), subnet.hca(6)))
        *others, other_lane = _rates(*four, Flow(subnet.hca(4), subnet.hca(6), sl=1))
    quarter = MEGABITS / 16
    return {
        "share_error": max(abs(100 * share / quarter - 100) for share in shares),
        "same_lane": 100 * same_lane / (MEGABITS - sum(shares)),
        "other_lane": 100 * other_lane / (MEGABITS - sum(others)),
    }


def weights(pair: Pair) -> Figures:
    with _fabric(pair, {"left/8": f"rate={MEGABITS}mbit"}) as subnet:
        manager = shaping.manage_with_qos(subnet, "qos_vlarb_low 0:192,1:64")
        heavy, light = _rates(*(Flow(subnet.hca(sl), subnet.hca(5 + sl), sl) for sl in (0, 1)))
        manager.stop()
    return {"error": abs(100 * heavy / light / 3 - 100)}


def disjoint_paths(pair: Pair) -> Figures:
    """Both paths cross the same switch."""
    with _fabric(pair, {}) as subnet:
        return measures.pinned_gain(*(Pair(subnet.hca(n), subnet.hca(n + 1)) for n in (0, 2)))
