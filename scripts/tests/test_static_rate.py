# SPDX-License-Identifier: GPL-2.0
"""The static rate of QPs and AHs, on both link types."""

import pytest

from harness import fabric, shaping, topology
from harness.cases import Case, each_case
from harness.shared_network import Layout
from harness.topology import Pair


def one_roce_device(driver):
    end = topology.lone_endpoint(driver)
    return Pair(end, end)


def a_hundred_times_slower(driver):
    pair = fabric.embedded_pair(driver)
    for end in pair.ends:
        shaping.shape(driver.guest, f"{end.link}/1", "rate=400mbit")
    return pair


TIMED = Layout(a_hundred_times_slower)
LAYOUTS = {"roce": Layout(one_roce_device), "fabric": Layout(fabric.embedded_pair)}


@each_case("static_rate")
@pytest.mark.parametrize("link", LAYOUTS, scope="module")
def test_static_rate(network, link, case):
    with network.use(LAYOUTS[link]) as pair:
        case.run_between(pair, pace=2500)


@pytest.mark.parametrize("traffic", ["writes", "read_responses", "datagrams"])
def test_a_timed_cable_scales_it(network, traffic):
    with network.use(TIMED) as pair:
        Case("static_rate", f"paces_{traffic}").run_between(pair, pace=25)
