# SPDX-License-Identifier: GPL-2.0
"""The static rate of QPs and AHs, on both link types."""

import pytest

from harness import fabric, topology
from harness.cases import each_case
from harness.shared_network import Layout
from harness.topology import Pair


def one_roce_device(driver):
    end = topology.lone_endpoint(driver)
    return Pair(end, end)


LAYOUTS = {"roce": Layout(one_roce_device), "fabric": Layout(fabric.embedded_pair)}


@each_case("static_rate")
@pytest.mark.parametrize("link", LAYOUTS, scope="module")
def test_static_rate(network, link, case):
    with network.use(LAYOUTS[link]) as pair:
        case.run_between(pair, pace=2500)
